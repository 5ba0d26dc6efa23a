"""Trials: whole attempts with one policy's likeliest actions, which show whether it clears."""

import time
from collections.abc import Callable

import numpy as np

from onstage_actors.episodes import ENDLESS_STEPS
from onstage_actors.inference import Network
from onstage_actors.rollout import Published
from onstage_actors.watchdog import Watchdog
from onstage_envs.env import Env
from onstage_protos.v1.learner_pb2 import Trial

_SHARE_OF_TIME = 0.04
_LEAST_PAUSE_SECONDS = 0.5


def judge(version: int, figures: dict[str, float]) -> Trial:
    progress = float(np.nan_to_num(figures.get("progress", 0.0)))
    return Trial(version=version, cleared=figures.get("success", 0.0) > 0, progress=progress)


class Trials:
    """Plays them in a simulator of its own, as `onstage eval` would, in a small share of the time."""

    def __init__(self, env: Env, watchdog: Watchdog, seed: int) -> None:
        self._env = env
        self._watchdog = watchdog
        self._random = np.random.default_rng([seed, 2])
        self._due = 0.0
        self._tried = 0

    def play_if_due(self, latest: Published, report: Callable[[Trial], None]) -> None:
        began, env, weights = time.monotonic(), self._env, latest.policy.tensors
        if began < self._due or latest.version == self._tried:
            return
        network = Network(latest.policy)
        obs = env.reset(int(self._random.integers(1 << 62)))
        for _ in range(env.episode_length or ENDLESS_STEPS):
            self._watchdog.feed()
            step = env.step(network.to_env(np, network.mode(np, weights, obs["policy"])))
            obs = step.obs
            if step.terminated[0] or step.truncated[0]:
                break
        report(judge(latest.version, {name: float(x[0]) for name, x in step.figures.items()}))
        spent, self._tried = time.monotonic() - began, latest.version
        self._due = began + max(_LEAST_PAUSE_SECONDS, spent / _SHARE_OF_TIME)
