"""An actor's side of what it shares with the others of its supervisor: cores, GPUs and weights."""

import socket

from onstage_actors.process import notices
from onstage_actors.process.weights_relay import RelayedWeights
from onstage_actors.settings import MAX_PROCESSES, ActorSettings
from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.env import ON_JAX, EnvSettings
from onstage_envs.physics.gpu import jax_gpus, keep_to_one_gpu
from onstage_protos.v1.learner_pb2 import Orders


class SupervisorLink:
    """It is made from what the supervisor has passed.

    Args:
        report: the descriptor of the pipe to it.
        door: that of its `WeightsRelay`.
        cores: the cores to fill with actors. With 0, their number is settled.
    """

    def __init__(self, report: int, door: int, cores: int) -> None:
        self._report, self._cores = report, cores
        self._door = socket.socket(fileno=door)
        self._door.set_inheritable(False)

    def take_place(
        self, index: int, orders: Orders, env: EnvSettings, settings: ActorSettings
    ) -> None:
        """Says how many actors suit this machine, and chooses a GPU. Call it before a build."""
        count = self._cores // settings.threads
        is_jax_env = isinstance(env, FactorySettings) and env.runs_in_jax()
        if is_jax_env or env.choose_backend(settings.envs) in ON_JAX:
            count = len(jax_gpus())
            keep_to_one_gpu(index)
        if self._cores and not (orders.snippets_per_version or env.real_time):
            notices.send_count(self._report, min(count, MAX_PROCESSES))

    def open_relay(self) -> RelayedWeights:
        return RelayedWeights(self._door)
