"""An env whose observations and actions have two axes."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, MultiDiscrete


class Mirror(gymnasium.Env):
    """Shows a 2 x 3 grid of zeros and ones, and pays up to 1 for giving it back."""

    def __init__(self, kind="box", pays_rows=False):
        space = Box(0, 1, (2, 3)) if kind == "box" else MultiDiscrete(np.full((2, 3), 2))
        self.observation_space = self.action_space = space
        self.pays_rows = pays_rows

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.grid = self.np_random.integers(2, size=(2, 3))
        return self.grid, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        rows = 1 - np.abs(action - self.grid).mean(axis=1)
        return self.grid, rows if self.pays_rows else rows.mean(), True, False, {}
