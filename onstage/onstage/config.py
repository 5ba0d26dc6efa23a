"""A run's settings: where they come from, in what order, and how they are written out."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from onstage import yaml_text
from onstage_actors.settings import ActorSettings
from onstage_envs import registry
from onstage_envs.env import EnvSettings
from onstage_envs.factories import known_names
from onstage_envs.hardware.settings import DeviceSettings
from onstage_learner import algorithms
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population.settings import PbtSettings
from onstage_learner.settings import CurriculumSettings, RunSettings
from onstage_protos.errors import InputError, suggestion
from onstage_protos.folders import user_path
from onstage_protos.settings import SettingError, Settings, UnknownSettingError, merge
from onstage_protos.user_code import names_code

Tree = dict[str, Any]

SECTIONS = ("env", "actor", "device", "algo", "curriculum", "pbt", "run")
_PRESETS = Path(__file__).with_name("presets")
_LIMITS = ("steps", "seconds")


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
        env, actor, device, algo, curriculum, pbt, run = (
            sections(tree).get(s, {}) for s in SECTIONS
        )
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
            if error.key.rpartition(".")[2] in (names := _all_names()):  # In another section.
                raise UnknownSettingError(error.key, names) from None
            raise

    def to_yaml(self) -> str:
        """Every setting, each under its description."""
        lines = []
        for section in SECTIONS:
            settings: Settings = getattr(self, section)
            lines.append(f"{section}:")
            for key, value in settings.model_dump(mode="json").items():
                description = type(settings).model_fields[key].description or ""
                lines += [f"  # {line}" for line in description.splitlines()]
                lines.append(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
        return "\n".join(lines) + "\n"


def _all_names() -> dict[str, str]:
    names = EnvSettings.names("env") | ActorSettings.names("actor") | RunSettings.names("run")
    names = CurriculumSettings.names("curriculum") | DeviceSettings.names("device") | names
    names = PbtSettings.names("pbt") | names
    for algorithm in algorithms.ALGORITHMS:
        names |= algorithms.settings_class(algorithm).names("algo")
    return names


def sections(tree: Tree, allowed: tuple[str, ...] = SECTIONS) -> dict[str, Tree]:
    """Checks the top level of a tree of settings. Empty sections are left out."""
    for name, section in tree.items():
        leaf = f".{next(iter(section))}" if isinstance(section, Mapping) and section else ""
        if name not in SECTIONS:
            raise UnknownSettingError(name + leaf, _all_names())
        if name not in allowed:
            kinds = " and ".join(f"{kind}.*" for kind in allowed)
            raise SettingError(name, f"'{name}{leaf}' can't be set here: only {kinds} can")
        if not isinstance(section, Mapping | None):
            example = "env.id" if name == "env" else f"{name}.KEY"
            raise SettingError(name, f"'{name}' is a section, not a setting. Set {example}")
    return {name: dict(section) for name, section in tree.items() if section}


def presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_PRESETS.glob("*.yaml"))}


def read_preset(name: Any) -> Tree:
    if not isinstance(name, str) or name not in presets():
        hint = suggestion(str(name), presets()) or " `onstage presets` lists them."
        raise SettingError("preset", f"unknown preset '{name}'.{hint}")
    path = presets()[name]
    return yaml_text.read_text(path.read_text("utf-8"), path)[0]


def _for_algorithm(preset: Tree, changes: Tree) -> Tree:
    """A preset's `algo` and `actor` are for its own algorithm, and go if another is named."""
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
def _locating(path: Path, lines: Mapping[str, int], overrides: Tree) -> Iterator[None]:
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


def read_config(path: Path, overrides: Tree | None = None, base: Tree | None = None) -> Config:
    """A YAML file's settings, over `base` or else its preset, and under `overrides`."""
    tree, lines = yaml_text.read_file(path)
    with _locating(path, lines, overrides or {}):
        preset = read_preset(tree.pop("preset")) if "preset" in tree else {}
        preset = _for_algorithm(preset, merge(sections(tree), sections(overrides or {})))
        merged = _layer(_layer(base or preset, tree), overrides or {})
        if "id" not in merged.get("env", {}):
            raise InputError(f"{path} names no env: it needs `preset:`, or `id:` under `env:`")
        return Config.parse(merged)


def read_for_acting(path: Path) -> Config:
    """A run's config.yaml less its `algo`: running a policy needs none of an algorithm's code."""
    tree, lines = yaml_text.read_file(path)
    with _locating(path, lines, {}):
        return Config.parse({name: section for name, section in tree.items() if name != "algo"})


def read_device(path: Path, overrides: Tree) -> Tree:
    """`overrides`, over the `device` section of a YAML file."""
    tree, lines = yaml_text.read_file(path)
    with _locating(path, lines, overrides):
        preset = read_preset(tree.pop("preset")) if "preset" in tree else {}
        if not (device := merge(preset, sections(tree)).get("device")):
            raise InputError(f"{path} has no `device:` section")
        merged = merge({"device": device}, sections(overrides))
        DeviceSettings.parse("device", merged["device"])
    return merged


def resolve(what: str, overrides: Tree, stored: Path | None = None) -> Config:
    """The settings for `onstage train WHAT`.

    Args:
        stored: the config.yaml of the run being resumed. It takes the place of the preset, so
            that the run keeps the settings it has, but for those given again.
    """
    if stored is None:
        return _resolve(what, overrides, None)
    before = read_config(stored)
    base = {section: getattr(before, section).model_dump(mode="json") for section in SECTIONS}
    named = registry.parse_env({"id": env_id(what, overrides)}).id
    if named != before.env.id:
        raise InputError(
            f"{stored.parent} holds a run of '{before.env.id}', not '{named}'. Choose another "
            f"--run-dir; `--checkpoint {stored.parent}` starts a new run from this one"
        )
    return _resolve(what, overrides, base)


def _is_file(what: str) -> bool:
    if what.endswith(".py"):
        raise InputError(f"name the env's class or function too: {what}:NAME")
    return what.lower().endswith((".yaml", ".yml")) or (
        what not in presets() and Path(what).is_file()
    )


def env_id(what: str, overrides: Tree) -> Any:
    """The id that a command names, unchecked."""
    if _is_file(what):
        tree, lines = yaml_text.read_file(user_path(what))
        with _locating(Path(what), lines, {}):
            tree = merge(
                read_preset(tree.pop("preset")) if "preset" in tree else {}, sections(tree)
            )
    else:
        tree = read_preset(what) if what in presets() else {"env": {"id": what}}
    return merge(tree, sections({"env": overrides.get("env")})).get("env", {}).get("id")


def _resolve(what: str, overrides: Tree, base: Tree | None) -> Config:
    if _is_file(what):
        return read_config(user_path(what), overrides, base)
    if not (what in presets() or names_code(what) or what in known_names()):
        hint = suggestion(what, [*presets(), *known_names()])
        raise InputError(f"unknown preset or env '{what}'.{hint or ' See `onstage presets`.'}")
    first = read_preset(what) if what in presets() else {"env": {"id": what}}
    try:
        return Config.parse(_layer(base or _for_algorithm(first, sections(overrides)), overrides))
    except UnknownSettingError as error:
        raise InputError(f"{error} `onstage presets {what}` lists them all.") from None
