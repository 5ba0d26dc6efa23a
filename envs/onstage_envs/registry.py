"""From `env.id` to the settings that build it."""

import pkgutil
from collections.abc import Mapping
from typing import Any

from onstage_envs.env import EnvSettings
from onstage_protos.runtime.settings import SettingError, merge
from onstage_protos.runtime.user_code import names_code

BUILT_IN = {
    "halfcheetah": "onstage_envs.tasks.locomotion:HalfCheetahSettings",
    "hopper": "onstage_envs.tasks.locomotion:HopperSettings",
    "walker2d": "onstage_envs.tasks.locomotion:Walker2dSettings",
    "ant": "onstage_envs.tasks.locomotion:AntSettings",
    "humanoid": "onstage_envs.tasks.locomotion:HumanoidSettings",
    "joystick": "onstage_envs.tasks.quadruped.settings:JoystickSettings",
    "getup": "onstage_envs.tasks.quadruped.settings:GetupSettings",
    "jump": "onstage_envs.tasks.quadruped.settings:JumpSettings",
    "terrain": "onstage_envs.tasks.quadruped.terrain_settings:CourseSettings",
    "arena": "onstage_envs.tasks.quadruped.terrain_settings:ArenaSettings",
    "pong-duel": "onstage_envs.tasks.pong.settings:PongSettings",
    "swing-up": "onstage_envs.tasks.rig.swing_up:SwingUpSettings",
    "device": "onstage_envs.realtime.no_simulator:NoSimulator",
    "dash": "onstage_envs.tasks.dash.settings:DashSettings",
    "dash-live": "onstage_envs.tasks.dash.settings:DashSettings",
}


def settings_class(env_id: Any) -> type[EnvSettings]:
    if not isinstance(env_id, str) or not env_id:
        raise SettingError("env.id", f"'env.id' must name an env, not {env_id!r}")
    return pkgutil.resolve_name(
        BUILT_IN.get(env_id, "onstage_envs.adapters.factories:FactorySettings")
    )


def parse_env(values: Mapping[str, Any]) -> EnvSettings:
    """Validates an `env` section. Imports no code that it names."""
    kind = settings_class(values.get("id"))
    return kind.parse("env", kind.unbundle(values))


def lay_over(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two `env` sections. A bundle in `changes` wins over what `base` has.

    `kwargs` are merged one by one, but empty ones drop all of `base`'s.
    """
    if changes.get("kwargs") == {}:
        base = {key: value for key, value in base.items() if key != "kwargs"}
    env_id = changes.get("id", base.get("id"))
    kind = settings_class(env_id) if isinstance(env_id, str) and env_id in BUILT_IN else EnvSettings
    return merge(kind.unbundle(base), kind.unbundle(changes))


def overlay_env(base: Mapping[str, Any], changes: Mapping[str, Any]) -> EnvSettings:
    """`base` with `changes`. Where those name another kind of env, only what both share is kept."""
    old, new = settings_class(base["id"]), settings_class(changes.get("id", base["id"]))
    known = EnvSettings.model_fields.keys() - EnvSettings.LOCAL
    if new is old:
        same_env = changes.get("id", base["id"]) == base["id"]
        known = set(base) if same_env else set(base) - {"script_state"}
    elif new.FAMILY and new.FAMILY == old.FAMILY:
        known = new.model_fields.keys() - {"episode_length"}
    return parse_env(lay_over({key: base[key] for key in base if key in known}, changes))


def check_changes(changes: Mapping[str, Any]) -> None:
    """Refuses `env` settings that are wrong for the env they name, or else for every env."""
    if "id" in changes:
        parse_env(changes).check()
        return
    errors = []
    for env_id in (*BUILT_IN, "any other"):
        try:
            parse_env({**changes, "id": env_id})
        except SettingError as error:
            errors.append(error)
        else:
            return
    raise errors[0]


def named_code(env: Mapping[str, Any]) -> dict[str, str]:
    """The settings in an `env` section that have code imported."""
    return {key: env[key] for key in ("id", "mapper") if names_code(str(env.get(key)))}
