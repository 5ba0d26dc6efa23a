"""Small goal envs, for hindsight replay."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv


class BitFlip(gymnasium.Env):
    """Each action flips a bit. Every step costs 1 until all the bits are as desired."""

    def __init__(self, bits=12):
        self.bits, self.action_space = bits, spaces.Discrete(bits)
        keys = ("observation", "achieved_goal", "desired_goal")
        self.observation_space = spaces.Dict({key: spaces.MultiBinary(bits) for key in keys})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, (self.state, self.goal) = 0, self.np_random.integers(2, size=(2, self.bits))
        return self._observe(), {}

    def _observe(self):
        return {"observation": self.state, "achieved_goal": self.state, "desired_goal": self.goal}

    def step(self, action):
        self.t += 1
        self.state[action] ^= 1
        done = self.compute_terminated(self.state, self.goal, {})
        reward = self.compute_reward(self.state, self.goal, {})
        return self._observe(), reward, done, self.t == self.bits, {"is_success": done}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)


class Walk(gymnasium.Env):
    """What it has achieved is [a number for the episode, its steps so far]. It never succeeds."""

    _place = spaces.Box(-1e6, 1e6, (2,))
    observation_space = spaces.Dict(achieved_goal=_place, desired_goal=_place)
    action_space = spaces.Discrete(2)

    def __init__(self, length=12, ending="time", sign=1):
        self.length, self.ending, self.sign = length, ending, sign

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.t = self.sign * self.np_random.integers(1, 10**6), 0
        return self._observe(), {}

    def _observe(self):
        return {"achieved_goal": np.float32([self.episode, self.t]), "desired_goal": -np.ones(2)}

    def step(self, action):
        self.t += 1
        over = self.t == self.length
        return self._observe(), -1.0, over and self.ending == "fall", over, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal) - 1.0


class WalkToAGoal(Walk):
    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.array_equal(achieved_goal, desired_goal)


class WalkWithInfo(Walk):
    def compute_reward(self, achieved_goal, desired_goal, info):
        return info["cost"]


class WalkWithoutRules(Walk):
    compute_reward = None


def scaled_walk():
    return gymnasium.wrappers.TransformReward(Walk(), lambda reward: reward / 10)


def walks(mode=AutoresetMode.NEXT_STEP):
    """The second env's episodes are short, and have negative numbers."""
    return SyncVectorEnv([Walk, lambda: Walk(length=2, sign=-1)], autoreset_mode=mode)


def walks_that_pause():
    return walks(AutoresetMode.SAME_STEP)
