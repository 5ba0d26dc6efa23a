"""`onstage actor`: actor processes for a learner that runs elsewhere."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onstage.config.sources import Tree, sections
from onstage.launch import console
from onstage.launch.signals import stop_on_signals
from onstage_actors.client.shared_weights import SharedWeights
from onstage_actors.process.supervisor import Supervisor
from onstage_actors.settings import ActorSettings
from onstage_envs.registry import check_changes
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import stored_token
from onstage_protos.rpc.tokens import Token, check_token
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import user_path

log = logging.getLogger("onstage")

_TEND_SECONDS = 0.1
_LOOK_SECONDS = 1.0
"""How often the run folder is read. It may be on a file system that a whole cluster shares."""


class Destination(NamedTuple):
    address: Address
    token: Token | None


def run_actors(where: str, token: str | None, overrides: Tree) -> None:
    """Returns on Ctrl-C. The actors outlast the learner, so that they can follow its restart.

    Args:
        where: the learner's address, or its run folder.
    """
    credential = check_token(token)
    find: Callable[[], Destination | None]
    if user_path(where).is_dir():
        _require_no_part_of_a_run(user_path(where).absolute())
        find = partial(_find_in, RunFolder(user_path(where)), credential)
    elif "/" in where or ":" not in where:
        raise InputError(f"there is no run folder {where}. Give one, or the learner's HOST:PORT")
    else:
        find = partial(Destination, Address.parse_remote(where), credential)
    given = sections(overrides, allowed=("env", "actor"))
    if isinstance(asked := given.get("actor", {}).get("processes"), int) and asked < 1:
        raise InputError("--processes must be at least 1")
    count = ActorSettings.parse("actor", given.get("actor", {})).processes
    check_changes(given.get("env", {}))

    with console.logging_to_terminal(), stop_on_signals() as stop:
        if not find():
            log.info("Waiting for a learner to start in %s.", where)
        while not stop.is_set():
            if destination := find():
                _act_until_it_moves(destination, find, given, count, stop)
            else:
                time.sleep(_LOOK_SECONDS)


def _require_no_part_of_a_run(path: Path) -> None:
    if RunFolder(path.parent).record.exists() and not RunFolder(path).record.exists():
        raise InputError(f"{path} is inside a run folder. Give {path.parent} instead")


def _find_in(folder: RunFolder, given: Token | None) -> Destination | None:
    """Where the run's learner last started, or None if it has not."""
    record = folder.read_record()
    if folder.members.is_dir():
        raise InputError(f"{folder.path} is a population. Give the address of one of its members")
    if not isinstance(address := record.get("actors_join_at"), str):
        return None
    return Destination(Address.parse_remote(address), given or stored_token(folder.secrets))


def _act_until_it_moves(
    destination: Destination,
    find: Callable[[], Destination | None],
    given: Tree,
    count: int | None,
    stop: threading.Event,
) -> None:
    with contextlib.ExitStack() as stack:
        weights = stack.enter_context(contextlib.closing(SharedWeights(*destination)))
        supervisor = Supervisor(*destination, given, weights, count)
        stack.callback(supervisor.stop)
        look_at = 0.0
        while not stop.is_set():
            if time.monotonic() >= look_at:
                look_at = time.monotonic() + _LOOK_SECONDS
                if (now := find()) not in (None, destination):
                    log.info("The learner has moved to %s.", now and now.address)
                    return
            supervisor.tend()
            time.sleep(_TEND_SECONDS)
