"""Recordings: `.npz` files with a row for each frame, as geometry-dash-rl writes them."""

import io
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from onstage_envs.realtime.contract import Reading
from onstage_envs.tasks.dash.frames import FRAME_SIZE
from onstage_envs.tasks.dash.game.objects import TICKS_PER_SECOND
from onstage_envs.tasks.dash.live.segment import SLOT
from onstage_envs.tasks.dash.live.stream import TickStream
from onstage_envs.tasks.dash.settings import DashSettings
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError

RECORDING_FORMAT = 1
MAX_TICKS = 500_000
"""In one file: over an hour of play, and 1.2 GB once unpacked."""

_FIELDS = {
    "obs": "frame",
    "actions": "input",
    "ticks": "tick",
    "episode_ids": "episode",
    "is_dead": "dead",
    "level_done": "level_done",
}
_FATAL_SECONDS = 1.0
"""The play that leads up to a death is not imitated."""


def write_recording(path: Path, slots: Array, source: str) -> None:
    """`source` says who played: `solver`, `policy` or `live`."""
    file, columns = io.BytesIO(), {key: slots[field] for key, field in _FIELDS.items()}
    np.savez_compressed(file, format=RECORDING_FORMAT, source=source, **columns)
    write_atomically(path, file.getvalue())


def read_recording(path: Path) -> Array:
    """The ticks, as a live instance's slots."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _read_slots(archive)
    except InputError as error:
        reason = str(error)
    except OSError as error:
        reason = error.strerror or str(error)
    except (zipfile.BadZipFile, zlib.error, EOFError, TokenError):
        reason = "it is empty, cut short, or not an .npz file"
    except (ValueError, MemoryError) as error:
        reason = f"it holds something other than arrays of numbers ({error})"
    raise InputError(f"can't use the recording {path}: {reason}")


def _fits_float32(array: Array) -> bool:
    ends = (array.min(initial=0), array.max(initial=0))
    return all(abs(float(end)) <= float(np.finfo(np.float32).max) for end in ends)


def _read_slots(archive: zipfile.ZipFile) -> Array:
    members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}

    def load(key: str) -> Array:
        if members[key].file_size > 8 * MAX_TICKS * FRAME_SIZE:
            raise InputError(
                f"its array '{key}' is too large. A recording may have at most {MAX_TICKS:,} ticks"
            )
        with archive.open(members[key]) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        if array.dtype.kind not in "biuf" or not _fits_float32(array):
            raise InputError(f"its '{key}' holds something other than finite numbers")
        return array

    if "format" in members and (version := load("format").item()) > RECORDING_FORMAT:
        raise InputError(
            f"it has format {version}, and this Onstage reads up to {RECORDING_FORMAT}. "
            "Upgrade Onstage"
        )
    if missing := [key for key in _FIELDS if key not in members]:
        raise InputError(
            f"it lacks {', '.join(map(repr, missing))}. A recording needs the arrays "
            f"{', '.join(_FIELDS)}"
        )
    obs = load("obs")
    if obs.ndim != 2 or obs.shape[1] != FRAME_SIZE or not 0 < len(obs) <= MAX_TICKS:
        raise InputError(
            f"its 'obs' has the shape {list(obs.shape)}, and needs {FRAME_SIZE} numbers for each "
            f"of 1 to {MAX_TICKS:,} ticks"
        )
    slots = np.zeros(len(obs), SLOT)
    slots["frame"] = obs
    for key, field in list(_FIELDS.items())[1:]:
        column = load(key).reshape(-1)
        if len(column) != len(obs):
            raise InputError(
                f"its arrays differ in length: it has {len(column):,} '{key}' for "
                f"{len(obs):,} 'obs'"
            )
        slots[field] = column != 0 if SLOT[field] == np.uint8 else column
    return slots


def read_demonstrations(
    settings: DashSettings, files: Sequence[Path]
) -> tuple[EnvSpec, Iterator[list[Reading]]]:
    return settings.spec(), read_attempts(files, settings)


def read_attempts(files: Sequence[Path], settings: DashSettings) -> Iterator[list[Reading]]:
    """Unbroken stretches of play. A stretch may continue from one file into the next."""
    stream = TickStream(settings.model_copy(update={"episode_length": None}), midway=True)
    fatal_steps = round(_FATAL_SECONDS * TICKS_PER_SECOND / settings.action_repeat)
    stretch: list[Reading] = []
    for reading in _readings(files, stream):
        stretch.append(reading)
        if reading.terminated or reading.truncated:
            died = reading.terminated and not reading.metrics["success"]
            kept = stretch[: -max(1, fatal_steps if died else 0)]
            applied = [later.applied for later in stretch[stream.DELAY :]]
            attempt = [r._replace(applied=a) for r, a in zip(kept, applied, strict=False)]
            if attempt and attempt[-1].applied is None:  # It ended before that input showed.
                attempt.pop()
            if len(attempt) > 1:
                yield attempt
            stretch = []


def _readings(files: Sequence[Path], stream: TickStream) -> Iterator[Reading]:
    next_tick = last_episode = None
    for path in files:
        slots = read_recording(path)
        marks = slots[["tick", "episode", "input", "dead", "level_done"]].tolist()
        for frame, (tick, episode, *flags) in zip(slots["frame"], marks, strict=True):
            if tick != next_tick:
                yield from stream.lose_track()
            elif episode != last_episode:
                yield from stream.cut_short()
            next_tick, last_episode = tick + 1, episode
            yield from stream.take(frame, *map(bool, flags))
    yield from stream.cut_short()
