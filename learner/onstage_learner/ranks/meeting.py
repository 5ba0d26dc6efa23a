"""How ranks find each other: through a file on one machine, or through torchrun's store."""

import secrets
import time
from datetime import timedelta

import torch
from torch import distributed
from torch.distributed import FileStore, PrefixStore, Store  # type: ignore[attr-defined]
from torch.distributed.rendezvous import rendezvous

from onstage_learner.models.ranks import Ranks, collective
from onstage_learner.ranks.torchrun import Place

_FOR_EVER = timedelta(days=3650)
"""A rank waits for its next batch for as long as the learner waits for actors."""
_MEETING = timedelta(minutes=30)
_POLL_SECONDS = 0.05


def meet(place: Place, file: str | None) -> Store:
    """Forms the default group, over gloo. Returns a store that only this group uses."""
    store: Store
    if file:
        store = FileStore(file, place.count_in_all)
    else:
        shared, *_ = next(rendezvous("env://", timeout=_MEETING))
        shared = PrefixStore("onstage", shared)
        store = PrefixStore(_name_this_attempt(shared, place), shared)
    distributed.init_process_group(
        "gloo",
        store=store,
        rank=place.index_in_all,
        world_size=place.count_in_all,
        timeout=_FOR_EVER,
    )
    return store


def _name_this_attempt(store: Store, place: Place) -> str:
    """Agrees on a new name, since torchrun's store outlives ranks and keeps their addresses.

    Each of the others asks under a new name of its own, so none can read an earlier answer.
    """
    own = secrets.token_hex(8)
    if place.index_in_all:
        store.set(f"asks/{place.index_in_all}", own)
        name = store.get(f"answer/{own}").decode()
        store.set(f"{name}/heard/{place.index_in_all}", "")
        return name
    for other in range(1, place.count_in_all):
        while not store.check([f"{own}/heard/{other}"]):
            store.set(f"answer/{store.get(f'asks/{other}').decode()}", own)
            time.sleep(_POLL_SECONDS)
    return own


def ranks_on(device: torch.device, place: Place) -> Ranks:
    """Gradients go over NCCL between GPUs, and over gloo between CPUs."""
    if place.count_in_all == 1:
        return Ranks()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    collective(distributed.barrier)  # It fails if a rank has gone. `new_group` would wait for it.
    group = distributed.new_group(backend="nccl" if device.type == "cuda" else "gloo")
    ranks = Ranks(place.index_in_all, place.count_in_all, group)
    ranks.average(torch.zeros(1, device=device))  # NCCL connects on first use.
    return ranks
