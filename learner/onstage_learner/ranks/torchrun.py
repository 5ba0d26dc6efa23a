"""The place that `torchrun` has given this process."""

import os
from typing import NamedTuple


class Place(NamedTuple):
    """A rank's number, and the number of ranks: in all, and on its own machine."""

    index_in_all: int
    count_in_all: int
    index_here: int
    count_here: int


def place_under_torchrun() -> Place | None:
    """None unless torchrun has started several copies of this command."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return None
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    place = Place(*(int(os.environ[name]) for name in names))
    return place if place.count_in_all > 1 else None
