"""Whether a run fits in this machine's memory."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from pathlib import Path

import psutil

from onstage_learner.models.encoders.images import has_image
from onstage_learner.plan import Plan
from onstage_protos.data.frames import packed_dtype
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.user_code import names_code
from onstage_replay.footprint import Held

_MAX_BATCH_BYTES = 4 << 30

# Measured as peak resident memory with PPO on wide observations. A batch is held as Reverb's reply,
# as snippets, and as raw, normalized and shuffled tensors. A rollout is held as steps, as snippets
# and as requests, while the next is collected.
_COPIES_OF_A_BATCH = 7
_COPIES_OF_A_ROLLOUT = 7
_BYTES_PER_WEIGHT = 80
"""A policy and a critic, each with gradients, Adam's moments and copies to save and to send."""
_CNN_WEIGHTS, _CNN_WEIGHTS_PER_INPUT, _CNN_FEATURES = 2_500_000, 400, 512
"""About the most that the built-in encoder has for an image, with its usual layers."""
_PROGRAM_BYTES = 768 << 20
"""What torch, an empty Reverb and an actor take, all of which start after memory is measured."""
_REVERB_OVERHEAD = 1.2
"""A table that keeps replacing large items leaves gaps in Reverb's heap. Measured: up to 18%."""
_ENOUGH_TO_JUDGE = 64 << 20
"""Once replay holds this many bytes, the images still to come are taken to be like its own."""

_CGROUP_FILES = (
    ("", "memory.max", "anon"),
    ("memory", "memory.limit_in_bytes", "total_rss"),
)
"""For cgroups v2 and v1: the controller, its limit, and the line of memory.stat that counts."""


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that this process and its children may still take, within any container's limit."""
    room: list[float] = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            for wanted, limit_file, used_key in _CGROUP_FILES:
                if controller == wanted:
                    top, own = root / "sys/fs/cgroup" / controller, Path(group.lstrip("/"))
                    folders = [top / part for part in (own, *own.parents)]
                    room += [_room_in(folder, limit_file, used_key) for folder in folders]
    return int(min(room))


def _room_in(cgroup: Path, limit_file: str, used_key: str) -> float:
    try:
        limit = int((cgroup / limit_file).read_text())
        used = dict(map(str.split, (cgroup / "memory.stat").read_text().splitlines()))
        return limit - int(used[used_key])
    except (OSError, ValueError, KeyError):  # No such cgroup, or its limit is "max".
        return math.inf


class MemoryBudget:
    """What a run's sizes call for, beside what was free when the learner started.

    How far images compress can't be known before there are some. So `shortfall` leaves out those in
    replay, and `check_replay` counts them as they come.
    """

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._available = available_memory() // plan.learners_here
        self._ranks = plan.for_training().trainers_here // plan.learners_here
        self._tables = {table.name: table for table in plan.algo.tables()}
        self._copies_of_replay = 2 if plan.run.lockstep else 1  # The second is the mirror.

    def _expected_sizes(self) -> dict[str, int]:
        """The snippets that each table on this machine will come to hold, if simulators fill it."""
        plan, tables = self._plan, self._tables.values()
        # A run that ends before its tables are full needs only what it puts in them.
        most_snippets = (plan.run.steps or math.inf) / plan.algo.snippet_length
        fresh = [table for table in tables if table.can_be_sharded]
        sizes = {table.name: int(min(table.max_size, most_snippets)) for table in fresh}
        # A saved table of copies, such as hindsight's, fills along with the fresh ones.
        filled = max((sizes[table.name] / table.max_size for table in fresh), default=1)
        copies = {t.name: int(filled * t.max_size) for t in tables if t.saved and not t.fresh}
        return copies if plan.shards else sizes | copies

    def _needs(self, spec: EnvSpec, snippet_bytes: int) -> dict[str, int]:
        """Bytes, by what takes them and the settings that decide it."""
        sizes = self._expected_sizes()
        without_images = packed_dtype(snippet_dtype(spec, self._plan.orders)).itemsize
        replay = 0
        for name, size in sizes.items():
            if self._tables[name].max_times_sampled:  # A queue is short, so it is counted whole.
                replay += size * snippet_bytes
            else:
                replay += size * without_images * self._copies_of_replay
        steps = sum(sizes.values()) * self._plan.algo.snippet_length
        return self._needs_of_training(spec, snippet_bytes) | {f"replay of {steps:,} steps": replay}

    def _needs_of_training(self, spec: EnvSpec, snippet_bytes: int) -> dict[str, int]:
        plan, algo = self._plan, self._plan.algo
        inputs, weights = spec.observations["policy"].size, 0
        if self._encodes_images(spec) and inputs > _CNN_FEATURES:
            inputs, weights = _CNN_FEATURES, min(_CNN_WEIGHTS, _CNN_WEIGHTS_PER_INPUT * inputs)
        weights += sum(a * b for a, b in itertools.pairwise([inputs, *algo.hidden]))
        return {
            "batches (algo.*)": algo.snippets_per_update() * self._in_a_batch(spec, snippet_bytes),
            "rollouts (actor.envs, --actors, algo.snippet_length)": (
                _COPIES_OF_A_ROLLOUT * plan.local_envs * snippet_bytes
            ),
            "networks (algo.hidden)": self._ranks * _BYTES_PER_WEIGHT * weights,
        }

    def _in_a_batch(self, spec: EnvSpec, snippet_bytes: int) -> int:
        """The bytes that a snippet takes during an update, where observations are floats.

        Onstage's own algorithms keep the images for an encoder as bytes.
        """
        algo = self._plan.algo
        size = 4 * sum(space.size for space in spec.observations.values())
        if self._encodes_images(spec) and not names_code(algo.name):
            images = [part for part in spec.parts("policy").values() if len(part.shape) > 1]
            size -= 3 * sum(part.size for part in images if part.dtype in ("uint8", "bool"))
        copies = self._ranks * _COPIES_OF_A_BATCH
        return copies * max(snippet_bytes, size * (algo.snippet_length + 1))

    def _encodes_images(self, spec: EnvSpec) -> bool:
        return self._plan.algo.model != "mlp" and has_image(spec.observations["policy"])

    def shortfall(self, spec: EnvSpec, snippet_bytes: int) -> str:
        """Why the run can't fit, if it can't."""
        batch_bytes = snippet_bytes * self._plan.algo.snippets_per_update()
        if batch_bytes > _MAX_BATCH_BYTES:
            return (
                f"a batch would take {batch_bytes >> 20} MiB, and the limit is "
                f"{_MAX_BATCH_BYTES >> 20} MiB. Use smaller batches or observations"
            )
        needs = self._needs(spec, snippet_bytes)
        if (total := sum(needs.values())) <= self._available:
            return ""
        large = sorted((n for n in needs if needs[n] > total / 20), key=needs.__getitem__)[::-1]
        parts = ", ".join(f"{_gib(needs[name])} for {name}" for name in large)
        return (
            f"the run needs about {_gib(total)} of memory, and {_gib(self._available)} is free: "
            f"{parts}. Reduce those sizes, or use smaller observations"
        )

    def check_replay(self, spec: EnvSpec, footprints: Mapping[str, Held], unsaved: int) -> None:
        """Raises InputError if tables with images will not fit, at the size that those pack to.

        Args:
            unsaved: the bytes of the copies that wait to be written to disk.
        """
        if sum(held.bytes for held in footprints.values()) < _ENOUGH_TO_JUDGE:
            return
        sizes, length = self._expected_sizes(), self._plan.algo.snippet_length
        snippets = size = 0
        for name, held in footprints.items():
            count = max(held.snippets, sizes.get(name, 0))
            snippets += count
            size += self._copies_of_replay * held.bytes * count // held.snippets
        size = int(_REVERB_OVERHEAD * size)
        snippet_bytes = snippet_dtype(spec, self._plan.orders).itemsize
        training = sum(self._needs_of_training(spec, snippet_bytes).values())
        room = max(0, self._available - self._ranks * _PROGRAM_BYTES - training)
        if size + unsaved > room:
            steps = snippets * length
            share = 100 * max(0, room - unsaved) // size
            raise InputError(
                f"replay of {steps:,} steps needs about {_gib(size + unsaved)} of memory, and "
                f"{_gib(room)} is free for it: with these images a step takes {size // steps:,} "
                f"bytes. About {share}% of those steps fit. Lower algo.capacity, or make the "
                "images smaller"
            )

    def largest_batch(self, spec: EnvSpec, snippet_bytes: int) -> int:
        """The snippets that a batch may grow to."""
        spare = self._available - sum(self._needs(spec, snippet_bytes).values())
        more = max(0, spare) // self._in_a_batch(spec, snippet_bytes)
        return min(self._plan.algo.snippets_per_update() + more, _MAX_BATCH_BYTES // snippet_bytes)


def _gib(size: int) -> str:
    return f"{size / 2**30:.1f} GiB"
