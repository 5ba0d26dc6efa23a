"""Sharing the cores, and each batch, among the learner and the actors."""

from onstage.config.sources import Config
from onstage_actors.settings import MAX_PROCESSES
from onstage_envs.adapters.factories import IN_THIS_PROCESS, FactorySettings
from onstage_envs.env import ON_JAX
from onstage_envs.physics.gpu import jax_gpus
from onstage_envs.registry import named_code
from onstage_learner.algorithms import advice
from onstage_learner.ranks.torchrun import place_under_torchrun
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import available_cores
from onstage_protos.v1 import learner_pb2

_MAX_AUTO_THREADS = 4
_WIDEST_FOR_ONE_THREAD = 128


def count_members(config: Config) -> int:
    """The number of learners that this command runs."""
    return config.pbt.num_policies if config.pbt.enabled and config.pbt.policy_idx is None else 1


def count_ranks(config: Config) -> int:
    """The ranks that train each policy, on all machines."""
    place = place_under_torchrun()
    return place.count_in_all if place else config.run.learners or 1


def _count_ranks_here(config: Config) -> int:
    place = place_under_torchrun()
    return place.count_here if place else count_ranks(config)


def count_actors(config: Config, local_actors: bool = True) -> int:
    """The number of simulator actors per learner. A device's actor is not counted."""
    if config.device.named and config.actor.processes is None:
        return 1 if count_members(config) > 1 else 0  # Only the first member has the device.
    if config.device.named and not config.actor.processes:
        return 0
    if config.env.id in IN_THIS_PROCESS:
        return 1
    if config.actor.processes is not None:
        return config.actor.processes
    if config.run.lockstep or config.env.real_time:
        return 1
    cores, members = available_cores(), count_members(config)
    if _steps_on_jax(config, local_actors):
        return count_actors_on_gpus(config, local_actors)
    if config.algo.outpaces_actors():
        return max(1, cores // members // 8)
    ranks = _count_ranks_here(config)
    shared = cores if cores <= 2 else cores - ranks  # A small machine can't spare a rank a core.
    return min(MAX_PROCESSES, max(1, shared // members // config.actor.threads))


def count_actors_on_gpus(config: Config, local_actors: bool) -> int:
    """For an env in JAX, one for each GPU. More would only take turns."""
    if config.actor.processes is not None:
        return config.actor.processes or 1
    if not local_actors or config.run.lockstep or config.pbt.enabled:
        return 1
    return max(1, len(jax_gpus()))


def is_jax_env(config: Config, local_actors: bool = True) -> bool:
    """Whether the env is MuJoCo Playground's, Brax's or Gymnax's, as far as can be told here.

    A learner on its own does not import a user's env to find out.
    """
    if not local_actors and named_code(config.env.model_dump()):
        return False
    try:
        return isinstance(config.env, FactorySettings) and config.env.runs_in_jax()
    except InputError:  # A learner on its own may lack the suite.
        return False


def _steps_on_jax(config: Config, local_actors: bool) -> bool:
    if is_jax_env(config, local_actors):
        return True
    try:
        return config.env.choose_backend(config.actor.envs) in ON_JAX
    except InputError:  # A learner on its own may lack the env's code.
        return False


def count_threads(config: Config, local_actors: int) -> int:
    """A rank's threads. A learner with no local actors leaves half the cores for later ones."""
    cores = available_cores() // count_members(config)
    spare = cores - local_actors * config.actor.threads if local_actors else cores // 2
    wide = max(config.algo.hidden, default=0) > _WIDEST_FOR_ONE_THREAD
    if local_actors and wide and config.algo.outpaces_actors() and not config.env.real_time:
        spare = cores  # Its actors mostly wait.
    return config.run.threads or min(_MAX_AUTO_THREADS, max(1, spare // _count_ranks_here(config)))


def _check_curriculum(config: Config) -> None:
    others = advice(lambda algo: algo.takes_a_curriculum())
    for refused, reason in (
        (not config.algo.takes_a_curriculum(), f"algo.name={config.algo.name}.{others}"),
        (config.run.lockstep, "run.lockstep: the choice of levels depends on timing"),
        (config.env.real_time, "an env that runs in real time"),
        (
            getattr(config.env, "stagger", False),
            "env.stagger: the episodes that it shortens get no score. Set env.stagger=false",
        ),
    ):
        if refused:
            raise InputError(f"curriculum.name={config.curriculum.name} can't go with {reason}")


def make_orders(config: Config, actors: int) -> learner_pb2.Orders:
    orders, quota = config.algo.orders(), 0
    if config.algo.needs_teacher() and config.env.real_time:
        raise InputError("algo.dagger needs the simulator: a live env has no teacher")
    if config.curriculum.name != "none":
        _check_curriculum(config)
        orders.visits.steps = config.curriculum.visit_steps or 0
        orders.visits.are_scored = config.curriculum.name == "accel"
    if config.pbt.enabled:
        objective = config.pbt.objective or config.algo.OBJECTIVE
        orders.objective = "" if objective == "episode_return" else objective
    if config.run.lockstep:
        if config.pbt.enabled:
            raise InputError("run.lockstep can't be used in a population, whose members never wait")
        if config.env.real_time or config.device.named:
            raise InputError("run.lockstep can't be used with an env that runs in real time")
        snippets, envs = config.algo.new_snippets(), actors * config.actor.envs
        if orders.variable_snippet_count:
            if actors != 1:
                raise InputError(
                    f"in lockstep {config.algo.name} takes one actor, not {actors}, because ties "
                    "between attempts depend on which arrives first. Give --actors 1"
                )
        elif envs == 0 or snippets % envs:
            raise InputError(
                f"in lockstep every env fills the same share of a batch, but {actors} actors x "
                f"{config.actor.envs} actor.envs do not divide the batch's {snippets} snippets. "
                "Change --actors or actor.envs"
            )
        quota = snippets // actors
    orders.env_json = config.env.for_agents(several=config.algo.MULTI_AGENT).model_dump_json()
    orders.actor_json = config.actor.model_dump_json(exclude={"processes"})
    orders.snippets_per_version = quota
    return orders
