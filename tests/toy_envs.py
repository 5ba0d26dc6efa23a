"""Small Gymnasium envs, each of which shows one thing."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Observes its step count, in one array that it reuses, and pays 1 for ever."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, dies_at=None, odd_at=None, odd_value="nan", odd_reward=False):
        self.dies_at, self.odd_at, self.odd_reward = dies_at, odd_at, odd_reward
        self.odd_value = float(odd_value)
        self.buffer = np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = self.buffer[0] = 0
        return self.buffer, {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        odd = self.t == self.odd_at
        self.buffer[0] = self.odd_value if odd and not self.odd_reward else self.t
        reward = self.odd_value if odd and self.odd_reward else 1.0
        return self.buffer, reward, self.t == self.dies_at, False, {}


class Forever(Counter):
    """Shows noise, so that nothing in an observation foretells the time limit."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.random(1), {}

    def step(self, action):
        return self.np_random.random(1), 1.0, False, False, {}


class Wide(gymnasium.Wrapper):
    """Observes 2 kB of noise, to move a lot of data quickly."""

    def __init__(self):
        super().__init__(Counter(dies_at=50))
        self.observation_space = spaces.Box(0, 1, (500,))

    def reset(self, **options):
        super().reset(**options)
        return self.np_random.random(500), {}

    def step(self, action):
        return self.np_random.random(500), *super().step(action)[1:]


class Failing(Counter):
    """Fails at its tenth step. With `once`, only until the file of that name exists."""

    def __init__(self, how="raise", once=None):
        super().__init__(dies_at=20)
        self.how, self.once = how, once

    def step(self, action):
        if self.t == 10 and not (self.once and Path(self.once).exists()):
            if self.once:
                Path(self.once).touch()
            if self.how == "hang":
                time.sleep(1000)
            if self.how == "crash":
                os.abort()
            raise RuntimeError("the gearbox is on fire")
        return super().step(action)


ACTIONS = {
    "box": spaces.Box(np.array([0.0, -30.0]), np.array([1.0, 10.0]), dtype=np.float64),
    "discrete": spaces.Discrete(3, start=-1),
    "multi_discrete": spaces.MultiDiscrete([2, 4], start=[5, 0]),
    "multi_binary": spaces.MultiBinary((2, 2)),
    "int_box": spaces.Box(0, 4, (1,), dtype=np.int32),
    "text": spaces.Tuple([spaces.Text(2)]),
}
ANSWERS = {
    "box": ([0.7, -20.0], [0.3, 0.0]),
    "discrete": (-1, 1),
    "multi_discrete": ([5, 3], [6, 1]),
    "multi_binary": ([[0, 1], [1, 1]], [[1, 0], [0, 1]]),
    "int_box": ([0], [4]),
}


class Quiz(gymnasium.Env):
    """Pays up to 1 a step for the action that suits a cue, hidden among every kind of space."""

    def __init__(self, action="discrete"):
        self.kind, self.action_space = action, ACTIONS[action]
        self.observation_space = spaces.Dict(
            [
                ("z", spaces.Box(-1, 1, (2, 2), dtype=np.float64)),
                ("cue", spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(2, start=7)])),
                ("dice", spaces.MultiDiscrete([2, 3], start=[1, 1])),
                ("pixel", spaces.Box(0, 255, (), dtype=np.uint8)),
            ]
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def _observe(self):
        draw = self.np_random.random(7)
        self.cue = int(draw[0] < 0.5)
        return {
            "pixel": np.uint8(255 * draw[1]),
            "dice": np.array([1, 1 + int(3 * draw[2])]),
            "cue": (np.array([1, 0], np.int8), 7 + self.cue),
            "z": draw[3:].reshape(2, 2),
        }

    def step(self, action):
        assert self.action_space.contains(action), action
        space, miss = self.action_space, np.abs(np.subtract(action, ANSWERS[self.kind][self.cue]))
        miss = miss / (space.high - space.low) if "box" in self.kind else miss > 0
        self.t += 1
        reward = 1 - float(np.mean(miss))
        return self._observe(), reward, self.t == 10, False, {"is_success": reward > 0.8}


class Aim(gymnasium.Env):
    """Pays up to 1 a step for the action that it shows. The best constant one gets 0.5."""

    observation_space, action_space = spaces.Box(3, 5, (1,)), spaces.Box(2, 6, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.mark = 0, self.np_random.uniform(3, 5, 1)
        return self.mark, {}

    def step(self, action):
        miss, self.mark = abs(action - self.mark).item(), self.np_random.uniform(3, 5, 1)
        self.t += 1
        return self.mark, 1 - miss, self.t == 10, False, {}


class Secret(gymnasium.Env):
    """Pays a number that only the critic is shown."""

    action_space = spaces.Discrete(2)

    def __init__(self, shown=True):
        box = spaces.Box(-1, 1, (1,))
        self.shown = shown
        self.observation_space = spaces.Dict({"policy": box, "critic": box}) if shown else box

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        noise, self.secret = self.np_random.uniform(-1, 1, (2, 1))
        self.obs = {"policy": noise, "critic": self.secret} if self.shown else noise
        return self.obs, {}

    def step(self, action):
        return self.obs, self.secret[0], True, False, {}


def with_text():
    env = Counter()
    env.observation_space = spaces.Dict({"order": spaces.Text(8)})
    return env


def misshapen():
    env = Counter()
    env.observation_space = spaces.Box(0, 1, (3,))
    return env


def not_an_env():
    return 7


class Crawl(Counter):
    """So slow that the learner mostly waits."""

    def __init__(self):
        super().__init__(dies_at=20)

    def step(self, action):
        time.sleep(0.002)
        return super().step(action)


class Levelled(gymnasium.Env):
    """Shows its level and its seed, and pays the level's one number."""

    level_space = {"<b>pay": 0}  # noqa: RUF012
    observation_space, action_space = (
        gymnasium.spaces.Box(0, 1e3, (2,)),
        gymnasium.spaces.Discrete(2),
    )

    def reset(self, *, seed=None, options=None):
        self.obs = [options["level"]["<b>pay"], options["level_seed"] % 1000] if options else [0, 0]
        self.steps = 0
        return self.obs, {}

    def step(self, action):
        self.steps += 1
        return self.obs, self.obs[0], self.steps == 5, False, {"is_success": self.obs[0] < 0.5}


class Wage(gymnasium.Env):
    """It pays the same on each of its five steps, and says how much on the second alone."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=1.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.age += 1
        info = {"episode": {"Episode_Reward/pay": self.pay}} if self.age == 2 else {}
        return np.zeros(1, np.float32), self.pay, False, self.age == 5, info


class Pennies(gymnasium.Env):
    """Pays 1 for saying whether a large balance has an odd penny, which float32 would drop."""

    observation_space = spaces.Box(0, 1e7, (1,), np.float64)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.odd = self.np_random.integers(2)
        self.balance = np.array([5e6 + self.odd / 100])
        return self.balance, {}

    def step(self, action):
        return self.balance, float(action == self.odd), True, False, {}
