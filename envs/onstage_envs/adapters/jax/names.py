"""Recognizes JAX envs, their ids and their factories, without importing JAX or any suite."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType
from typing import Any

from onstage_protos.runtime.errors import require_extra

PACKAGES = {"playground": "mujoco_playground", "brax": "brax", "gymnax": "gymnax"}
"""By suite. A suite's name is also that of its extra, and the prefix of its ids."""

_PLAYGROUND_NAME = re.compile(
    r"(AcrobotSwingup|Cartpole(Balance|Swingup))(Sparse)?|BallInCup|CheetahRun|FishSwim|PointMass"
    r"|Finger(Spin|TurnEasy|TurnHard)|Hopper(Hop|Stand)|(Humanoid|Walker)(Stand|Walk|Run)"
    r"|PendulumSwingup|Reacher(Easy|Hard)|SwimmerSwimmer6"
    r"|(Aero|Aloha|Apollo|Barkour|BerkeleyHumanoid|G1|Go1|H1|Leap|Op3|Spot|T1)[A-Z][A-Za-z]+"
    r"|Panda(PickCube|OpenCabinet|Robotiq)[A-Za-z]*"
)
"""Playground's names need no prefix: unlike Brax's and Gymnax's, they are nobody else's too."""

_ENV_MODULES = {
    "mujoco_playground._src.mjx_env": "playground",
    "brax.envs.base": "brax",
    "gymnax.environments.environment": "gymnax",
}
"""Where each suite's base class is."""


class NamedEnv:
    """What the factory of a suite's id returns. Loading the env takes the batch's settings too."""

    def __init__(self, suite: str, name: str, /, **kwargs: Any) -> None:
        self.suite, self.name, self.kwargs = suite, name, kwargs


def _split(env_id: str) -> tuple[str, str] | None:
    suite, _, name = env_id.partition("/")
    if suite in PACKAGES and re.fullmatch(r"[\w-]+", name):
        return suite, name
    return ("playground", env_id) if _PLAYGROUND_NAME.fullmatch(env_id) else None


def is_jax_id(env_id: str) -> bool:
    """Whether it has the form of one. Only the suite, once imported, can tell if it has the env."""
    return _split(env_id) is not None


def jax_factory(env_id: str) -> Callable[..., NamedEnv] | None:
    if (named := _split(env_id)) is None:
        return None
    suite, name = named
    require_extra(suite, f"The env '{env_id}'", PACKAGES[suite])
    return partial(NamedEnv, suite, name)


def is_named_factory(factory: Any) -> bool:
    return getattr(factory, "func", None) is NamedEnv


def suite_of(env: Any) -> str | None:
    """The suite of what a factory returned, which may be wrapped, or be Gymnax's (env, params)."""
    if isinstance(env, NamedEnv):
        return env.suite
    if isinstance(env, tuple) and len(env) == 2:
        return "gymnax" if suite_of(env[0]) == "gymnax" else None
    for base in type(env).__mro__:
        if base.__module__ in _ENV_MODULES:
            return _ENV_MODULES[base.__module__]
    # Gymnax's wrappers have no common base, but they forward what they lack to the env.
    forwards = hasattr(type(env), "__getattr__") and "_env" in getattr(env, "__dict__", {})
    return "gymnax" if forwards and suite_of(env._env) == "gymnax" else None


def seems_to_make_jax_envs(factory: Any) -> bool:
    """Whether the factory is a suite's, or its code uses one. For choices made before its call."""
    if is_named_factory(factory):
        return True
    packages = {module.partition(".")[0] for module in _modules_used(factory, set())}
    return not packages.isdisjoint(PACKAGES.values())


def _modules_used(value: Any, followed: set[Any]) -> Iterator[str]:
    """Follows a function's calls within its own module. Some results are not modules' names."""
    if isinstance(value, partial):
        yield from _modules_used(value.func, followed)
    elif inspect.ismodule(value):
        yield value.__name__
    elif inspect.isclass(value):
        yield from (base.__module__ for base in value.__mro__)
    elif inspect.isfunction(value):
        yield value.__module__ or ""
        if value in followed or any(f.__module__ != value.__module__ for f in followed):
            return
        followed.add(value)
        for name in _names_in(value.__code__):
            yield name  # That of an import within the function.
            yield from _modules_used(value.__globals__.get(name), followed)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
