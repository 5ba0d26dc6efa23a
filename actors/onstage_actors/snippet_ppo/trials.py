"""Trials: whole attempts with one policy's deterministic actions, which show whether it clears."""

from collections.abc import Callable

import numpy as np

from onstage_actors.collect.episodes import ENDLESS_STEPS
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Published
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Env
from onstage_protos.v1.snippet_ppo_pb2 import Trial


def trial_result(version: int, metrics: dict[str, float], repeatable: bool) -> Trial:
    """From the metrics of the trial's last step."""
    progress = float(np.nan_to_num(metrics.get("progress", 0.0)))
    cleared = metrics.get("success", 0.0) > 0
    return Trial(version=version, cleared=cleared, progress=progress, repeatable=repeatable)


class Trials(PeriodicTask):
    """Plays a trial of the newest policy as `onstage eval` would, in an env of its own."""

    share_of_cpu = 0.12

    def __init__(
        self, env: Env, watchdog: Watchdog, seed: int, report: Callable[[Trial], None]
    ) -> None:
        self._env = env
        self._watchdog = watchdog
        self._random = np.random.default_rng([seed, 2])
        self._report = report
        self._tried_version = 0

    def do(self, latest: Published) -> None:
        if latest.version == self._tried_version:
            return
        self._tried_version = latest.version
        env, network, weights = self._env, Network(latest.policy), latest.policy.weights
        obs = env.reset(int(self._random.integers(1 << 62)))
        for _ in range(env.episode_length or ENDLESS_STEPS):
            self._watchdog.feed()
            action, _ = network.act(weights, obs)
            step = env.step(action)
            obs = step.obs
            if step.terminated[0] or step.truncated[0]:
                break
        self._watchdog.rest()
        metrics = {name: float(values[0]) for name, values in step.metrics.items()}
        self._report(trial_result(latest.version, metrics, env.repeatable))
