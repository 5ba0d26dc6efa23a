"""MADDPG on a multi-agent env of one's own, with a list of spaces and of rewards.

Run this file, or name the class on the command line:

    onstage train examples/own_team.py:Harbour algo.name=maddpg
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Tuple

import onstage


class Harbour(gymnasium.Env):
    """Two tugs push one barge to its berth: one eastwards or back, and one northwards or back.

    Each sees only how far off the barge is in its own direction, and both pay for the distance.
    """

    observation_space = Tuple([Box(-4, 4, (1,)), Box(-4, 4, (1,))])
    action_space = Tuple([Box(-1, 1, (1,)), Box(-1, 1, (1,))])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offset, self.steps = self.np_random.uniform(-1, 1, (2, 1)), 0
        return list(self.offset), {}

    def step(self, actions):
        self.offset, self.steps = self.offset + 0.1 * np.array(actions), self.steps + 1
        distance = np.linalg.norm(self.offset)
        info = {"success": distance < 0.1}
        return list(self.offset), [-distance, -distance], False, self.steps == 25, info


if __name__ == "__main__":
    onstage.register_env("harbour", Harbour)
    algo = {"name": "maddpg", "hidden": [32, 32], "gamma": 0.8, "replay_ratio": 16, "lr": 3e-3}
    run = onstage.train("harbour", algo=algo, steps=12_000)
    print(f"Berthed in {onstage.evaluate(run, episodes=100)['success_rate']:.0%} of episodes.")
    print("From 0.5 east, the first tug alone pushes", onstage.load_policy(run, agent=0)([0.5]))
