"""Merges a command's settings with those of the run that it resumes, if any."""

import dataclasses
from dataclasses import dataclass
from pathlib import PurePath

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
from onstage_protos.runtime.settings import essence

NO_EFFECT_ON_RESULT = {
    *("run.steps", "run.seconds", "run.checkpoint_seconds", "run.keep_checkpoints"),
    *("run.threads", "run.device", "actor.processes", "actor.threads", "actor.name"),
    *("actor.step_timeout", "run.eval_steps", "run.eval_episodes", "run.stop_at_return"),
}
"""Settings that say how long and where a run goes on, and not what it learns."""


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
        changed = [key for key in new if essence(new[key]) != essence(old.get(key))]
        return [f"{key}={new[key]!s:.80}" for key in changed if key not in NO_EFFECT_ON_RESULT]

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
    if _without_folder(old_env) != _without_folder(new_env):
        return f"'{old_env}', not '{new_env}'"
    old_preset, new_preset = folder.read_record().get("preset"), preset_name(what)
    if old_preset and new_preset and old_preset != new_preset:
        return f"the preset '{old_preset}', not '{new_preset}'"
    return ""


def _without_folder(env: str) -> str:
    """A user's file may have moved, with the run or to another machine."""
    return PurePath(env).name if ".py:" in env else env
