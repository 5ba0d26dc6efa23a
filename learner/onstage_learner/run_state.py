"""Opening a run folder, and the state that the loop, the server and the saver then share."""

import contextlib
import secrets
import threading
from typing import Any

from onstage_learner.checkpoint.checkpoints import Checkpoints, Progress
from onstage_learner.checkpoint.origin import find_origin
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.curriculum.registry import make_curriculum
from onstage_learner.monitoring.events import Event, Listener
from onstage_learner.plan import Plan
from onstage_learner.population.member import Member
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_learner.server.run_limits import RunLimits
from onstage_learner.server.weights import WeightsBoard
from onstage_learner.training.handover import TrainerSnapshot
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import LEARNER_PHASES, Stopwatch

PER_START = 10**9
"""Policy versions and actor numbers begin at this times the number of starts.

So both rise across a restart, even one that goes back to an older checkpoint.
"""


class RunState:
    """A run as its newest checkpoint left it, or a new run. Making it writes nothing.

    Attributes:
        start: how many times the run has been started, this time included.
        committed: the counters and the trainer's snapshot after the last update. The pair is
            replaced as a whole, so another thread never saves one update's weights with another's
            counters. The snapshot is None until there is a trainer.
        evaluation: the status's entry `eval`, which is replaced as a whole too.
        lock: held by housekeeping, and by whatever replaces the tables' contents. So no checkpoint
            is saved, and Reverb is not restarted, halfway through such a change.
        clock: times the training loop.
        saving_clock: times checkpoints, which are saved beside that loop.
    """

    def __init__(self, plan: Plan, folder: RunFolder, listener: Listener) -> None:
        self.folder = folder
        self._listener = listener
        self.record = folder.read_record()
        self.run_id = str(self.record.get("id") or secrets.token_hex(8))
        self.checkpoints = Checkpoints(
            folder, plan.run.keep_checkpoints, bool(plan.run.eval_steps), listener.needs
        )
        self.origin = find_origin(plan, self.checkpoints, folder.path)
        self.checkpoints.former_tasks = self.origin.former_tasks
        self.device_limits = RunLimits(folder.device_limits)

        resumed = self.origin.resumed
        progress = resumed.progress if resumed else Progress()
        self.committed: tuple[Progress, TrainerSnapshot | None] = (progress, None)
        self.steps_at_start = progress.env_steps
        self.start = max(self.record["starts"], progress.version // PER_START) + 1

        self.weights = WeightsBoard(self.start * PER_START)
        self.registry = ActorRegistry(self.start * PER_START, bool(plan.orders.objective))
        if resumed:
            self.registry.episodes.restore(resumed.episodes)
        self.selector = plan.algo.policy_selector()
        self.selector.reset(self.origin.selected_policy)
        seed = [plan.run.seed, self.start, 1]
        self.curriculum = make_curriculum(
            plan.curriculum, seed, resumed.levels if resumed else None
        )
        self.member: Member | None = None
        self.evaluation: dict[str, float | None] = {}

        self.lock = threading.Lock()
        self.clock = Stopwatch(LEARNER_PHASES)
        self.saving_clock = Stopwatch(("checkpoint",))

    @property
    def progress(self) -> Progress:
        return self.committed[0]

    @property
    def has_trained(self) -> bool:
        """Whether there are trained weights to save."""
        progress, snapshot = self.committed
        return snapshot is not None and progress.updates > 0

    def commit(self, snapshot: TrainerSnapshot, progress: Progress) -> None:
        self.committed = (progress, snapshot)

    def send(self, kind: type[Event], **fields: Any) -> None:
        """Tells the run's callbacks of an event, without waiting for them."""
        member = self.member.index if self.member else None
        self._listener.send(kind(run_dir=self.folder.path, member=member, **fields))

    def seconds(self) -> dict[str, float]:
        """The learner's wall time by phase."""
        return self.clock.seconds() | self.saving_clock.seconds()


def open_run(
    plan: Plan, folder: RunFolder, listener: Listener, stack: contextlib.ExitStack
) -> RunState:
    """Locks the folder until `stack` closes, and reads it."""

    def disown_if_refused(_kind: object, error: object, _traceback: object) -> None:
        if isinstance(error, InputError):
            folder.disown()

    stack.callback(folder.release)
    folder.claim()
    stack.push(disown_if_refused)
    return RunState(plan, folder, listener)
