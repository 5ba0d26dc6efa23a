"""When training episodes are enough for `run.stop_at_return`."""

from pathlib import Path

import pytest

from harness import SPEC, HandActor, constant_policy, serving
from onstage_learner.checkpoint.checkpoints import Checkpoint, Progress
from onstage_protos.v1.learner_pb2 import Episode, HeartbeatRequest


@pytest.mark.parametrize(("envs", "needed"), [(1, 100), (300, 300)])
def test_the_first_episodes_to_end_do_not_stop_the_run(envs, needed):
    with serving(Path("run"), "run.stop_at_return=5") as learner:
        actor = HandActor(learner).join(envs=envs)

        def checkpoint():
            episodes, policy = learner.registry.episodes.state(), constant_policy(SPEC, [0])
            return Checkpoint(SPEC, {}, Progress(), {}, policy, episodes, 5.0)

        for count in (needed - 1, needed):
            episodes = [Episode(episode_return=5, length=1)] * min(count, 100)
            beat = HeartbeatRequest(ticket=actor.ticket, episode_count=count, episodes=episodes)
            actor.learner.Heartbeat(beat)
            learner.goal.check_training(checkpoint)
            assert learner.goal.is_reached == (count == needed)
