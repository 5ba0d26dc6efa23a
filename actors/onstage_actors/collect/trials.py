"""Trials: whole attempts with one policy's deterministic actions, which show whether it clears."""

from collections.abc import Callable

import numpy as np

from onstage_actors.collect.episodes import ENDLESS_STEPS
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Published
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Env
from onstage_protos.v1.learner_pb2 import Trial


def judge(version: int, metrics: dict[str, float], repeatable: bool) -> Trial:
    progress = float(np.nan_to_num(metrics.get("progress", 0.0)))
    cleared = metrics.get("success", 0.0) > 0
    return Trial(version=version, cleared=cleared, progress=progress, repeatable=repeatable)


class Trials(PeriodicTask):
    """Plays them as `onstage eval` would, in an env of its own."""

    share_of_cpu = 0.05

    def __init__(
        self, env: Env, watchdog: Watchdog, seed: int, report: Callable[[Trial], None]
    ) -> None:
        self._env = env
        self._watchdog = watchdog
        self._random = np.random.default_rng([seed, 2])
        self._report = report
        self._tried = 0

    def do(self, latest: Published) -> None:
        if latest.version == self._tried:
            return
        self._tried = latest.version
        env, network, weights = self._env, Network(latest.policy), latest.policy.weights
        obs = env.reset(int(self._random.integers(1 << 62)))
        for _ in range(env.episode_length or ENDLESS_STEPS):
            self._watchdog.feed()
            step = env.step(network.act(weights, obs))
            obs = step.obs
            if step.terminated[0] or step.truncated[0]:
                break
        self._watchdog.rest()
        metrics = {name: float(values[0]) for name, values in step.metrics.items()}
        self._report(judge(latest.version, metrics, env.repeatable))
