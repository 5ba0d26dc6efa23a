"""A run's settings: where they come from, in what order, and how they are written out."""

import copy
import functools
import json
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from onstage.config import hints, yaml_text
from onstage.config.named_code import require_named
from onstage_actors.settings import ActorSettings
from onstage_envs import registry
from onstage_envs.adapters.factories import advice_on_unknown, as_in_format_1, is_known
from onstage_envs.env import EnvSettings
from onstage_envs.realtime.settings import DeviceSettings
from onstage_learner import algorithms
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.population.settings import PbtSettings
from onstage_learner.settings import CurriculumSettings, RunSettings
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import SettingError, Settings, UnknownSettingError, merge
from onstage_protos.runtime.user_code import names_code

Tree = dict[str, Any]

SECTIONS = ("env", "actor", "device", "algo", "curriculum", "pbt", "run")
_PRESETS = Path(__file__).with_name("presets")
_LIMITS = ("steps", "seconds")
_COMMENT_WIDTH = 96


@dataclass(frozen=True)
class Config:
    env: EnvSettings
    actor: ActorSettings
    device: DeviceSettings
    algo: AlgorithmSettings
    curriculum: CurriculumSettings
    pbt: PbtSettings
    run: RunSettings

    @classmethod
    def parse(cls, tree: Tree) -> Self:
        given = sections(tree)
        env, actor, device, algo, curriculum, pbt, run = (given.get(s, {}) for s in SECTIONS)
        hints.refuse_others_algorithm(algo.get("name"))
        hints.refuse_schedules(algo)
        try:
            return cls(
                registry.parse_env(env),
                ActorSettings.parse("actor", actor),
                DeviceSettings.parse("device", device),
                algorithms.settings_class(algo.get("name", algorithms.DEFAULT)).parse("algo", algo),
                CurriculumSettings.parse("curriculum", curriculum),
                PbtSettings.parse("pbt", pbt),
                RunSettings.parse("run", run),
            )
        except UnknownSettingError as error:
            raise hints.about_key(error, given, hints.algorithm_in(given)) from None

    def to_tree(self) -> Tree:
        return {section: getattr(self, section).model_dump(mode="json") for section in SECTIONS}

    def to_yaml(self) -> str:
        """Every setting, each under its description."""
        lines = []
        for section in SECTIONS:
            settings: Settings = getattr(self, section)
            lines.append(f"{section}:")
            for key, value in settings.model_dump(mode="json").items():
                description = type(settings).model_fields[key].description or ""
                lines += [f"  # {line}" for line in textwrap.wrap(description, _COMMENT_WIDTH)]
                lines.append(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
        return "\n".join(lines) + "\n"


def sections(
    tree: Tree, allowed: tuple[str, ...] = SECTIONS, algorithm: str | None = None
) -> dict[str, Tree]:
    """Checks the top level of a tree of settings. Empty sections are left out.

    Args:
        algorithm: the one in use, for an error's hints, where `tree` may not be what names it.
    """
    if strays := {name: value for name, value in tree.items() if name not in SECTIONS}:
        raise hints.about_top_level(strays, algorithm or hints.algorithm_in(tree))
    for name, section in tree.items():
        leaf = f".{next(iter(section))}" if isinstance(section, Mapping) and section else ""
        if name not in allowed:
            kinds = " and ".join(f"{kind}.*" for kind in allowed)
            raise SettingError(name, f"'{name}{leaf}' can't be set here: only {kinds} can")
        if not isinstance(section, Mapping | None):
            if isinstance(section, str) and re.match(r"(?!cuda:)\w+:\S", section) and name != "env":
                raise SettingError(name, f"under '{name}', '{section:.80}' needs a space after `:`")
            hint = hints.about_section(name, section)
            raise SettingError(name, f"'{name}' is a section, not a setting. {hint}")
    return {name: dict(section) for name, section in tree.items() if section}


def by_dotted_key(tree: Tree) -> dict[str, Any]:
    """The settings of all the sections in one mapping."""
    return {f"{name}.{key}": value for name, own in tree.items() for key, value in own.items()}


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PRESETS.glob("*.yaml"))}


def read_preset(name: Any) -> Tree:
    if not isinstance(name, str) or name not in presets():
        hint = suggestion(str(name), presets()) or " `onstage presets` lists them."
        raise SettingError("preset", f"unknown preset '{name}'.{hint}")
    return copy.deepcopy(_parse_preset(presets()[name]))


@functools.cache
def _parse_preset(path: Path) -> Tree:
    tree, _ = yaml_text.read_text(path.read_text("utf-8"), path)
    if "preset" not in tree:
        return tree
    base = read_preset(tree.pop("preset"))
    return _layer(_for_algorithm(base, tree), tree)


def _for_algorithm(preset: Tree, changes: Tree) -> Tree:
    """Drops a preset's `algo` and `actor` sections if `changes` name another algorithm."""
    own = preset.get("algo", {}).get("name", algorithms.DEFAULT)
    if changes.get("algo", {}).get("name", own) == own:
        return preset
    return {name: section for name, section in preset.items() if name not in ("algo", "actor")}


def _layer(base: Tree, changes: Tree) -> Tree:
    changes = sections(changes)
    if any(limit in changes.get("run", {}) for limit in _LIMITS):
        # `--seconds 600` should not be cut short by a preset's steps, nor the reverse.
        base = merge(base, {"run": dict.fromkeys(_LIMITS)})
    env = registry.lay_over(base.get("env", {}), changes.get("env", {}))
    return merge(base, changes) | {"env": env}


@contextmanager
def _with_file_and_line(path: Path, lines: Mapping[str, int], overrides: Tree) -> Iterator[None]:
    """Adds the file and line to an error about a setting that came from there."""
    try:
        yield
    except SettingError as error:
        section, _, name = error.key.partition(".")
        given = overrides.get(section)
        keys = [key for key in lines if f"{key}.".startswith(f"{error.key}.")]
        if keys and not (isinstance(given, Mapping) and name in given):
            raise InputError(f"{path}, line {lines[keys[0]]}: {error}") from None
        raise


def _read(path: Path) -> tuple[Tree, dict[str, int]]:
    tree, lines = yaml_text.read_file(path)
    if isinstance(env := tree.get("env"), dict) and "value_limit" in env:
        del env["value_limit"]  # Every config.yaml of run format 1 has it.
        tree["env"] = as_in_format_1(env)
    algo = tree.get("algo")
    if isinstance(algo, dict) and algo.get("name") == "ppo" and RunFolder(path.parent).owns(path):
        algo.setdefault("optimizer", "adam")  # A run from before the setting goes on as it began.
    return tree, lines


def _read_to_run(path: Path, overrides: Tree) -> tuple[Tree, dict[str, int]]:
    """As `_read`, but a run's config.yaml may name only code that this user has named."""
    tree, lines = _read(path)
    if RunFolder(path.parent).owns(path):
        require_named(tree, overrides, path)
    return tree, lines


def read_config(path: Path, overrides: Tree | None = None, base: Tree | None = None) -> Config:
    """A YAML file's settings, over `base` or else its preset, and under `overrides`."""
    tree, lines = _read_to_run(path, overrides or {})
    with _with_file_and_line(path, lines, overrides or {}):
        preset = read_preset(tree.pop("preset")) if "preset" in tree else {}
        preset = _for_algorithm(preset, merge(sections(tree), sections(overrides or {})))
        merged = _layer(_layer(base or preset, tree), overrides or {})
        if "id" not in merged.get("env", {}):
            raise InputError(f"{path} names no env: it needs `preset:`, or `id:` under `env:`")
        return Config.parse(merged)


def read_stored(path: Path, given: Tree) -> Config:
    """A run's config.yaml. It imports the algorithm, from where `given` says if it does."""
    tree, lines = _read(path)
    with _with_file_and_line(path, lines, {}):
        tree = sections(tree)
        require_named({"algo": tree.get("algo")}, given, path)
        stored_name, given_name = (each.get("algo", {}).get("name") for each in (tree, given))
        if names_code(str(stored_name)) and given_name:
            tree["algo"]["name"] = given_name
        return Config.parse(tree)


def read_algorithm(path: Path, given: Tree) -> AlgorithmSettings:
    """The `algo` section of a run's config.yaml, under that of `given`."""
    tree, lines = _read(path)
    with _with_file_and_line(path, lines, given):
        stored = {"algo": sections(tree).get("algo", {})}
        require_named(stored, given, path)
        algo = merge(stored, given)["algo"]
        return algorithms.settings_class(algo.get("name", algorithms.DEFAULT)).parse("algo", algo)


def read_for_acting(path: Path) -> Config:
    """A run's config.yaml without its `algo` section. It imports nothing."""
    tree, lines = _read(path)
    with _with_file_and_line(path, lines, {}):
        return Config.parse({name: section for name, section in tree.items() if name != "algo"})


def read_device(path: Path, overrides: Tree) -> Tree:
    """`overrides`, over the `device` section of a YAML file."""
    tree, lines = _read(path)
    with _with_file_and_line(path, lines, overrides):
        preset = read_preset(tree.pop("preset")) if "preset" in tree else {}
        if not (device := merge(preset, sections(tree)).get("device")):
            raise InputError(f"{path} has no `device:` section")
        if RunFolder(path.parent).owns(path):
            require_named({"device": device}, overrides, path)
        merged = merge({"device": device}, sections(overrides))
        DeviceSettings.parse("device", merged["device"])
    return merged


def _is_file(what: str) -> bool:
    if what.endswith(".py"):
        raise InputError(f"name the env's class or function too: {what}:NAME")
    return what.lower().endswith((".yaml", ".yml")) or (
        what not in presets() and Path(what).is_file()
    )


def given_settings(what: str, overrides: Tree) -> Tree:
    """What the user has set, in the command or in the YAML file that it names. Unchecked."""
    if _is_file(what):
        tree, lines = _read_to_run(user_path(what), overrides)
        preset = tree.pop("preset", None)
    else:
        preset = what
        tree, lines = {} if what in presets() else {"env": {"id": what}}, {}
    beneath = read_preset(preset) if str(preset) in presets() else {}
    algorithm = hints.algorithm_in(overrides, tree, beneath)
    with _with_file_and_line(Path(what), lines, {}):
        tree = sections(tree, algorithm=algorithm)
    return merge(tree, sections(overrides, algorithm=algorithm))


def preset_name(what: str) -> str | None:
    """The preset that a command builds on, if any."""
    if not _is_file(what):
        return what if what in presets() else None
    tree, lines = _read(user_path(what))
    if "preset" in tree:
        with _with_file_and_line(Path(what), lines, {}):
            read_preset(tree["preset"])
    return tree.get("preset")


def env_id(what: str, overrides: Tree) -> Any:
    """The id that a command names, unchecked."""
    given, preset = given_settings(what, overrides).get("env", {}), preset_name(what)
    return read_preset(preset)["env"]["id"] if preset and "id" not in given else given.get("id")


def resolve(what: str, overrides: Tree, base: Tree | None = None) -> Config:
    """The settings for `onstage train WHAT`.

    Args:
        base: those of the run being resumed, which take the place of the preset.
    """
    given_settings(what, overrides)  # It refuses a stray name, with hints for the right algorithm.
    if _is_file(what):
        return read_config(user_path(what), overrides, base)
    if not (what in presets() or names_code(what) or is_known(what)):
        hint = advice_on_unknown(what, list(presets()))
        raise InputError(f"unknown preset or env '{what}'.{hint or ' See `onstage presets`.'}")
    first = read_preset(what) if what in presets() else {"env": {"id": what}}
    if base and what not in presets():
        base = merge(base, first)  # The env's file may have moved.
    try:
        return Config.parse(_layer(base or _for_algorithm(first, sections(overrides)), overrides))
    except UnknownSettingError as error:
        gap = "\n" if "\n" in str(error) else " "
        raise InputError(f"{error}{gap}`onstage presets {what}` lists them all.") from None
