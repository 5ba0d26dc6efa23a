"""Snippet-PPO on an env of one's own. It needs `progress` on every step, and `success` at the end.

Run this file, or name the class on the command line:

    onstage train examples/river_crossing.py:River algo.name=snippet-ppo algo.look_ahead=6
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiBinary

import onstage

STONES, SIGHT = 120, 5


class River(gymnasium.Env):
    """Cross on stones that lie differently each time, by strides of 1 to 3. One slip ends it."""

    observation_space = MultiBinary(SIGHT)
    action_space = Discrete(3, start=1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        path = np.cumsum(self.np_random.integers(1, 4, STONES))
        self.stones = np.zeros(path[-1] + 3 + SIGHT + 1, np.int8)
        self.stones[path] = self.stones[path[-1] :] = 1
        self.bank, self.position = path[-1], 0
        return self.stones[1 : 1 + SIGHT], {"progress": 0.0}

    def step(self, action):
        self.position += action
        slipped, across = not self.stones[self.position], self.position >= self.bank
        info = {"progress": min(1.0, self.position / self.bank), "success": across}
        ahead = self.stones[self.position + 1 :][:SIGHT]
        return ahead, float(across), slipped or across, False, info


if __name__ == "__main__":
    onstage.register_env("river", River)
    algo = {"name": "snippet-ppo", "snippet_length": 8, "look_ahead": 6, "gamma": 0.7}
    run = onstage.train("river", algo=algo, steps=30_000)
    print(f"Got across in {onstage.evaluate(run, episodes=100)['success_rate']:.0%} of episodes.")
