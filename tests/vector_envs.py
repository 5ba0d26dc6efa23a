"""Vector envs of every kind, around one env whose right steps are known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv


class Countdown(gymnasium.Env):
    """Observes its age, and pays for the action that is its age's parity.

    An episode lasts `length` steps. An odd length terminates, and an even one is truncated.
    """

    observation_space = Dict(age=Box(0, 99, (1,)), length=Discrete(10))
    action_space = Discrete(2)

    def __init__(self, length, nan_at=None):
        self.length, self.nan_at = length, nan_at

    def observe(self):
        age = np.nan if self.age == self.nan_at else self.age
        return {"age": np.float32([age]), "length": self.length}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.observe(), {"is_success": False}

    def step(self, action):
        reward = float(action == self.age % 2)
        self.age += 1
        ended, odd = self.age == self.length, self.length % 2 == 1
        return self.observe(), reward, ended and odd, ended and not odd, {"is_success": odd}


def makers(lengths, nan_at=None):
    return [lambda length=length: Countdown(length, nan_at) for length in lengths]


def next_step(lengths=(1, 2, 5), nan_at=None):
    return SyncVectorEnv(makers(lengths, nan_at), copy=False)


def same_step(lengths=(1, 2, 5), nan_at=None):
    return SyncVectorEnv(makers(lengths, nan_at), False, autoreset_mode=AutoresetMode.SAME_STEP)


def disabled(lengths=(1, 2, 5), nan_at=None):
    return SyncVectorEnv(makers(lengths, nan_at), False, autoreset_mode=AutoresetMode.DISABLED)


def in_processes(lengths=(1, 2, 5)):
    return AsyncVectorEnv(makers(lengths), autoreset_mode=AutoresetMode.SAME_STEP)


def stable_baselines(lengths=(1, 2, 5), nan_at=None):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv(makers(lengths, nan_at))


def pool(**settings):
    import envpool

    return envpool.make_gymnasium("CartPole-v1", num_envs=4, **settings)


def dm_pool():
    import envpool

    return envpool.make_dm("CartPole-v1", num_envs=2)
