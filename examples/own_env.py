"""An env of one's own, whose critic sees more than its policy.

Run this file, or name the class on the command line:

    onstage train examples/own_env.py:Docking --seconds 20
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

import onstage


class Docking(gymnasium.Env):
    """Steer a boat to its berth, in a current that the boat can't sense."""

    observation_space = Dict({"policy": Box(-10, 10, (2,)), "critic": Box(-1, 1, (2,))})
    action_space = Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = self.np_random.uniform(-1, 1, 2)
        self.current = self.np_random.uniform(-0.3, 0.3, 2)
        self.steps = 0
        return {"policy": self.position, "critic": self.current}, {}

    def step(self, action):
        self.position = self.position + 0.1 * (action + self.current)
        self.steps += 1
        distance = np.linalg.norm(self.position)
        docked = distance < 0.1
        observation = {"policy": self.position, "critic": self.current}
        return observation, -distance, docked, self.steps == 60, {"is_success": docked}


if __name__ == "__main__":
    onstage.register_env("docking", Docking)
    run = onstage.train("docking", steps=100_000)
    print(f"Docked in {onstage.evaluate(run, episodes=100)['success_rate']:.0%} of episodes.")
