"""Says what was meant by an unknown setting: another section's, algorithm's or library's."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from onstage.config import stable_baselines3
from onstage.config.stable_baselines3 import ANSWERS, Answer
from onstage_actors.settings import ActorSettings
from onstage_envs.env import EnvSettings
from onstage_envs.realtime.settings import DeviceSettings
from onstage_learner import algorithms
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population.settings import PbtSettings
from onstage_learner.settings import CurriculumSettings, RunSettings
from onstage_protos.runtime.settings import SettingError, UnknownSettingError

_MOST_LISTED = 30
_NOT_SETTINGS = {"seeds": "For several seeds, use --seeds, or onstage.train_seeds in Python."}


def algorithm_in(*trees: Mapping[str, Any]) -> str:
    """The first `algo.name` in these trees of settings, which need not be valid."""
    for tree in trees:
        if isinstance(algo := tree.get("algo"), Mapping) and "name" in algo:
            return str(algo["name"])
    return algorithms.DEFAULT


def refuse_others_algorithm(name: Any) -> None:
    if ours := stable_baselines3.ALGORITHMS.get(str(name).lower()):
        raise SettingError("algo.name", f"bad value {name!r} for 'algo.name'. Use {ours}.")
    if str(name).lower() in stable_baselines3.MISSING_ALGORITHMS:
        raise SettingError(
            "algo.name",
            f"bad value {name!r} for 'algo.name': Onstage has no such algorithm. It has "
            f"{', '.join(algorithms.ALGORITHMS)}, or you can give your own as module:Class.",
        )


def refuse_schedules(algo: Mapping[str, Any]) -> None:
    for key, note in stable_baselines3.SCHEDULES.items():
        value = algo.get(key.removeprefix("algo."))
        if callable(value) or (isinstance(value, str) and value.startswith("lin_")):
            raise SettingError(key, f"bad value {value!r:.80} for '{key}': give a number. {note}")


def about_section(name: str, value: Any) -> str:
    """For a section's name that was given a plain value."""
    if name == "device" and str(value).startswith(("auto", "cpu", "cuda")):
        return "Did you mean 'run.device'?"
    return "Set " + {"env": "env.id", "algo": "algo.name"}.get(name, f"{name}.KEY")


def about_top_level(strays: Mapping[str, Any], algorithm: str) -> UnknownSettingError:
    """For names at the top of a tree that are no sections."""
    keys = [key for name, value in strays.items() for key in _keys_in(str(name), value)]
    return _about(UnknownSettingError(keys[0], _all_names(algorithm)), keys, algorithm)


def about_key(error: UnknownSettingError, tree: Mapping[str, Any], algorithm: str) -> SettingError:
    """For a name that its section in `tree` does not have."""
    section, _, name = error.key.partition(".")
    keys = list(_keys_in(error.key, tree.get(section, {}).get(name), in_a_section=True))
    if section == "algo" and algorithm in algorithms.ALGORITHMS:
        for other, value in tree["algo"].items():
            if other != name and other not in _settings_of(algorithm).model_fields:
                keys += _keys_in(f"algo.{other}", value, in_a_section=True)
    first = error if keys[0] == error.key else UnknownSettingError(keys[0], {})
    return _about(first, keys, algorithm)


def _keys_in(key: str, value: Any, in_a_section: bool = False) -> Iterator[str]:
    """The key, or else those under it: of `policy_kwargs`, say, or a misspelt section."""
    name = key.rpartition(".")[2]
    is_known = name in ANSWERS or name in _all_names(algorithms.DEFAULT)
    holds_settings = name in stable_baselines3.HOLD_SETTINGS or not (is_known or in_a_section)
    if not (isinstance(value, Mapping) and value and holds_settings):
        yield key
        return
    for inner, its_value in value.items():
        yield from _keys_in(f"{key}.{inner}", its_value, in_a_section=True)


def _about(first: UnknownSettingError, keys: Sequence[str], algorithm: str) -> UnknownSettingError:
    """Settings from another library come several at a time, so each gets a line."""
    lines = [_hint(first, algorithm) or first.hint]
    for key in keys[1:_MOST_LISTED]:
        if hint := _hint(UnknownSettingError(key, {}), algorithm):
            lines.append(f"  '{key}': {hint}")
    return UnknownSettingError(first.key, {}, "\n".join(lines))


def _hint(error: UnknownSettingError, algorithm: str) -> str:
    """Empty if no more is known than which setting is spelt most alike."""
    name = error.key.rpartition(".")[2]
    answers = ANSWERS.get(name, ())
    if answer := next((each for each in answers if _suits(each, algorithm)), None):
        return _in_words(answer, error.key)
    if name in _NOT_SETTINGS:
        return _NOT_SETTINGS[name]
    if error.has_exact_hint:
        return error.hint
    if name in (own := _settings_of(algorithm).names("algo")):
        return _in_words(Answer(own[name]), error.key)
    owners = [
        other
        for other in algorithms.ALGORITHMS
        if name in _settings_of(other).names("algo") or any(_suits(a, other) for a in answers)
    ]
    outside = _names_outside_algo().get(name)
    if owners and (error.key.startswith("algo.") or not outside):
        return f"It is a setting of {', '.join(owners)}, and not of {algorithm}."
    return _in_words(Answer(outside), error.key) if outside else ""


def _suits(answer: Answer, algorithm: str) -> bool:
    return answer.algo_settings() <= _settings_of(algorithm).model_fields.keys()


def _in_words(answer: Answer, given: str) -> str:
    question = f"Did you mean '{answer.key}'?" if answer.key not in ("", given) else ""
    return f"{question} {answer.note}".strip()


def _settings_of(algorithm: str) -> type[AlgorithmSettings]:
    """A user's own algorithm is not imported for the sake of a hint."""
    is_built_in = algorithm in algorithms.ALGORITHMS
    return algorithms.settings_class(algorithm) if is_built_in else AlgorithmSettings


def _names_outside_algo() -> dict[str, str]:
    names = PbtSettings.names("pbt") | CurriculumSettings.names("curriculum")
    names |= DeviceSettings.names("device") | EnvSettings.names("env")
    return names | ActorSettings.names("actor") | RunSettings.names("run")


def _all_names(algorithm: str) -> dict[str, str]:
    """Maps the names of settings to dotted keys, for that algorithm."""
    return _names_outside_algo() | _settings_of(algorithm).names("algo")
