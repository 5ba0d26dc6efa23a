"""An env that offers levels, so that a curriculum can choose them.

onstage train examples/own_levels.py:Hurdles curriculum.name=learnability --seconds 20
"""

import gymnasium
import numpy as np
from gymnasium.spaces import Box

import onstage


class Hurdles(gymnasium.Env):
    """Jump each hurdle, no higher than it takes."""

    level_space = {"height": 0.0, "spread": 0.0}  # noqa: RUF012

    observation_space = Box(0, 2, (1,))
    action_space = Box(0, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        level = options["level"] if options else {"height": 0.5, "spread": 1.0}
        random = np.random.default_rng(options["level_seed"]) if options else self.np_random
        self.hurdles = list(level["height"] + level["spread"] * random.random(11))
        return self.hurdles[:1], {}

    def step(self, action):
        margin = action[0] - self.hurdles.pop(0)
        finished = margin >= 0 and len(self.hurdles) == 1
        reward = 1 - margin / 2 if margin >= 0 else 0
        return self.hurdles[:1], reward, margin < 0 or finished, False, {"is_success": finished}


if __name__ == "__main__":
    onstage.register_env("hurdles", Hurdles)
    run = onstage.train("hurdles", steps=100_000, curriculum={"name": "learnability"})
    print(f"Finished {onstage.evaluate(run, episodes=100)['success_rate']:.0%} of races.")
