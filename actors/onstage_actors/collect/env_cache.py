"""Builds an actor's env and its collector, and keeps them for as long as the settings allow."""

import secrets
from collections.abc import Callable
from typing import TypeVar

from onstage_actors.collect.pausing import PausingCollector
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.rollout import Collector, NumpyCollector
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.settings import ActorSettings
from onstage_envs.env import Env, EnvSettings, JaxEnv
from onstage_envs.realtime.contract import Devices
from onstage_protos.v1.learner_pb2 import Orders

T = TypeVar("T")


def collector_for(env: Env | Devices, watchdog: Watchdog) -> Collector:
    if isinstance(env, Devices):
        return RealTimeCollector(env, watchdog)
    if isinstance(env, JaxEnv):
        from onstage_actors.collect.jax_rollout import JaxCollector

        return JaxCollector(env, watchdog)
    if env.pauses_to_reset:
        return PausingCollector(env, watchdog)
    return NumpyCollector(env, watchdog)


class EnvCache:
    """Building an env may take minutes, so it outlasts a restart of the learner."""

    def __init__(self, watchdog: Watchdog) -> None:
        self._watchdog = watchdog
        self._built: tuple[Env | Devices, Collector] | None = None
        self._built_from: tuple[EnvSettings, int, int, bool] | None = None

    def get(
        self, env_settings: EnvSettings, settings: ActorSettings, orders: Orders
    ) -> tuple[Env | Devices, Collector]:
        # An env that has followed a curriculum can't go back to choosing its own levels.
        has_curriculum = orders.HasField("visits")
        wanted = (env_settings, settings.envs, settings.threads, has_curriculum)
        if self._built is None or self._built_from != wanted:
            self.close()
            self._watchdog.feed(times=10)
            env: Env | Devices
            if env_settings.real_time:
                env = env_settings.connect(settings.envs, secrets.randbits(62))
            else:
                env = env_settings.build(settings.envs, settings.threads)
            self._built = (env, collector_for(env, self._watchdog))
            self._built_from = wanted
        return self._built

    def wait_for(self, call: Callable[[], T]) -> T:
        """Makes a call that may block. A real-time env can't pause, so it is played meanwhile."""
        self._watchdog.rest()
        if self._built:
            _, collector = self._built
            if isinstance(collector, RealTimeCollector):
                return collector.play_through(call)
        return call()

    def close(self) -> None:
        if self._built:
            env, _ = self._built
            self._built = None
            env.close()
