"""`onstage terrain`: writing the ground out, and checking it on each back end."""

from importlib.util import find_spec

from onstage.config.sources import resolve, sections
from onstage.config.yaml_text import read_words
from onstage_envs.physics.gpu import jax_has_gpu
from onstage_envs.registry import overlay_env
from onstage_envs.tasks.legged.model.robot import Robot
from onstage_envs.tasks.legged.on_terrain.settings import TerrainSettings
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.folders import require_writable, user_path


def _settings(words: list[str]) -> TerrainSettings:
    changes = sections(read_words(words), allowed=("env",)).get("env", {})
    settings = overlay_env(resolve("terrain", {}).env.model_dump(), changes)
    if not isinstance(settings, TerrainSettings):
        raise InputError(f"env.id must be terrain or arena for this command, not '{settings.id}'")
    return settings


def write_ground(file: str, words: list[str], tiles: int | None, seed: int | None) -> None:
    from onstage_envs.tasks.terrain.mjcf import write_mjcf

    path = require_writable(user_path(file), "an MJCF file", [".xml"])
    for file_path in (path, path.with_suffix(".hfield")):
        if file_path.exists():
            raise InputError(f"{file_path} exists, and is left as it is. Choose another name")
    settings = _settings(words)
    if settings.id == "terrain" and (tiles, seed) != (None, None):
        raise InputError(
            "--tiles and --seed need env.id=arena. To vary the course, set env.terrain_seed"
        )
    heights = write_mjcf(
        settings.ground(Robot(settings).scales.length, tiles or 4, seed or 0), path
    )
    print(f"Wrote {path} and {heights}")


def check_ground(words: list[str]) -> None:
    from onstage_envs.tasks.legged.on_terrain.drop_check import drop_robots

    settings = _settings(words)
    backends = [settings.backend]
    if settings.backend == "auto":
        backends = ["cpu"]
        if find_spec("jax") and find_spec("mujoco.mjx"):
            backends.append("mjx")
        if find_spec("warp") and jax_has_gpu():
            backends.append("warp")
    failed = []
    for backend in backends:
        landings = drop_robots(settings.model_copy(update={"backend": backend}))
        for tile, pad, error, passed in landings:
            found = f"pad at {pad:+.3f} m, rests {1000 * error:+.1f} mm off"
            print(f"{backend:<5} {tile:<12} {found}: {'ok' if passed else 'WRONG'}", flush=True)
            if not passed:
                failed.append(f"{tile} on {backend}")
    if failed:
        raise OnstageError(
            f"the robot fell, or its feet do not rest at the ground's height: {', '.join(failed)}"
        )
