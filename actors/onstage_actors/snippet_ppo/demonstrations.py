"""Turns recorded attempts into snippets, for behaviour cloning."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from onstage_envs.realtime.contract import Reading
from onstage_protos.data.snippets import Snippets


def to_snippets(attempts: Iterable[list[Reading]], dtype: np.dtype[Any]) -> Snippets:
    """Fills in only observations, actions and `valid`. An attempt's last snippet is padded.

    A reading's `applied` must be the action of the step that the reading ends.
    """
    length = dtype["valid"].shape[0]
    batches = [np.zeros(0, dtype)]
    for readings in attempts:
        steps = len(readings) - 1
        starts = np.arange(0, steps, length)[:, None]
        rows = np.minimum(starts + np.arange(length + 1), steps)  # Padding repeats the last one.
        snippets = np.zeros(len(starts), dtype)
        for group in readings[0].obs:
            snippets[f"obs.{group}"] = np.array([r.obs[group] for r in readings])[rows]
        actions = np.array([reading.applied for reading in readings[1:]])
        snippets["action"] = actions[rows[:, 1:] - 1]
        snippets["valid"] = starts + np.arange(length) < steps
        batches.append(snippets)
    return np.concatenate(batches, dtype=dtype)
