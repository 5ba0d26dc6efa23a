"""Maps `env.id` to its settings class, and settings to the code that builds the env.

Both are named as `module:name` and imported on first use. Settings can then be checked at once,
without the seconds that MuJoCo, JAX, numba and Gymnasium take to import.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any

from onstage_envs.adapters.suites.known import is_atari
from onstage_envs.env import EnvSettings
from onstage_protos.runtime.settings import SettingError, merge
from onstage_protos.runtime.user_code import names_code

_TASKS = "onstage_envs.tasks"

BUILT_IN = {
    "halfcheetah": f"{_TASKS}.locomotion:HalfCheetahSettings",
    "hopper": f"{_TASKS}.locomotion:HopperSettings",
    "walker2d": f"{_TASKS}.locomotion:Walker2dSettings",
    "ant": f"{_TASKS}.locomotion:AntSettings",
    "humanoid": f"{_TASKS}.locomotion:HumanoidSettings",
    "joystick": f"{_TASKS}.legged.settings:JoystickSettings",
    "getup": f"{_TASKS}.legged.settings:GetupSettings",
    "jump": f"{_TASKS}.legged.settings:JumpSettings",
    "terrain": f"{_TASKS}.legged.on_terrain.settings:CourseSettings",
    "arena": f"{_TASKS}.legged.on_terrain.settings:ArenaSettings",
    "pong-duel": f"{_TASKS}.pong.settings:PongSettings",
    "swing-up": f"{_TASKS}.rig.swing_up:SwingUpSettings",
    "device": "onstage_envs.realtime.no_simulator:NoSimulator",
    "dash": f"{_TASKS}.dash.settings:DashSettings",
    "dash-live": f"{_TASKS}.dash.settings:DashSettings",
}
"""The settings class of each built-in `env.id`."""

_ATARI = "onstage_envs.adapters.suites.atari_settings:AtariSettings"
_USERS_ENV = "onstage_envs.adapters.factories:FactorySettings"
"""The settings class of every other `env.id`."""

_BUILDERS = {
    # A user's Gymnasium, vector or multi-agent env.
    "gymnasium": "onstage_envs.adapters.batches:build_batch",
    "atari": "onstage_envs.adapters.suites.atari:build_games",
    # A JAX env, and what adapts each suite's.
    "jax": "onstage_envs.adapters.jax.batch:build_batch",
    "playground": "onstage_envs.adapters.jax.playground:adapt",
    "brax": "onstage_envs.adapters.jax.brax:adapt",
    "gymnax": "onstage_envs.adapters.jax.gymnax:adapt",
    # The back ends of a MuJoCo task, by `env.backend`.
    "cpu": "onstage_envs.physics.cpu:CpuEnv",
    "mjx": "onstage_envs.physics.mjx:MjxEnv",
    "warp": "onstage_envs.physics.warp:WarpEnv",
    # The legged robots' tasks, by `env.id`.
    "joystick": f"{_TASKS}.legged.joystick.task:Joystick",
    "getup": f"{_TASKS}.legged.getup:Getup",
    "jump": f"{_TASKS}.legged.jump:Jump",
    "terrain": f"{_TASKS}.legged.on_terrain.course:OnCourse",
    "arena": f"{_TASKS}.legged.on_terrain.arena:OnArena",
    # The game: simulated, live, and replayed from recordings.
    "dash": f"{_TASKS}.dash.batch:DashBatch",
    "dash-live": f"{_TASKS}.dash.live.client:connect",
    "dash-recordings": f"{_TASKS}.dash.recording.files:read_demonstrations",
}
"""The classes and functions that take settings and build something from them."""


def find_builder(name: str) -> Any:
    return pkgutil.resolve_name(_BUILDERS[name])


def settings_class(env_id: Any) -> type[EnvSettings]:
    if not isinstance(env_id, str) or not env_id:
        raise SettingError("env.id", f"'env.id' must name an env, not {env_id!r}")
    return pkgutil.resolve_name(BUILT_IN.get(env_id, _ATARI if is_atari(env_id) else _USERS_ENV))


def parse_env(values: Mapping[str, Any]) -> EnvSettings:
    """Validates an `env` section. Imports no code that it names."""
    settings_type = settings_class(values.get("id"))
    return settings_type.parse("env", settings_type.unbundle(values))


def lay_over(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Merges two `env` sections. A bundle in `changes` overrides the settings in `base`.

    `kwargs` are merged key by key, except that an empty `kwargs` clears those of `base`.
    """
    if changes.get("kwargs") == {}:
        base = {key: value for key, value in base.items() if key != "kwargs"}
    env_id = changes.get("id", base.get("id"))
    is_built_in = isinstance(env_id, str) and env_id in BUILT_IN
    settings_type = settings_class(env_id) if is_built_in else EnvSettings
    return merge(settings_type.unbundle(base), settings_type.unbundle(changes))


def overlay_env(base: Mapping[str, Any], changes: Mapping[str, Any]) -> EnvSettings:
    """Parses `base` with `changes` applied.

    If `changes` name a different type of env, only the settings that both types share are kept.
    """
    new_id = changes.get("id", base["id"])
    old_type = settings_class(base["id"])
    new_type = settings_class(new_id)
    if new_id == base["id"]:
        kept_keys = set(base)
    elif new_type is old_type:
        kept_keys = set(base) - {"script_state"}
    elif new_type.FAMILY and new_type.FAMILY == old_type.FAMILY:
        kept_keys = new_type.model_fields.keys() - {"episode_length"}
    else:
        kept_keys = EnvSettings.model_fields.keys() - EnvSettings.LOCAL
    kept = {key: value for key, value in base.items() if key in kept_keys}
    return parse_env(lay_over(kept, changes))


def check_changes(changes: Mapping[str, Any]) -> None:
    """Refuses `env` settings that are wrong for the env they name, or for all if they name none."""
    if "id" in changes:
        parse_env(changes).check()
        return
    errors = []
    for env_id in (*BUILT_IN, "ALE/Pong-v5", "any other"):
        try:
            parse_env({**changes, "id": env_id})
        except SettingError as error:
            errors.append(error)
        else:
            return
    raise errors[0]


def named_code(env: Mapping[str, Any]) -> dict[str, str]:
    """The settings in an `env` section that name code to import."""
    return {key: env[key] for key in ("id", "mapper") if names_code(str(env.get(key)))}
