"""Drivers that note all that they are told, and policies that try to break their limits."""

import contextlib
import json
import math
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from onstage import Driver, Sample
from onstage_envs.adapters.gymnasium_spaces import to_spec


class Cart(Driver):
    """It observes its place and how often it has been written to. An action is a speed.

    Args:
        diary: a file that gets a line for each call that moves or stops it.
        fault: what goes wrong once it has had `after` writes: raise, nan, hang, silent, button,
            or with `slow_reset` a reset that blocks.
        coach: the writes, as a range, that its hook takes over.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-10, 10, (1,))
    hz, episode_length = 200, 50

    def __init__(self, diary=None, fault=None, after=5, coach=(0, 0)):
        self.calls, self.place, self.writes = [], 0.0, 0
        self.fault, self._after, self._coach, self._diary = fault, after, range(*coach), diary

    def _note(self, what, value=None):
        self.calls.append((what, value, time.monotonic()))
        if self._diary:
            with Path(self._diary).open("a") as file:
                file.write(json.dumps([what, value]) + "\n")

    def read(self):
        fault = self.fault if self.writes >= self._after else None
        if fault == "raise":
            raise RuntimeError("the encoder fell off")
        if fault == "hang":
            self.fault = None
            time.sleep(0.6)
            self._note("woke")
        if fault == "silent":
            return None
        place = math.nan if fault == "nan" else self.place
        return Sample([place, self.writes], -abs(self.place), emergency=fault == "button")

    def write(self, action):
        self.place, self.writes = self.place + float(action[0]) / self.hz, self.writes + 1
        self._note("write", float(action[0]))

    def takeover(self):
        return [-7.0] if self.writes in self._coach else None

    def reset(self):
        self._note("reset")
        self.place = 0.0
        if self.fault == "slow_reset":
            time.sleep(1000)

    def safe_stop(self):
        self._note("stop")

    def written(self):
        return [value for what, value, _ in self.calls if what == "write"]


CART_SPEC = to_spec(Cart.observation_space, Cart.action_space)


class Gearbox(Cart):
    action_space = Discrete(3, start=-1)

    def write(self, action):
        super().write([action])

    def takeover(self):
        return 5 if self.writes in self._coach else None


def diary(path="diary"):
    lines = Path(path).read_text().split("\n")[:-1] if Path(path).exists() else []
    return [tuple(json.loads(line)) for line in lines]


@contextlib.contextmanager
def driving(driver, address, **device):
    """The device's actor, on a thread until the block ends. Gives the future of its end."""
    from onstage.launch.device_session import session_on
    from onstage_actors.client.connection import Connection
    from onstage_envs.realtime.settings import DeviceSettings

    settings = DeviceSettings.parse("device", {"name": "Cart", "stale_seconds": 30} | device)
    with (
        session_on(settings, None, driver, None, None, {}) as session,
        ThreadPoolExecutor() as pool,
    ):
        ending = pool.submit(session.train, Connection(address, None), settings.label)
        try:
            yield ending
        finally:
            session.end_at = 0


class PaidForSpeed(gymnasium.Env):
    """It observes how far it has gone, and pays the action."""

    observation_space, action_space = Cart.observation_space, Cart.action_space

    def reset(self, *, seed=None, options=None):
        self._place = 0.0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        self._place += float(action[0])
        return np.array([self._place, 0], np.float32), float(action[0]), False, False, {}


def simulated_cart():
    class Simulated(gymnasium.Env):
        observation_space, action_space = Cart.observation_space, Cart.action_space

        def reset(self, *, seed=None, options=None):
            return np.array([0.0, -1.0], np.float32), {}

        def step(self, action):
            return self.reset()[0], 1.0, False, False, {}

    return gymnasium.wrappers.TimeLimit(Simulated(), 10)
