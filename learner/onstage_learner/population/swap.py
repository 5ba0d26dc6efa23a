"""Giving a running learner new hyperparameters, and perhaps another member's weights."""

import time

from onstage_learner.checkpoint.checkpoints import usable_tables
from onstage_learner.population.member import Swap
from onstage_learner.ranks.remote_trainer import AnyTrainer
from onstage_learner.replay_feed import ReplayFeed
from onstage_learner.run_state import RunState
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.snippets import DEMOS
from onstage_replay.store import Store


def apply_swap(
    swap: Swap, state: RunState, trainer: AnyTrainer, feed: ReplayFeed, store: Store
) -> None:
    """Works in place: actors stay attached, and policy versions keep rising."""
    member, leader = state.member, swap.leader
    assert member is not None
    began = time.monotonic()
    with state.lock:
        next_version = state.weights.version + 1
        env_before = member.guidance().env_json
        member.accept(swap)
        if leader:
            state.device_limits.inherit(DeviceLimits.of_controller(leader.policy.controller))
        env_changed = member.guidance().env_json != env_before
        source = leader or trainer.snapshot()
        trainer.rebuild(member.tuning.algo, source.state, {} if env_changed else source.task_state)
        state.registry.episodes.start_afresh(next_version)

        if leader or env_changed:  # The data so far came from another policy, or another env.
            ranked = usable_tables(leader.tables, feed.dtype) if leader else {}
            store.start_afresh(next_version, ranked, spared=DEMOS)
            state.selector.reset(leader.selected_policy if leader else None)
            feed.start_afresh(next_version)
        state.commit(trainer.snapshot(), state.progress)
    member.longest_pause = max(member.longest_pause, time.monotonic() - began)
