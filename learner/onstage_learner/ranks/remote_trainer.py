"""The learner's side of a trainer that runs in other processes."""

import logging
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, TypeVar

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.ranks import messages
from onstage_learner.ranks.feed_server import FeedServer
from onstage_learner.ranks.messages import Message, PolicyStream
from onstage_learner.ranks.processes import RankDied, RankProcesses
from onstage_learner.ranks.torchrun import place_under_torchrun
from onstage_learner.replay_feed import ReplayFeed
from onstage_learner.training.building import Beginning
from onstage_learner.training.handover import SavedWeights, TrainerSnapshot, TrainingPlan
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.pipes import PipeClosed
from onstage_protos.runtime.user_code import names_code
from onstage_protos.v1.learner_pb2 import Guidance

log = logging.getLogger("onstage.learner")

T = TypeVar("T")

_RESTARTS, _WITHIN_UPDATES = 3, 10
"""Ranks that die this often, with fewer updates than that between, are not started again."""
_GRACE_SECONDS = 2.0


class AnyTrainer(Protocol):
    """What the learner needs of a `Trainer`, which may be in its own process or in others."""

    policy: PolicyData
    metrics: dict[str, float | None]
    skipped: int

    def update(self, feed: ReplayFeed, env_steps: int) -> bool: ...

    def guidance(self, feed: ReplayFeed) -> Guidance: ...

    def rebuild(
        self, settings: AlgorithmSettings, state: Tensors, task_state: dict[str, Any]
    ) -> None: ...

    def snapshot(self) -> TrainerSnapshot: ...


class RemoteTrainer:
    """It starts the ranks at once, so that they load torch meanwhile.

    It holds the state of the last good update. So when a rank dies it starts them all again from
    there, and only the update under way is lost.

    Args:
        attend: raises if the run is to stop.
    """

    def __init__(self, plan: TrainingPlan, ranks: int, attend: Callable[[], None]) -> None:
        self.metrics: dict[str, float | None] = {}
        self.skipped = 0
        self._plan, self._ranks, self._attend = plan, ranks, attend
        self._updates = 0
        self._deaths: deque[int] = deque(maxlen=_RESTARTS)
        """The number of updates at each."""
        self._feed: FeedServer | None = None
        self._beginning: Beginning | None = None
        self._has_failed = False
        self._start()

    def _start(self) -> None:
        self._processes = RankProcesses(self._ranks)
        self._processes.attend = self._attend
        self._policies, self._results = PolicyStream(), PolicyStream()
        self._is_set_up = False

    def set_up(self) -> str:
        """Waits for the ranks to load torch and to meet. Returns the name of the first's device."""
        return self._surviving(self._set_up)

    def _set_up(self) -> str:
        if not self._is_set_up:
            self._device: str = self._command("set_up", messages.describe_plan(self._plan))
            self._processes.have_met()
            self._is_set_up = True
        return self._device

    def build(self, beginning: Beginning, feed: ReplayFeed) -> None:
        self._feed = FeedServer(feed)
        self._surviving(partial(self._build, beginning))

    def _build(self, beginning: Beginning) -> None:
        assert self._feed is not None
        self._set_up()
        description = messages.describe_beginning(beginning)
        self._take(self._command("build", description, self._feed.describe()))
        self._beginning = beginning._replace(weights=None)

    def update(self, feed: ReplayFeed, env_steps: int) -> bool:
        """Returns False if the update was undone, or was lost with a rank."""
        try:
            reply = self._command("update", env_steps)
        except RankDied as death:
            self._restart(death)
            self._surviving(lambda: None, has_restarted=True)
            return False
        if reply is None:
            self.skipped += 1
            return False
        self._updates += 1
        self._take(reply)
        return True

    def guidance(self, feed: ReplayFeed) -> Guidance:
        return Guidance.FromString(self._surviving(partial(self._command, "guidance")))

    def rebuild(
        self, settings: AlgorithmSettings, state: Tensors, task_state: dict[str, Any]
    ) -> None:
        assert self._beginning is not None
        description = messages.describe_algo(settings)
        self._take(
            self._surviving(partial(self._command, "rebuild", description, state, task_state))
        )
        self._beginning = self._beginning._replace(algo=settings)

    def snapshot(self) -> TrainerSnapshot:
        return self._snapshot

    def _take(self, reply: Message) -> None:
        self.policy = self._policies.read(reply["policy"])
        result = self.policy if reply["result"] is None else self._results.read(reply["result"])
        self.metrics = reply["metrics"]
        self._snapshot = TrainerSnapshot(reply["state"], result, reply["task_state"])

    def _command(self, name: str, *arguments: Any) -> Any:
        """Has the ranks do that, and answers their calls of the feed until they have."""
        ranks, feed = self._processes, self._feed
        try:
            ranks.calls.send([name, *arguments])
            while True:
                if feed:
                    feed.read_ahead_while_idle(ranks)
                kind, *content = ranks.calls.receive()
                if kind == "done":
                    return content[0]
                if kind == "log":
                    log.log(content[0], "%s", content[1])
                elif kind == "failed":
                    self._has_failed = True
                    raise (InputError if content[0] else OnstageError)(content[1])
                else:
                    assert feed is not None
                    feed.answer(kind, content, ranks)
        except PipeClosed:
            raise ranks.death() from None

    def _surviving(self, work: Callable[[], T], has_restarted: bool = False) -> T:
        """Does `work`, if need be again, with new ranks that have the last update's state."""
        while True:
            try:
                if has_restarted and self._beginning:
                    last = self._snapshot
                    weights = SavedWeights(self._beginning.spec, last.state, last.result)
                    self._build(
                        self._beginning._replace(weights=weights, task_state=last.task_state)
                    )
                return work()
            except RankDied as death:
                self._restart(death)
                has_restarted = True

    def _restart(self, death: RankDied) -> None:
        self._processes.close()
        self._attend()
        full = len(self._deaths) == _RESTARTS
        if place_under_torchrun() or (full and self._updates - self._deaths[0] < _WITHIN_UPDATES):
            self._has_failed = True
            raise OnstageError(f"{death}. The last update is kept. Run the same command to resume")
        self._deaths.append(self._updates)
        log.warning("%s. Training goes on from the last update.", str(death).capitalize())
        self._start()

    def close(self) -> None:
        algo = self._plan.algo
        # A user's code may have files to close, and under torchrun the others must be told.
        has_more_to_do = algo.has_own_encoder or names_code(algo.name) or place_under_torchrun()
        grace = _GRACE_SECONDS if has_more_to_do and self._is_set_up else 0.0
        self._processes.close(finished=not self._has_failed, grace=grace)
