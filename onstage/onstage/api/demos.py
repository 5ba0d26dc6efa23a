"""The recordings that `algo.demos` names, as snippets. The env reads them; the learner can't."""

from collections.abc import Iterator
from pathlib import Path

from onstage.config.sources import Config
from onstage_actors.snippet_ppo.demonstrations import to_snippets
from onstage_envs.realtime.contract import Reading
from onstage_protos.data.snippets import DEMOS, Snippets, snippet_dtype
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2


def load_demos(config: Config, orders: learner_pb2.Orders) -> Snippets | None:
    suffix = ".safetensors" if orders.device_table else ".npz"
    files = [file for name in config.algo.demonstrations() for file in _files(Path(name), suffix)]
    if not files:
        return None
    room = next(table.max_size for table in config.algo.tables() if table.name == DEMOS)
    if orders.device_table:
        from onstage_actors.hardware.recordings import read_recordings

        return read_recordings(files, orders, room * orders.snippet_length)
    spec, attempts = config.env.read_demonstrations(files)
    demos = to_snippets(
        _at_most(attempts, room, orders.snippet_length), snippet_dtype(spec, orders)
    )
    if not len(demos):
        raise InputError(
            "the recordings in algo.demos have no play to imitate: every step leads straight to a "
            "death. Record attempts that survive longer"
        )
    return demos


def _files(path: Path, suffix: str) -> list[Path]:
    if not path.exists():
        raise InputError(f"there is no recording at {path}, which algo.demos names")
    files = sorted(path.rglob(f"*{suffix}")) if path.is_dir() else [path]
    if not files:
        raise InputError(f"the folder {path}, which algo.demos names, has no {suffix} file")
    return files


def _at_most(attempts: Iterator[list[Reading]], room: int, length: int) -> Iterator[list[Reading]]:
    windows = 0
    for readings in attempts:
        windows += len(range(1, len(readings), length))
        if windows > room:
            raise InputError(
                f"the recordings in algo.demos make more than the {room:,} windows that fit. "
                "Raise algo.demo_windows"
            )
        yield readings
