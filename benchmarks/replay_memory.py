"""The memory, disk, wire bytes and CPU that Pong steps take in replay, at 84 x 84, stacked by 4.

    python benchmarks/replay_memory.py [--steps 1000000] [key=value ...]

DQN plays Pong until its table is full, and then the run is resumed, which loads the table from
disk. To be quick it learns from an eighth of a step for each one stored, far below its default. It
draws those steps in pools of the usual size, so the learner takes as much memory as ever.
"""

import argparse
import contextlib
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from machine import ONSTAGE, describe, spread
from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_protos.data import frames, tensor_file
from onstage_protos.data.snippets import Snippets, decode, encode, snippet_dtype
from onstage_protos.v1.learner_pb2 import Orders
from onstage_protos.v1.replay_pb2 import InsertRequest
from onstage_replay.archive import REPLAY_FORMAT, Archive

LENGTH, NEW_STEPS, SNIPPETS_AT_ONCE, TIMED_BATCHES = 32, 16_384, 16, 50
SETTINGS = (
    *("atari-dqn", "env.id=ALE/Pong-v5", "env.frame_size=84", "env.frame_stack=4"),
    *(f"algo.snippet_length={LENGTH}", f"algo.new_steps={NEW_STEPS}", "algo.replay_ratio=0.125"),
)


def resident_megabytes(learner: psutil.Process) -> dict[str, float]:
    """Of the learner and its Reverb, with every shared page counted in full."""
    children = learner.children(recursive=True)
    reverb = [child for child in children if "reverb_main.py" in " ".join(child.cmdline())]
    sizes = {
        "learner": learner.memory_info().rss / 1e6,
        "Reverb": sum(process.memory_info().rss for process in reverb) / 1e6,
    }
    return sizes | {"together": sum(sizes.values())}


def train(label: str, folder: Path, *words: object) -> None:
    """Runs `onstage train`, and prints the most memory that it took."""
    peaks = Counter[str]()
    with tempfile.TemporaryFile("w+") as output:
        command = [*ONSTAGE, "train", *SETTINGS, *map(str, words), "--run-dir", str(folder)]
        learner = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT)
        while learner.poll() is None:
            with contextlib.suppress(psutil.Error):  # A process has just ended.
                peaks |= Counter(resident_megabytes(learner))
            time.sleep(0.05)
        if learner.returncode:
            output.seek(0)
            raise SystemExit(output.read())
    figures = ", ".join(f"{name} {size:,.0f} MB" for name, size in peaks.items())
    print(f"peak memory, {label}: {figures}", flush=True)


def saved_replay(folder: Path) -> tuple[Snippets, np.dtype]:
    """All of it, packed, and the dtype that it unpacks to."""
    spec = Checkpoint.read(max(folder.glob("checkpoints/update-*"))).spec
    dtype = snippet_dtype(spec, Orders(snippet_length=LENGTH))
    description, _ = tensor_file.read(min(folder.glob("replay/0*")), {"replay": REPLAY_FORMAT})
    parts = Archive(folder / "replay", 1 << 30, spec, dtype, description["task"]).read()
    return np.concatenate(list(parts), dtype=frames.packed_dtype(dtype)), dtype


def microseconds_a_step(work: Callable[..., object], *arguments: object) -> float:
    start = time.thread_time()
    work(*arguments)
    return 1e6 * (time.thread_time() - start) / (SNIPPETS_AT_ONCE * LENGTH)


def report_costs(packed: Snippets, dtype: np.dtype) -> None:
    """Times each stage on batches from all through the run."""
    costs: dict[str, list[float]] = {"actor": [], "gateway": [], "feed": []}
    wire_bytes = []
    for start in np.linspace(0, len(packed) - SNIPPETS_AT_ONCE, TIMED_BATCHES).astype(int):
        batch = packed[start : start + SNIPPETS_AT_ONCE]
        whole, columns = frames.unpack(batch, dtype), encode(batch)
        costs["actor"].append(microseconds_a_step(encode, whole))
        costs["gateway"].append(microseconds_a_step(decode, columns, dtype))
        costs["feed"].append(microseconds_a_step(frames.unpack, batch, dtype))
        wire_bytes.append(InsertRequest(columns=columns).ByteSize() / (len(batch) * LENGTH))
    print(f"bytes a step: {spread(wire_bytes)} on the wire, {dtype.itemsize // LENGTH:,} whole")
    for stage, values in costs.items():
        print(f"CPU a step in the {stage}: {spread(values, '.1f')} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_000_000, help="that the table holds")
    parser.add_argument("--run-dir", type=Path, help="to keep the run")
    parser.add_argument("settings", nargs="*", metavar="key=value")
    options = parser.parse_args()
    print(describe(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.run_dir or Path(scratch, "run")
        words = (f"algo.capacity={options.steps}", *options.settings)
        train("filling the table", folder, *words, "--steps", options.steps)
        train("resumed", folder, *words, "--steps", options.steps + 3 * NEW_STEPS)
        packed, dtype = saved_replay(folder)
        on_disk = sum(path.stat().st_size for path in folder.glob("replay/0*"))
    print(f"saved replay: {on_disk / 1e6:,.1f} MB, for {int(packed['valid'].sum()):,} steps")
    report_costs(packed, dtype)


if __name__ == "__main__":
    main()
