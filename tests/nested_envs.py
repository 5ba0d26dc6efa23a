"""An env with a Dict or Tuple of actions, whose right action is known."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

SPACES = {
    "mixed": Dict(
        arm=Tuple([Box(2, 6, (1, 2)), Discrete(3, start=-1)]),
        gear=Box(0, 4, (1,), np.int32),
        lights=MultiBinary(2),
    ),
    "boxes": Tuple([Box(2, 6, (1,)), Box(-30, 10, (), np.float64)]),
    "choices": Dict(a=Discrete(3), b=MultiDiscrete([2, 4], start=[5, 0])),
}
ANSWERS = {
    "mixed": (
        {"arm": ([[3, 5]], -1), "gear": [0], "lights": [0, 1]},
        {"arm": ([[5, 3]], 1), "gear": [4], "lights": [1, 0]},
    ),
    "boxes": (([3], 0), ([5], -20)),
    "choices": ({"a": 2, "b": [5, 3]}, {"a": 0, "b": [6, 1]}),
}


def misses(space, action, answer):
    """From 0 to 1, for each array."""
    if isinstance(space, Dict | Tuple):
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        return [miss for key in keys for miss in misses(space[key], action[key], answer[key])]
    gap = np.abs(np.subtract(action, answer))
    return [np.mean(gap / (space.high - space.low) if isinstance(space, Box) else gap > 0)]


class Cockpit(gymnasium.Env):
    """Shows a cue, and pays up to 1 for the action that suits it."""

    observation_space = Discrete(2)

    def __init__(self, kind="mixed"):
        self.action_space, self.answers = SPACES[kind], ANSWERS[kind]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.age = int(self.np_random.integers(2)), 0
        return self.cue, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.last_action = action
        reward = 1 - np.mean(misses(self.action_space, action, self.answers[self.cue]))
        self.cue, self.age = int(self.np_random.integers(2)), self.age + 1
        return self.cue, reward / 4, self.age == 4, False, {}


class Guarded(Cockpit):
    """Forbids the arm's middle value, and the first light unless the cue is 1."""

    def action_masks(self):
        return {"arm": (None, [1, 0, 1]), "lights": [[1, self.cue], [1, 1]]}

    def step(self, action):
        assert action["arm"][1] != 0 and action["lights"][0] <= self.cue, action
        return super().step(action)
