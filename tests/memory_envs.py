"""Envs that only a policy with memory, or only one that keeps to its mask, can play well."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete


class Cue(gymnasium.Env):
    """Shows a cue at its first step only, and pays for naming it at the last, 2 or 3 steps on."""

    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = self.np_random.integers(2), self.np_random.integers(3, 5)
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.left -= 1
        ended = self.left == 0
        return (
            np.float32([0, self.left == 1]),
            float(ended and action == self.cue),
            ended,
            False,
            {},
        )


class Shelf(gymnasium.Env):
    """Pays each element's value. It observes nothing, and raises if the mask is not kept to."""

    observation_space, action_space = Dict(nothing=Discrete(1)), MultiDiscrete([4, 2])

    def action_masks(self):
        return self.allowed

    def restock(self):
        self.allowed = np.zeros(6, bool)
        self.allowed[[*self.np_random.choice(4, 2, replace=False), 4, 5]] = True
        return {"nothing": 0}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age = 0
        return self.restock(), {"progress": 0.0}

    def step(self, action):
        assert self.allowed[action[0]], "a forbidden action was taken"
        is_best = action[0] == np.flatnonzero(self.allowed[:4]).max() and action[1] == 1
        self.age += 1
        return self.restock(), float(is_best), False, self.age == 5, {"progress": self.age / 5}
