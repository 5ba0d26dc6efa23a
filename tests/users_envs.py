"""Gymnasium envs with the habits of those that people write for themselves."""

import contextlib
import os
import random
import sys
import time
import uuid
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers


class Plain(gymnasium.Env):
    """Shows `room` and pays 3, for five steps. `info` is what it reports at each."""

    observation_space, action_space = spaces.Box(0, 40, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, info=None, room=17.0):
        self.info, self.obs = info, np.float32([room])

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.obs, {}

    def step(self, action):
        self.age += 1
        return self.obs, 3.0, self.age == 5, False, {} if self.info is None else self.info


class PopsItsConfig(Plain):
    def __init__(self, config):
        super().__init__(room=config.pop("room", 0))


class ScalesInPlace(Plain):
    def step(self, action):
        action *= 0.1
        return self.obs, float(action[0]), False, False, {}


class BatchOfOne(Plain):
    def __init__(self, wrap):
        super().__init__()
        self.wrap = wrap

    def step(self, action):
        wrap, over = self.wrap, super().step(action)[2]
        return wrap([[1.0]]), wrap([2.0]), wrap([over]), wrap([False]), {"success": wrap([True])}


class CutsItself(Plain):
    def __init__(self, at=(5,)):
        super().__init__()
        self.at, self.episodes = at, 0

    def step(self, action):
        self.age += 1
        cut = self.age == self.at[self.episodes % len(self.at)]
        self.episodes += cut
        return self.obs, 1.0, False, cut, {}


class DrawsFromGlobals(Plain):
    observation_space = spaces.Box(-1, 1, (6,))

    def __init__(self):
        self.action_space, self.maze = spaces.Box(-1, 1, (1,)), np.random.random()

    def reset(self, *, seed=None, options=None):
        return self.step(None)[0], {}

    def step(self, action):
        torch = sys.modules.get("torch")
        draws = [random.random(), np.random.random(), torch.rand(1).item() if torch else 0]
        draws += [self.action_space.sample()[0], self.np_random.random(), self.maze]
        return np.array(draws), sum(draws), True, False, {}


class Wanders(Plain):
    def __init__(self):
        super().__init__()
        os.chdir(Path(__file__).parent)


class Leased(Plain):
    """Holds a file in `seats`, and takes `delay` seconds to give it back."""

    def __init__(self, seats, delay=0.0, fails=False):
        super().__init__()
        self.seat, self.delay, self.fails = Path(seats, uuid.uuid4().hex), delay, fails
        self.seat.touch()

    def close(self):
        Path(self.seat.parent.parent, "closing").touch()
        time.sleep(self.delay)
        self.seat.unlink()
        if self.fails:
            raise RuntimeError("the licence server is down")


class Deaf(Leased):
    """Its first reset waits for a signal, and swallows the exception that the signal raises."""

    def reset(self, **kwargs):
        if not (marker := Path("resetting")).exists():
            with contextlib.suppress(SystemExit):
                marker.touch()
                while True:
                    time.sleep(0.05)
        return super().reset(**kwargs)


class Lives(gymnasium.Wrapper):
    """As Atari's EpisodicLifeEnv: a life of two steps ends an episode, and resets nothing."""

    over = True

    def reset(self, **options):
        return self.env.reset(**options) if self.over else (self.unwrapped.obs, {})

    def step(self, action):
        obs, reward, self.over, cut, info = self.env.step(action)
        return obs, np.sign(reward), self.over or self.unwrapped.age % 2 == 0, cut, info


class TwiceAStep(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)
        return first if first[2] or first[3] else self.env.step(action)


class ResetsAsOfOld(Plain):
    def reset(self, seed=None, options=None):
        return super().reset()[0]


class TakesNoSeed(Plain):
    def reset(self):
        return super().reset()[0]


class StepsAsOfOld(Plain):
    def step(self, action):
        return self.obs, 1.0, True, {}


def as_ppo_scripts_do(env):
    env = wrappers.RecordEpisodeStatistics(wrappers.FlattenObservation(env))
    env = wrappers.NormalizeObservation(wrappers.ClipAction(env))
    env = wrappers.TransformObservation(env, lambda obs: np.clip(obs, -10, 10), None)
    return wrappers.TransformReward(wrappers.NormalizeReward(env), lambda r: np.clip(r, -10, 10))


class Thermostat(Plain):
    """Pays 1 an episode for heating a room that is under 20 degrees, and no other."""

    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.obs = np.float32([self.np_random.choice([14, 17, 23, 26])])
        return super().reset()

    def step(self, action):
        obs, _, *rest = super().step(action)
        return obs, 0.2 * (action == (obs[0] < 20)), *rest


def normalized_thermostat():
    return wrappers.NormalizeReward(wrappers.NormalizeObservation(Thermostat()))
