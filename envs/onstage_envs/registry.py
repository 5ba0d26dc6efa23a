"""Maps `env.id` to its settings class, and settings to the code that builds the env.

Both are named as `module:name` and imported on first use. Settings can then be checked at once,
without the seconds that MuJoCo, JAX, numba and Gymnasium take to import.
"""

import pkgutil
from collections.abc import Mapping
from typing import Any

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
    "joystick": f"{_TASKS}.quadruped.settings:JoystickSettings",
    "getup": f"{_TASKS}.quadruped.settings:GetupSettings",
    "jump": f"{_TASKS}.quadruped.settings:JumpSettings",
    "terrain": f"{_TASKS}.quadruped.on_terrain.settings:CourseSettings",
    "arena": f"{_TASKS}.quadruped.on_terrain.settings:ArenaSettings",
    "pong-duel": f"{_TASKS}.pong.settings:PongSettings",
    "swing-up": f"{_TASKS}.rig.swing_up:SwingUpSettings",
    "device": "onstage_envs.realtime.no_simulator:NoSimulator",
    "dash": f"{_TASKS}.dash.settings:DashSettings",
    "dash-live": f"{_TASKS}.dash.settings:DashSettings",
}
"""The settings class of each built-in `env.id`."""

_USERS_ENV = "onstage_envs.adapters.factories:FactorySettings"
"""The settings class of every other `env.id`."""

_BUILDERS = {
    # A user's Gymnasium or multi-agent env.
    "gymnasium": "onstage_envs.adapters.from_gymnasium:GymnasiumBatch",
    # The back ends of a MuJoCo task, by `env.backend`.
    "cpu": "onstage_envs.physics.cpu:CpuEnv",
    "mjx": "onstage_envs.physics.mjx:MjxEnv",
    "warp": "onstage_envs.physics.warp:WarpEnv",
    # The quadruped's tasks, by `env.id`.
    "joystick": f"{_TASKS}.quadruped.joystick.task:Joystick",
    "getup": f"{_TASKS}.quadruped.getup:Getup",
    "jump": f"{_TASKS}.quadruped.jump:Jump",
    "terrain": f"{_TASKS}.quadruped.on_terrain.course:OnCourse",
    "arena": f"{_TASKS}.quadruped.on_terrain.arena:OnArena",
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
    return pkgutil.resolve_name(BUILT_IN.get(env_id, _USERS_ENV))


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
