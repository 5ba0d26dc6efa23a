"""The learner's loop: publish the policy, update it, and repeat until the run is over."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, Self

from onstage_learner.checkpoint.checkpoints import Progress
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.checkpoint.saver import Saver
from onstage_learner.evaluation.evaluations import Evaluations, Scorer
from onstage_learner.evaluation.goal import Goal
from onstage_learner.housekeeping import Housekeeping
from onstage_learner.monitoring.events import Listener
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_learner.monitoring.wait_log import WaitLog
from onstage_learner.plan import Plan
from onstage_learner.population.swap import apply_swap
from onstage_learner.ranks.remote_trainer import AnyTrainer, RemoteTrainer
from onstage_learner.replay_feed import ReplayFeed
from onstage_learner.run_state import open_run
from onstage_learner.server.actor_registry import ActorRecord
from onstage_learner.server.publisher import Publisher
from onstage_learner.server.server import Server
from onstage_learner.startup import (
    find_beginning,
    make_feed,
    policy_to_begin_with,
    refill_tables,
)
from onstage_learner.training.building import build_trainer, torch_device
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.processes import keep_memory_flat
from onstage_protos.v1.learner_pb2 import Guidance

log = logging.getLogger("onstage.learner")

_POLL_SECONDS = 0.002
_LAST_REPORTS_SECONDS = 1.0


class Learner:
    """Serves from `__enter__`, which is quick and needs no torch, so that actors can be started.

    Args:
        stop: ends `run` when set.
    """

    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        stop: threading.Event,
        listener: Listener | None = None,
    ) -> None:
        self.plan = plan
        self.folder = folder
        self.trainer: AnyTrainer | None = None
        self.feed: ReplayFeed | None = None
        self._stop = stop
        self._listener = listener or Listener()
        self._housekeeping = Housekeeping(stop, plan.deadline())
        self._evaluations: Evaluations | None = None
        self._remote: RemoteTrainer | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as stack:
            if ranks := self.plan.ranks:
                attend = self._housekeeping.raise_if_over
                self._remote = RemoteTrainer(self.plan.for_training(), ranks, attend)
                stack.callback(self._remote.close)
            keep_memory_flat()
            self.state = open_run(self.plan, self.folder, self._listener, stack)
            self.server = Server(self.plan, self.state, self._stop, stack)
            self._cleanup = stack.pop_all()
        self.registry, self.weights = self.state.registry, self.state.weights
        self.service, self.intake = self.server.service, self.server.intake
        self.address, self.web_address = self.server.address, self.server.web_address
        self.identity = self.server.identity
        self.status = self.server.report.status
        self.saver = Saver(self.plan, self.state, self.service, self.intake)
        self.goal = Goal(self.plan.run, self.state, self.end)
        self._publisher = Publisher(self.weights, self.state.selector)
        return self

    def __exit__(self, *failure: Any) -> None:
        self._cleanup.__exit__(*failure)

    def end(self, evaluate: bool = False) -> None:
        """Has `run` save and return. Any thread may call it.

        Args:
            evaluate: whether the last weights are still evaluated, as at the run's limit.
        """
        if evaluate:
            self._housekeeping.expire()
        else:
            self._housekeeping.end()

    def run(self, watch: Callable[[], None] = lambda: None, scorer: Scorer | None = None) -> None:
        """Trains until the run's limit, its goal or `stop`, and saves however it ends.

        Args:
            watch: called many times a second, from another thread. It may raise, to end the run.
            scorer: plays the evaluations of `run.eval_steps`.
        """
        state = self.state
        if scorer:
            self._evaluations = Evaluations(self.plan, state, scorer, self.goal)
        with self.server.report.writing_to(MetricsLog(self.folder, state.start)) as write_metrics:
            if self.goal.is_reached:
                log.info(
                    "The run has reached its target return. A higher run.stop_at_return lets it "
                    "train further."
                )
                return
            try:
                with contextlib.ExitStack() as stack:
                    if self._evaluations:
                        stack.enter_context(self._evaluations.running(write_metrics))
                    with self._housekeeping.running(watch, self._maintain):
                        self._start_and_train()
                    state.clock.switch(None)
                    self._await_last_episodes()
                    self._evaluate_last_weights()
            except InputError as error:
                if reason := self.service.why_it_cannot_resume:
                    raise InputError(reason) from error
                raise
            finally:
                saved = self._save_result()
        if not saved:
            raise OnstageError(
                f"the last checkpoint could not be saved in {self.folder.path}. Check the free "
                "disk space and the folder's permissions"
            )

    def _save_result(self) -> bool:
        """Saves the last checkpoint, with the episodes and evaluation of the last metrics."""
        state = self.state
        state.clock.switch(None)
        state.registry.episodes.close()
        if not state.has_trained:
            return self.saver.save()
        evaluation = {}
        if self.goal.earned_by:
            self.saver.go_back_to(self.goal.earned_by)
            evaluation = self.goal.earned_by.evaluation
        elif self._evaluations:
            evaluation = self._evaluations.conclude(self.saver.checkpoint())
        saved = self.saver.save_last(evaluation)
        if state.member:
            state.member.finish(self.saver.checkpoint(), self.goal.score)
        return saved

    def _train(self, trainer: AnyTrainer, feed: ReplayFeed) -> None:
        state, member = self.state, self.state.member
        while not self.plan.is_finished_at(state.progress.env_steps):
            self._housekeeping.raise_if_over()
            self._publish(trainer, feed)
            if self.plan.run.lockstep and self.plan.orders.variable_snippet_count:
                # The feed can't count this turn's snippets, so the actor says when it has sent all.
                state.clock.switch("waiting")
                self._wait_until(self._turn_is_finished, "the actor to finish its turn")

            succeeded = trainer.update(feed, state.progress.env_steps)
            self.goal.check_training(self.saver.checkpoint)
            state.commit(trainer.snapshot(), self._progress_after_update(feed, succeeded))
            if self._evaluations:
                self._evaluations.offer(self.saver.checkpoint)
                if not self._evaluations.lets_training_go_on():
                    state.clock.switch("waiting")
                    self._wait_until(self._evaluations.lets_training_go_on, "an evaluation")

            if member and (swap := member.poll(state.progress.env_steps, self.saver.checkpoint)):
                apply_swap(swap, state, trainer, feed, self.intake.store)

    def _await_last_episodes(self) -> None:
        """Episodes come in heartbeats, which may be behind the snippets that were trained on."""
        ended, version = time.monotonic(), self.weights.version
        turn_is_over = self.plan.run.lockstep and self.plan.is_finished_at(
            self.state.progress.env_steps
        )

        def has_told_all(actor: ActorRecord) -> bool:
            return actor.finished_version >= version if turn_is_over else actor.heard_at > ended

        while self.intake.steps() and time.monotonic() < ended + _LAST_REPORTS_SECONDS:
            if all(map(has_told_all, self.registry.reporting())):
                break
            time.sleep(_POLL_SECONDS)
        self.registry.episodes.close()

    def _evaluate_last_weights(self) -> None:
        """At the run's limit. It saves first, since evaluating may take long."""
        evaluations, is_cut_short = self._evaluations, self._housekeeping.is_cut_short
        if evaluations is None or is_cut_short():
            return
        evaluations.offer(self.saver.checkpoint, is_last=True)
        with self.state.lock:
            self.saver.save()
        wait_log = WaitLog()
        while not (evaluations.is_idle() or is_cut_short()):
            wait_log.report(lambda: "the last evaluation, which Ctrl-C skips")
            time.sleep(_POLL_SECONDS)

    def _maintain(self) -> None:
        """Runs on the housekeeping thread, so it goes on during a long wait or a long update."""
        with self.state.lock:
            if self.intake.shards:
                self.intake.shards.check()
            if self.intake.store.revive():
                # Actors in lockstep would otherwise never replace the snippets that were lost.
                self._publisher.republish()
            self.intake.check_memory()
            self.saver.save_if_due()

    def _publish(self, trainer: AnyTrainer, feed: ReplayFeed) -> None:
        self.state.clock.switch("transport")
        guidance = trainer.guidance(feed)
        guidance.max_lag = feed.max_lag
        if self.state.member:
            guidance.MergeFrom(self.state.member.guidance())
        self._publisher.publish(trainer.policy, guidance)

    def _progress_after_update(self, feed: ReplayFeed, succeeded: bool) -> Progress:
        """Call it before the next publish, while no actor in lockstep can be adding steps."""
        state = self.state
        if self.plan.orders.on_policy:
            steps_used = feed.sampled_steps
        else:
            steps_used = self.intake.steps() - feed.stale_steps
        return Progress(
            env_steps=max(state.progress.env_steps, state.steps_at_start + steps_used),
            updates=state.progress.updates + int(succeeded),
            version=state.weights.version,
        )

    def _turn_is_finished(self) -> bool:
        return self.service.finished_version >= self.weights.version

    def _wait_until(self, condition: Callable[[], object], what: str) -> None:
        wait_log = WaitLog()
        while not condition():
            self._housekeeping.raise_if_over()
            wait_log.report(lambda: what)
            time.sleep(_POLL_SECONDS)

    def _start_and_train(self) -> None:
        plan, state = self.plan, self.state
        if saved := policy_to_begin_with(plan, state):
            self._publisher.publish(saved, Guidance())
        with contextlib.ExitStack() as stack:
            if remote := self._remote:
                where = remote.set_up() + (f", in {plan.ranks} ranks" if plan.ranks > 1 else "")
            else:
                device = stack.enter_context(torch_device(plan.for_training()))
                where = str(device)
            self._wait_until(lambda: self.service.spec, f"an actor to join at {self.address}")
            feed = make_feed(plan, state, self.server, self._housekeeping.raise_if_over)
            beginning = find_beginning(state, self.service)
            trainer: AnyTrainer
            if remote:
                remote.build(beginning, feed)
                trainer = remote
            else:
                trainer = build_trainer(plan.for_training(), beginning, device)
            del beginning  # It holds the checkpoint's weights.
            with state.lock:
                refill_tables(plan, state, self.service, self.intake)
                state.commit(trainer.snapshot(), state.progress)
                self.saver.restart_timer()
            self.trainer, self.feed = trainer, feed
            self.server.report.follow(trainer, feed)
            log.info("Learning on %s.", where)
            if plan.is_finished_at(state.progress.env_steps):
                log.info(
                    "The run has all its steps already. Give a larger --steps to train further."
                )
            self._train(trainer, feed)
