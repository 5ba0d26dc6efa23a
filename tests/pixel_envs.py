"""Small tasks that can be solved only by looking at a picture."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Lamp(gymnasium.Env):
    """Pays 1 for saying in which half of a noisy picture a lamp is, ten times an episode."""

    action_space = spaces.Discrete(2)

    def __init__(self, side=32):
        self.side = side
        self.observation_space = spaces.Box(0, 255, (side, side, 3), np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def look(self):
        side, size = self.side, self.side // 4
        picture = self.np_random.integers(50, size=(side, side, 3), dtype=np.uint8)
        self.answer = int(self.np_random.integers(2))
        row = self.np_random.integers(side - size)
        column = self.answer * side // 2 + self.np_random.integers(size)
        picture[row : row + size, column : column + size, 1] = 255
        return picture

    def step(self, action):
        reward = float(self.choice(action) == self.answer)
        self.steps += 1
        return self.look(), reward, self.steps == 10, False, {}

    def choice(self, action):
        return action


class LampAndDial(Lamp):
    """A Box action must have the lamp's side as its first sign, and a dial's as its second."""

    action_space = spaces.Box(-1, 1, (2,))

    def __init__(self):
        super().__init__(side=16)
        self.observation_space = spaces.Dict(
            camera=self.observation_space, dial=spaces.Box(900, 1100, (1,))
        )

    def look(self):
        self.dial = self.np_random.choice([-1, 1])
        return {"camera": super().look(), "dial": np.float32([1000 + self.dial])}

    def choice(self, action):
        return int(action[0] > 0) if action[1] * self.dial > 0 else None
