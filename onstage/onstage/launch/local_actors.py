"""The actors that `train` runs beside its learner."""

import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from onstage.api.script_state import WHY_NOT_ELSEWHERE, running_here
from onstage.config.sources import Config, Tree
from onstage_actors.process.supervisor import Supervisor
from onstage_actors.process.weights_relay import WeightsSource
from onstage_envs.adapters.factories import IN_THIS_PROCESS, FactorySettings
from onstage_envs.registry import named_code
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.ports import from_here
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.processes import available_cores
from onstage_protos.runtime.signals import FREEZING, handling

if TYPE_CHECKING:
    from onstage_learner.learner import Learner

log = logging.getLogger("onstage")

ACTOR_NICENESS = 4
"""On shared cores the learner has priority, since data that it can't consume only gets stale."""
_WEIGHT_OF_A_NICE_STEP, _NICEST = 1.25, 19


def niceness_of(actors: int, cores: int) -> int:
    """More actors than cores have, together, the priority of one for each core."""
    crowding = math.log(max(1, actors / cores), _WEIGHT_OF_A_NICE_STEP)
    return min(_NICEST, ACTOR_NICENESS + round(crowding))


@contextlib.contextmanager
def running_beside(
    learner: "Learner", config: Config, count: int, device: bool, stop: threading.Event
) -> Iterator[Callable[[], None]]:
    """Starts a learner's actors. Yields a function that restarts them, or raises if it can't."""
    where = from_here(learner.address), learner.identity.token, learner.folder
    with contextlib.ExitStack() as stack:
        simulators = _simulators(
            config, count, learner.plan.run.seed, learner.service.newer_weights, *where, stop
        )
        tenders = [stack.enter_context(simulators)]
        if device:
            tenders.append(stack.enter_context(_device(config, *where, stop)))

        def tend() -> None:
            for each in tenders:
                each()

        yield tend


@contextlib.contextmanager
def _simulators(
    config: Config,
    count: int,
    seed: int,
    weights: WeightsSource,
    address: Address,
    token: Token | None,
    folder: RunFolder,
    stop: threading.Event,
) -> Iterator[Callable[[], None]]:
    name = config.env.id
    env = {"id": name} | named_code(config.env.model_dump())
    overrides: Tree = {"env": env, "actor": {"threads": config.actor.threads}}
    with contextlib.ExitStack() as stack:
        if count and name in IN_THIS_PROCESS:
            from onstage_actors.process.actor_thread import ActorThread

            _say_why_on_a_thread(name)
            stack.enter_context(running_here(config.env, [seed, 0]))
            actors: Supervisor | ActorThread = ActorThread(address, token, overrides)
        else:
            niceness = 0 if config.env.real_time else niceness_of(count, available_cores())
            actors = Supervisor(
                address, token, overrides, weights, count, folder.logs, niceness, seed
            )
        stack.callback(actors.stop, patience_to_close(config), stop.is_set)
        actors.tend()
        yield actors.tend


def patience_to_close(config: Config) -> float:
    """A user's env may hold resources to release. Each copy gets one step's timeout to close."""
    is_users = isinstance(config.env, FactorySettings)
    return (config.actor.envs + 1) * config.actor.step_timeout if is_users else 0.0


def _say_why_on_a_thread(name: str) -> None:
    if changed := WHY_NOT_ELSEWHERE.get(name):
        cause = f"would import '{name}' with other values of {changed}"
        remedy = "pass such values in env.kwargs"
    else:
        cause = f"can't import '{name}'"
        remedy = "name it as module:Id-v0 or module:factory, or train under a __main__ guard"
    log.info(
        "Other processes %s, so the env's actor runs in this process. For more speed, %s.",
        cause,
        remedy,
    )


@contextlib.contextmanager
def _device(
    config: Config, address: Address, token: Token | None, folder: RunFolder, stop: threading.Event
) -> Iterator[Callable[[], None]]:
    from onstage_actors.hardware.process import DeviceProcess
    from onstage_envs.realtime.panel import KEYS, keyboard

    settings = config.device
    if not settings.spool:  # Whatever is spooled in the run's own folder is the run's.
        own = {"spool": str(folder.spool.absolute()), "adopt_spool": folder.spool.is_dir()}
        settings = settings.model_copy(update=own)
    with keyboard() as keys, handling(FREEZING, lambda _: stop.set()):
        if keys is not None:
            log.info("Keys: %s.", KEYS)
        device = DeviceProcess(address, token, settings, keys, stop)
        try:
            yield device.tend
        finally:
            device.stop()
