"""The run's history for the live page, read from metrics.jsonl at a cost that does not grow."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any

from onstage_protos.runtime.errors import UNREADABLE

_POINTS = 300
_LONGEST_LINE = 1 << 20
_SHOWN = (
    "env_steps",
    "episode_return",
    "steps_per_second",
    "policy_lag",
    "figures/",
    "eval/",
    "algo/",
    "curriculum/",
    "real/",
    "simulated/",
    "devices/",
)


def read_curves(path: Path) -> list[dict[str, Any]]:
    """Evenly spaced rows, by rising `env_steps`. Rows of progress lost in a crash are left out."""
    rows: list[dict[str, Any]] = []
    with contextlib.suppress(OSError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        for point in range(_POINTS):
            if (offset := size * point // _POINTS) > file.tell():
                file.seek(offset)
                file.readline(_LONGEST_LINE)
            with contextlib.suppress(*UNREADABLE):  # A torn line, or the end.
                row = json.loads(file.readline(_LONGEST_LINE), parse_constant=lambda _: None)
                while rows and rows[-1]["env_steps"] >= row["env_steps"]:
                    rows.pop()
                if row["env_steps"] > 0:
                    rows.append({key: row[key] for key in row if key.startswith(_SHOWN)})
    return rows
