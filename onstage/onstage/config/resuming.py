"""Merges a command's settings with those of the run that it resumes, if any."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from onstage.config.named_code import require_named
from onstage.config.sources import (
    Config,
    Tree,
    by_dotted_key,
    env_id,
    given_settings,
    preset_name,
    read_for_acting,
    read_stored,
    resolve,
)
from onstage_envs.registry import parse_env
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.redaction import without_secrets
from onstage_protos.runtime.settings import essence

NO_EFFECT_ON_RESULT = {
    *("run.steps", "run.seconds", "run.checkpoint_seconds", "run.keep_checkpoints"),
    *("run.threads", "run.device", "actor.processes", "actor.threads", "actor.name"),
    *("actor.step_timeout", "run.eval_steps", "run.eval_episodes", "run.stop_at_return"),
    *("run.learners", "run.replay"),
}
"""Settings that say how long and where a run goes on, and not what it learns."""
_LONGEST_VALUE = 200


def changed_values(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """The innermost keys that differ, dotted, with their new values less any secrets."""
    for key in {**new, **old}:
        before, now = old.get(key), new.get(key)
        if essence(before) == essence(now):
            continue
        shown = without_secrets({key: now})[key]
        inner = []
        if isinstance(before, Mapping | None) and isinstance(shown, Mapping | None):
            inner = list(changed_values(before or {}, now or {}))
        yield from [(f"{key}.{name}", value) for name, value in inner] or [(key, shown)]


def shorten(text: str) -> str:
    return text if len(text) <= _LONGEST_VALUE else text[: _LONGEST_VALUE - 1] + "…"


def file_name(value: Any) -> Any:
    """A setting, less the folder of any code that it names. That may have moved with the run."""
    is_in_a_file = isinstance(value, str) and ".py:" in value
    return value.rpartition("/")[2] if is_in_a_file else value


@dataclass(frozen=True)
class Start:
    """The settings for this start, and for a resumed run those that it had `before`."""

    config: Config
    before: Config | None = None

    def changes(self) -> list[str]:
        """The settings that would have given the run another result, as `key=value` words."""
        if self.before is None:
            return []
        old, new = by_dotted_key(self.before.to_tree()), by_dotted_key(self.config.to_tree())
        return [
            f"{key}={shorten(str(value))}"
            for key, value in changed_values({key: old.get(key) for key in new}, new)
            if key not in NO_EFFECT_ON_RESULT
        ]

    def interim_config(self) -> str:
        """The text of config.yaml until the new settings have worked, or "" to leave it as it is.

        Only the `device` section is new in it, because a device's limits must hold at once.
        """
        if self.before is None or self.before.device == self.config.device:
            return ""
        return dataclasses.replace(self.before, device=self.config.device).to_yaml()


def find_start(what: str, overrides: Tree, folder: RunFolder | None) -> Start:
    """A resumed run keeps its stored settings, except those that the command gives."""
    if not (folder and folder.holds_a_run and folder.config.exists()):
        return Start(resolve(what, overrides))
    stored = read_for_acting(folder.config)
    if difference := _another_run(what, overrides, folder, stored):
        if not (folder.has_something_to_lose or stored.device.named):
            return Start(resolve(what, overrides))
        raise InputError(
            f"{folder.path} holds a run of {difference}. Choose another --run-dir; `--checkpoint "
            f"{folder.path}` starts a new run from this one"
        )
    given = given_settings(what, overrides)
    require_named(stored.to_tree(), given, folder.config)
    before = read_stored(folder.config, given)
    return Start(resolve(what, overrides, before.to_tree()), before)


def _another_run(what: str, overrides: Tree, folder: RunFolder, stored: Config) -> str:
    """How the command's env or preset differs from the run's, if it does."""
    old_env, new_env = stored.env.id, parse_env({"id": env_id(what, overrides)}).id
    if file_name(old_env) != file_name(new_env):
        return f"'{old_env}', not '{new_env}'"
    old_preset, new_preset = folder.read_record().get("preset"), preset_name(what)
    if old_preset and new_preset and old_preset != new_preset:
        return f"the preset '{old_preset}', not '{new_preset}'"
    return ""
