"""The learner: it opens a run folder, serves actors, and updates until the run is over."""

import contextlib
import gc
import logging
import secrets
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from onstage_learner.checkpoint.checkpoints import Checkpoints, Progress
from onstage_learner.checkpoint.origin import Origin, find_origin
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.checkpoint.saver import Saver
from onstage_learner.curriculum.curriculum import Curriculum
from onstage_learner.feed import Feed, Patience
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_learner.monitoring.report import Report
from onstage_learner.monitoring.web import WebServer
from onstage_learner.plan import Plan
from onstage_learner.population.member import Member, Swap
from onstage_learner.population.remote import PopulationService
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_learner.server.intake import Intake
from onstage_learner.server.run_limits import RunLimits
from onstage_learner.server.service import LearnerService
from onstage_learner.server.trials import TrialRecord
from onstage_learner.server.weights import WeightsBoard
from onstage_protos.data.attempts import DEMOS
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.snippets import conform, to_columns
from onstage_protos.rpc.ports import bind, bind_grpc
from onstage_protos.rpc.servers import make_server
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.processes import keep_memory_flat
from onstage_protos.runtime.stopwatch import LEARNER_PHASES, Stopwatch
from onstage_protos.v1 import learner_pb2_grpc, population_pb2_grpc, replay_pb2_grpc

if TYPE_CHECKING:
    import torch

    from onstage_learner.trainer import Trainer

log = logging.getLogger("onstage.learner")

PER_START = 10**9
"""Policy versions and actor numbers begin at this times the number of starts.

So both rise across a restart, even one that goes back to an older checkpoint.
"""

_ATTEND_SECONDS = 0.05


class _RunOver(Exception):
    pass


class Learner:
    """Serves from `__enter__`, which is quick and needs no torch, so that actors can be started.

    Args:
        stop: ends `run` when set.
    """

    def __init__(self, plan: Plan, folder: RunFolder, stop: threading.Event) -> None:
        self.plan = plan
        self.folder = folder
        self.trainer: Trainer | None = None
        self.member: Member | None = None
        self._stop = stop
        self.clock = Stopwatch(LEARNER_PHASES)
        self._checkpoints = Checkpoints(folder, plan.run.keep_checkpoints)
        self.feed: Feed | None = None
        self._report = Report(self)
        self.status = self._report.status
        self._attend_at = 0.0
        self._watch: Callable[[], None] = lambda: None

    def __enter__(self) -> Self:
        keep_memory_flat()
        with contextlib.ExitStack() as stack:
            stack.callback(self.folder.release)
            self.folder.claim()
            stack.push(self._disown_if_refused)
            record = self.folder.read_record()
            self.run_id = str(record.get("id") or secrets.token_hex(8))
            self._take_up(record["starts"])
            self._serve(stack, record)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    def _disown_if_refused(self, _kind: object, error: object, _traceback: object) -> None:
        if isinstance(error, InputError):
            self.folder.disown()

    def _take_up(self, starts: int) -> None:
        self._origin = find_origin(self.plan, self._checkpoints, self.folder.path)
        resumed = self._origin.resumed
        self._checkpoints.former_tasks = self._origin.former_tasks
        self.saver = Saver(self, self._checkpoints, self._origin)
        self.device_limits = RunLimits(self.folder.device_limits)
        self.progress = resumed.progress if resumed else Progress()
        self._steps_before = self.progress.env_steps
        self._start = max(starts, self.progress.version // PER_START) + 1
        self.weights = WeightsBoard(self._start * PER_START)
        self.registry = ActorRegistry(self._start * PER_START, bool(self.plan.orders.objective))
        self.trials = TrialRecord(self._origin.cleared)
        seed, levels = [self.plan.run.seed, self._start, 1], resumed.levels if resumed else None
        self.curriculum = Curriculum(self.plan.curriculum, seed, levels)
        if resumed:
            self.registry.episodes.restore(resumed.episodes)

    def _serve(self, stack: contextlib.ExitStack, record: dict[str, Any]) -> None:
        plan, folder, resumed = self.plan, self.folder, self._origin.resumed
        web = stack.enter_context(
            bind(
                partial(WebServer, status=self.status, history=folder.metrics),
                plan.metrics,
                record.get("metrics"),
            )
        )
        self.identity = plan.identity.to_listen_on(plan.listen, folder.secrets)
        services = ["Learner", "Replay", *["Population"] * bool(plan.hyperparameters)]
        server = make_server(self.identity, [f"onstage.v1.{name}" for name in services])
        listen = partial(bind_grpc, server, self.identity.certificate)
        self.address = bind(listen, plan.listen, record.get("listen"))
        self.web_address = web.address
        # A gRPC server frees its port only if it has been started.
        stack.callback(lambda: server.stop(0).wait(2))
        try:
            folder.lay_out()
            spec = resumed.spec if resumed else None
            if plan.hyperparameters:
                saved = resumed.member if resumed else {}
                self.member = Member(
                    plan,
                    folder.path,
                    self.registry,
                    self.progress.env_steps,
                    saved,
                    self._start == 1,
                )
                stack.callback(self.member.close)
                entries = PopulationService(self.member.entries, self.member.index)
                population_pb2_grpc.add_PopulationServicer_to_server(entries, server)
            self.service = LearnerService(
                plan,
                self.registry,
                self.weights,
                self.trials,
                self.curriculum,
                spec,
                self.status,
                self.run_id,
                self.device_limits,
            )
            self.service.controller_is_current = not resumed or resumed.controller_is_current
            self.intake = Intake(
                plan, self.service, self.registry, folder.logs / "reverb.log", self._stop, stack
            )
            stack.callback(self.weights.close)
            learner_pb2_grpc.add_LearnerServicer_to_server(self.service, server)
            replay_pb2_grpc.add_ReplayServicer_to_server(self.intake.gateway, server)
            folder.write_record(
                id=self.run_id,
                preset=plan.preset or record.get("preset"),
                starts=self._start,
                listen=str(self.address),
                metrics=str(web.address),
            )
            if config_text := plan.interim_config_text if resumed else plan.config_text:
                write_atomically(folder.config, config_text.encode())
            self._record_device_limits()
            self._checkpoints.set_damaged_aside()
            if resumed:
                self._checkpoints.mend_policy(resumed)
            elif weights := self._origin.weights:  # For a resume before the first checkpoint.
                write_atomically(folder.starting_checkpoint, weights.to_bytes())
        except OSError as error:
            raise OnstageError(f"can't write to {folder.path}: {error.strerror}") from None
        finally:
            server.start()
        web.start()
        stack.callback(web.shutdown)

    def _record_device_limits(self) -> None:
        self.device_limits.configure(self.plan.device_limits)
        if not self._origin.resumed:
            self.device_limits.inherit(self.plan.start_from_limits)
        if weights := self._origin.weights:
            self.device_limits.inherit(DeviceLimits.of_controller(weights.policy.controller))

    def run(self, watch: Callable[[], None] = lambda: None) -> None:
        """Trains until the run's limit or `stop`, and saves however it ends.

        Args:
            watch: called many times a second. It may raise, to end the run.
        """
        self._watch = watch
        with self._report.writing_to(MetricsLog(self.folder, self._start)):
            try:
                with contextlib.suppress(_RunOver):
                    self._learn()
            finally:
                saved = self.saver.save()
                if self.member and self.trainer and self.progress.updates:
                    self.member.finish(self.saver.checkpoint())
                self.clock.switch(None)
        if not saved:
            raise OnstageError(f"the last checkpoint could not be saved in {self.folder.path}")

    def _learn(self) -> None:
        collecting = gc.isenabled()
        gc.disable()  # Otherwise a quarter of torch's import goes to looking for garbage.
        try:
            from onstage_learner.models.torch_device import choose_device
            from onstage_learner.models.torch_state import torch_set_up
        finally:
            if collecting:
                gc.enable()

        device = choose_device(self.plan.run.device)
        with torch_set_up(self.plan.threads):
            self._learn_on(device)

    def _learn_on(self, device: "torch.device") -> None:
        from onstage_learner.trainer import Trainer

        plan = self.plan
        patience = Patience()
        while (spec := self.service.spec) is None:
            self._attend()
            patience.wait_for(lambda: f"an actor to join at {self.address}")
            time.sleep(0.01)

        trainer = Trainer(plan, spec, device, self._start)
        if self._origin.weights:
            trainer.load(self._origin.weights)
        if self.member:
            trainer.become(self.member.algo)
        if self._origin.task_state:
            trainer.algorithm.restore_task_state(self._origin.task_state)
        self.trainer = trainer
        self.saver.put_off()
        self._fill_tables()
        self._origin = Origin()  # It may be large.
        self.feed = feed = Feed(
            self.intake.store,
            self.intake.shards,
            self.service.dtype,
            self.clock,
            self._attend,
            lambda: self.weights.version,
            self.registry,
            self.curriculum if plan.orders.HasField("visits") else None,
        )
        feed.largest_batch = self.service.memory.largest_batch(spec, feed.dtype.itemsize)
        log.info("Learning on %s.", device)
        if plan.run.steps and self.progress.env_steps >= plan.run.steps:
            log.info("The run has all its steps already. A larger --steps takes it further.")

        while not plan.run.steps or self.progress.env_steps < plan.run.steps:
            self.clock.switch("transport")
            self._publish(trainer, feed)
            if plan.run.lockstep and plan.orders.HasField("attempts"):
                self._await_turn()
            counted = trainer.update(feed, self.progress.env_steps)
            # Read before the next publish, when in lockstep no actor can be adding to it.
            self.progress = Progress(
                max(self.progress.env_steps, self._steps_before + self._steps_used(feed)),
                self.progress.updates + counted,
                self.weights.version,
            )
            if self.member and (
                swap := self.member.tend(self.progress.env_steps, self.saver.checkpoint)
            ):
                self._swap(self.member, swap, trainer, feed)

    def _steps_used(self, feed: Feed) -> int:
        """Since this start: what was taken from queues, or else what was stored in time."""
        if self.plan.orders.on_policy:
            return feed.sampled_steps
        return self.intake.steps() - feed.stale_steps

    def _swap(self, member: Member, swap: Swap, trainer: "Trainer", feed: Feed) -> None:
        """In place: actors stay attached, and versions keep rising."""
        began, oldest, leader = time.monotonic(), self.weights.version + 1, swap.leader
        env_before = member.guidance().env_json
        member.became(swap)
        if leader:
            self.device_limits.inherit(DeviceLimits.of_controller(leader.policy.controller))
        trainer.become(member.algo, leader.state if leader else None)
        self.registry.episodes.start_afresh(oldest)
        if leader or member.guidance().env_json != env_before:
            ranked = {
                t: s for t, s in (leader.tables if leader else {}).items() if s.dtype == feed.dtype
            }
            self.intake.store.start_afresh(oldest, ranked, spared=DEMOS)
            self.trials.start_afresh(leader.policy if leader and leader.cleared else None)
            feed.start_afresh(oldest)
        member.pause = max(member.pause, time.monotonic() - began)

    def _await_turn(self) -> None:
        """How many windows a turn makes is not known beforehand, so the actor says when it ends."""
        self.clock.switch("waiting")
        patience = Patience()
        while self.service.finished_version < self.weights.version:
            self._attend()
            patience.wait_for(lambda: "the actor to finish its turn")
            time.sleep(0.002)

    def _fill_tables(self) -> None:
        for table, snippets in self._origin.ranked.items():
            if (own := conform(to_columns(snippets), self.service.dtype)) is not None:
                self.intake.store.insert(table, own)
            else:
                log.info("Snippets have another length now, so '%s' starts empty.", table)
        if self.plan.demos is not None:
            if (demos := conform(to_columns(self.plan.demos), self.service.dtype)) is None:
                raise InputError(f"algo.demos were not recorded with the run's {self.service.spec}")
            self.intake.store.preload(DEMOS, demos)
        assert self.service.spec
        tasks = self.plan.task(), self._origin.former_tasks
        if steps := self.intake.restore(
            self.folder.replay, self.service.spec, self.service.dtype, *tasks
        ):
            log.info("Restored %s steps of replay.", f"{steps:,}")

    def _publish(self, trainer: "Trainer", feed: Feed) -> None:
        if self.plan.orders.attempts.trials:
            self.trials.remember(self.weights.version + 1, trainer.policy)
        guidance = trainer.algorithm.guidance(feed)
        guidance.max_lag = feed.max_lag
        if self.member:
            guidance.MergeFrom(self.member.guidance())
        self.weights.publish(trainer.policy, guidance)

    def _attend(self) -> None:
        now = time.monotonic()
        if now < self._attend_at:
            return
        self._attend_at = now + _ATTEND_SECONDS
        seconds = self.plan.run.seconds
        if self._stop.is_set() or (seconds and now - self.plan.started_at >= seconds):
            raise _RunOver
        self._watch()
        if self.intake.shards:
            self.intake.shards.check()
        if self.intake.store.revive() and self.trainer and self.feed:
            # Actors in lockstep would otherwise never make up for what was lost.
            self._publish(self.trainer, self.feed)
        self.saver.save_if_due()
