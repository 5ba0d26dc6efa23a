"""What the copies in a vector env hide: scores, normalizers, shapes, and worker processes."""

import os
import signal
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from stable_baselines3.common.atari_wrappers import EpisodicLifeEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from harness import constant_policy
from onstage_actors.evaluation.play import play
from onstage_envs.adapters.batches import build_batch
from onstage_envs.adapters.factories import FactorySettings
from onstage_protos.data.specs import RAW_OBSERVATIONS
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.signals import handling

HERE = {
    "next_step": SyncVectorEnv,
    "same_step": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP),
    "disabled": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.DISABLED),
    "dummy": lambda makers: VecMonitor(DummyVecEnv(makers)),
}
IN_WORKERS = {
    "async": AsyncVectorEnv,
    "subproc": lambda makers: VecMonitor(SubprocVecEnv(makers, "fork")),
}
KINDS = HERE | IN_WORKERS

pytestmark = pytest.mark.filterwarnings("ignore:The environment is already wrapped")


def build(factory):
    return build_batch(FactorySettings(id="mine"), factory, 2, False)


def vector(kind, make):
    return build(lambda: KINDS[kind]([make, make]))


def returns(env, episodes=4):
    policy = constant_policy(env.spec, [1.0] + [0.0] * (env.spec.action.choices[0] - 1))
    policy.controller.update(env.spec.controller)
    try:
        return [episode.episode_return for episode in play(env, policy, episodes, 0)]
    finally:
        env.close()


class Game(gymnasium.Env):
    """Pays 10 for each of its 9 steps, and loses a life at every third."""

    observation_space, action_space = Box(0, 2e9, (1,), np.float64), Discrete(2)

    @property
    def ale(self):
        return self

    def lives(self):
        return 3 - self.age // 3

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.array([1e9 + 1]), {}

    def step(self, action):
        self.age += 1
        return np.array([1e9 + 1 + self.age]), 10.0, self.age == 9, False, {}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("recorder", [Monitor, wrappers.RecordEpisodeStatistics])
def test_whole_games_raw_scores_are_reported(kind, recorder):
    env = vector(kind, lambda: wrappers.ClipReward(EpisodicLifeEnv(recorder(Game())), -1, 1))
    assert returns(env) == [90] * 4


@pytest.mark.parametrize("kind", HERE)
def test_an_episode_that_a_wrapper_ends_for_good_is_scored_in_the_tasks_units(kind):
    class Stops(gymnasium.Wrapper):
        def step(self, action):
            obs, reward, _, truncated, info = self.env.step(action)
            return obs, reward / 100, self.unwrapped.age == 2, truncated, info

    assert returns(vector(kind, lambda: Stops(Monitor(Game())))) == [20] * 4


def test_a_pools_atari_games_are_scored_whole_and_unclipped():
    import envpool

    def scores(**settings):
        sizes = {"num_envs": 1, "img_height": 8, "img_width": 8, "max_episode_steps": 400}
        env = build(lambda: envpool.make_gymnasium("SpaceInvaders-v5", **sizes, **settings))
        lives_lost, paid = 0, 0
        env.reset(0)
        while True:
            step = env.step(np.ones(1, int))
            paid += step.reward[0]
            if step.terminated[0] or step.truncated[0]:
                if not step.metrics["goes_on"][0]:
                    env.close()
                    return step.metrics["task_return"][0], paid, lives_lost
                lives_lost += 1

    raw, paid, lives_lost = scores()
    assert raw == paid > 0 == lives_lost
    clipped_score, clipped_pay, _ = scores(reward_clip=True)
    assert clipped_score == raw > clipped_pay
    whole, paid, lives_lost = scores(episodic_life=True)
    assert whole == paid and lives_lost > 0


@pytest.mark.parametrize("kind", HERE)
def test_normalizers_in_the_copies_are_bypassed_and_returns_keep_their_units(kind):
    env = vector(kind, lambda: wrappers.NormalizeReward(wrappers.NormalizeObservation(Game())))
    assert env.spec.controller == {RAW_OBSERVATIONS: True}
    assert env.reset(0)["policy"].tolist() == [[1e9 + 1]] * 2
    assert returns(env) == [90] * 4


@pytest.mark.parametrize("kind", IN_WORKERS)
def test_normalizers_in_worker_processes_are_refused_unless_they_do_no_harm(kind):
    for wrapper in (wrappers.NormalizeObservation, wrappers.NormalizeReward):
        with pytest.raises(InputError, match=f"have {wrapper.__name__}"):
            vector(kind, lambda wrapper=wrapper: wrapper(Game()))

    def frozen():
        env = wrappers.NormalizeObservation(Game())
        env.update_running_mean = False
        return env

    for make in (frozen, lambda: wrappers.NormalizeReward(Monitor(Game()))):
        assert returns(vector(kind, make)) == [90] * 4


class Frames(Game):
    observation_space = Box(0, 255, (6, 8, 3), np.uint8)

    def __init__(self, shape):
        self.frame = np.arange(144, dtype=np.uint8).reshape(shape)

    def reset(self, *, seed=None, options=None):
        return self.frame, {}


class Reshaping(gymnasium.vector.VectorWrapper):
    def __init__(self, shape):
        super().__init__(SyncVectorEnv([partial(Frames, (6, 8, 3))] * 2))
        self.shape = shape

    def reset(self, **given):
        batch, info = self.env.reset(**given)
        return batch.reshape(2, *self.shape), info


@pytest.mark.parametrize("kind", [Frames, Reshaping])
@pytest.mark.parametrize("shape", [(144,), (1, 6, 8, 3), (6, 1, 8, 3, 1), (48, 3)])
def test_a_shape_that_keeps_the_numbers_in_order_is_taken(kind, shape):
    obs = build(partial(kind, shape)).reset(0)["policy"]
    assert (obs == np.arange(144).reshape(6, 8, 3)).all()


@pytest.mark.parametrize(
    "kind", [Frames, Reshaping, lambda shape: SyncVectorEnv([partial(Frames, shape)])]
)
def test_axes_in_another_order_are_refused(kind):
    with pytest.raises(InputError, match=r"3, 6, 8\] for .* \[6, 8, 3\]"):
        build(partial(kind, (3, 6, 8))).reset(0)


class Troubles(Game):
    """In its step it has its parent told to end, or it dies."""

    def __init__(self, dies):
        self.dies, self.parent = dies, os.getppid()

    def step(self, action):
        if self.dies:
            os._exit(1)
        os.kill(self.parent, signal.SIGTERM)
        return super().step(action)

    def close(self):
        Path(f"closed-{os.getpid()}").touch()


@pytest.mark.parametrize("kind", IN_WORKERS)
def test_workers_close_their_copies_after_a_signal_in_the_middle_of_a_step(kind):
    def leave(_):
        raise SystemExit

    env = build(lambda: KINDS[kind]([Game, partial(Troubles, dies=False)]))
    env.reset(0)
    with handling([signal.SIGTERM], leave), pytest.raises(SystemExit):
        env.step(np.zeros(2, int))
    env.close()
    assert len(list(Path().glob("closed-*"))) == 1


@pytest.mark.parametrize("kind", IN_WORKERS)
def test_closing_does_not_wait_for_a_worker_that_has_died(kind):
    made = KINDS[kind]([partial(Troubles, dies=True), Game])
    env = build(lambda: made)
    env.reset(0)
    with pytest.raises((EOFError, ConnectionError)):
        env.step(np.zeros(2, int))
    env.close()
    for process in made.unwrapped.processes:
        process.join(30)
        assert not process.is_alive()
