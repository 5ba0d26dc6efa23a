"""One rank: it builds the algorithm, and updates it when the learner's process says so."""

import contextlib
import logging
import os
import sys
import threading
import time
import traceback
from typing import Any

import torch
from torch.distributed import Store  # type: ignore[attr-defined]

from onstage_learner.algorithms import ALGORITHMS
from onstage_learner.housekeeping import RunOver
from onstage_learner.models.ranks import RankLost
from onstage_learner.models.settings import BUILT_IN_MODELS
from onstage_learner.ranks import messages
from onstage_learner.ranks.link import FirstLink, Link, pinned_frame
from onstage_learner.ranks.meeting import meet, ranks_on
from onstage_learner.ranks.messages import Message, PolicyStream
from onstage_learner.ranks.processes import LOST_ANOTHER
from onstage_learner.ranks.remote_feed import RemoteFeed
from onstage_learner.ranks.torchrun import Place
from onstage_learner.training.building import build_trainer, torch_device
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.pipes import Pipe

_FINISHED, _FAILURE = "finished", "failure"
_POLL_SECONDS = 0.25
_SECONDS_FOR_THE_FIRST = 2.0


class Rank:
    """Each public method is a command. All ranks get the same ones, and the first replies."""

    def __init__(self, link: Link, place: Place, stack: contextlib.ExitStack) -> None:
        self._link, self._place, self._stack = link, place, stack
        self._policies, self._results = PolicyStream(), PolicyStream()

    def set_up(self, plan: Message) -> str:
        self._plan, place = messages.read_plan(plan), self._place
        local_rank = place.index_here if place.count_in_all > 1 else None
        self._device = self._stack.enter_context(torch_device(self._plan, local_rank))
        self._ranks = ranks_on(self._device, place)
        if self._device.type == "cuda":
            self._link.allocate = pinned_frame
        return str(self._device)

    def build(self, beginning: list[Any], feed: Message) -> Message:
        begun = messages.read_beginning(beginning)
        self._trainer = build_trainer(self._plan, begun, self._device, self._ranks)
        self._feed = RemoteFeed(self._link, **feed)
        if self._ranks.index:  # So that dropout differs from one share to the next.
            torch.manual_seed(torch.initial_seed() + self._ranks.index)
        return self._news()

    def update(self, env_steps: int) -> Message | None:
        return self._news() if self._trainer.update(self._feed, env_steps) else None

    def guidance(self) -> bytes:
        return self._trainer.guidance(self._feed).SerializeToString()

    def rebuild(self, algo: Message, state: Tensors, task_state: Message) -> Message:
        self._trainer.rebuild(messages.read_algo(algo), state, task_state)
        return self._news()

    def _news(self) -> Message:
        trainer, snapshot = self._trainer, self._trainer.snapshot()
        has_own_result = snapshot.result is not trainer.policy
        return {
            "policy": self._policies.describe(trainer.policy),
            "result": self._results.describe(snapshot.result) if has_own_result else None,
            "state": snapshot.state,
            "task_state": snapshot.task_state,
            "metrics": trainer.metrics,
        }


class _ToTheLearner(logging.Handler):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def emit(self, record: logging.LogRecord) -> None:
        self._link.send("log", record.levelno, record.getMessage())


def serve(arguments: dict[str, Any]) -> int:
    """Follows commands until the run is over. Returns the exit status."""
    place = Place(*arguments["place"])
    link = Link()
    if pipes := arguments["pipes"]:
        calls, ahead = map(Pipe.inherited, pipes)
        link = FirstLink(calls, ahead, has_others=place.count_in_all > 1)
    logger = logging.getLogger("onstage")
    logger.setLevel(logging.INFO)
    logger.addHandler(_ToTheLearner(link))
    logger.propagate = False
    store = None
    try:
        if place.count_in_all > 1:
            store = meet(place, arguments["meeting_file"])
            if not arguments["meeting_file"]:
                threading.Thread(target=_end_together, args=(link, store), daemon=True).start()
        with contextlib.ExitStack() as stack:
            rank = Rank(link, place, stack)
            while True:
                name, *given = link.receive()
                if "model" in arguments and name == "set_up":
                    _use_only_named_code(given[0]["algo"], arguments["model"])
                link.send("done", getattr(rank, name)(*given))
    except RunOver:
        time.sleep(_SECONDS_FOR_THE_FIRST if place.count_in_all > 1 else 0)
        return 0
    except RankLost:
        is_first_under_torchrun = not (place.index_in_all or arguments["meeting_file"])
        if is_first_under_torchrun and (failure := _failure_of_another(store)):
            return _report(OnstageError(failure), link, place, store)
        time.sleep(0 if arguments["meeting_file"] else _SECONDS_FOR_THE_FIRST)
        return LOST_ANOTHER
    except (Exception, SystemExit) as error:
        return _report(error, link, place, store)


def _failure_of_another(store: Store | None) -> str:
    """What a rank has left in the store, since its own output may be on another machine."""
    with contextlib.suppress(RuntimeError):
        if store and store.check([_FAILURE]):
            return store.get(_FAILURE).decode()
    return ""


def _report(error: BaseException, link: Link, place: Place, store: Store | None) -> int:
    text = str(error) if isinstance(error, OnstageError) else traceback.format_exc()
    if place.index_in_all:
        if store and place.count_here < place.count_in_all:
            with contextlib.suppress(RuntimeError):
                store.set(_FAILURE, f"rank {place.index_in_all}: {text.strip()}")
        # If the first rank has the same error, it reports it and this process is ended.
        time.sleep(_SECONDS_FOR_THE_FIRST)
        print(f"error: rank {place.index_in_all}: {text}", file=sys.stderr)
    else:
        prefix = "" if isinstance(error, OnstageError) else "training failed:\n"
        with contextlib.suppress(RunOver):
            link.send("failed", isinstance(error, InputError), prefix + text.strip())
    return 1


def _end_together(link: Link, store: Store) -> None:
    """Under torchrun, the others would take the end of the first rank for a failure."""
    if isinstance(link, FirstLink):
        link.over.wait()
        if link.finished:
            store.set(_FINISHED, "")
            store.check([_FINISHED])  # Only then is it known to have arrived.
    else:
        while not store.check([_FINISHED]):
            time.sleep(_POLL_SECONDS)
    os._exit(0)


def _use_only_named_code(algo: Message, named: str | None) -> None:
    """A rank on another machine imports the model that its own command names, and nothing else."""
    if algo["name"] not in ALGORITHMS:
        raise InputError("several ranks can train only the built-in algorithms")
    if algo["model"] not in BUILT_IN_MODELS:
        if not named or named.rpartition(":")[2] != algo["model"].rpartition(":")[2]:
            raise InputError(
                f"the run has algo.model={algo['model']}. Add that setting to the command on every "
                "machine"
            )
        algo["model"] = named
