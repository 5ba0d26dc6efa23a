"""Calls a user's factory, checks the env that it returns, and wraps the env for a batch."""

import contextlib
import copy
import inspect
import re
from typing import Any, NamedTuple

import gymnasium

from onstage_envs.adapters.factories import Factory, FactorySettings
from onstage_envs.adapters.jax.names import seems_to_make_jax_envs
from onstage_envs.adapters.multi_agent.env import MultiAgentEnv
from onstage_envs.adapters.multi_agent.forms import find_form
from onstage_envs.adapters.single.other_apis import refuse_vector_env, require_gymnasium_env
from onstage_envs.adapters.single.time_limits import ReplacedTimeLimit
from onstage_envs.adapters.single.wrapper_chain import AnyEnv, TaskReturn, bypass_normalizer
from onstage_envs.adapters.suites.repairs import mend_robotics
from onstage_envs.physics.opengl import choose_opengl
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.redaction import without_secrets
from onstage_protos.runtime.user_code import in_one_line, names_code

_GYMNASIUMS_ARGUMENTS = " was raised from the environment creator"
"""`gymnasium.make` adds this to a TypeError, and then all the arguments, secrets included."""
_SIGNATURE_ERROR = re.compile("unexpected keyword argument|missing .* required|takes no arguments")


class WrappedEnv(NamedTuple):
    env: AnyEnv
    task_return: TaskReturn | None
    normalizer_bypassed: bool


def uses_gymnasium_make(factory: Factory) -> bool:
    return getattr(factory, "func", None) is gymnasium.make


def wrap(settings: FactorySettings, env: Any) -> WrappedEnv:
    try:
        return _check_and_wrap(settings, env)
    except InputError:
        with contextlib.suppress(Exception):  # It may not be an env at all.
            env.close()
        raise


def call_factory(settings: FactorySettings, factory: Factory, render: bool) -> Any:
    kwargs: dict[str, Any] = copy.deepcopy(settings.kwargs)
    if render:
        choose_opengl()
        parameters = inspect.signature(factory).parameters.values()
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        takes_any = takes_any and not seems_to_make_jax_envs(factory)
        if takes_any or any(p.name == "render_mode" for p in parameters):
            kwargs["render_mode"] = "rgb_array"
    mend_robotics()
    try:
        return factory(**kwargs)
    except Exception as error:
        if render and "unexpected keyword argument 'render_mode'" in str(error):
            raise InputError(f"the env '{settings.id}' has no render_mode 'rgb_array'") from error
        wrong_keyword = isinstance(error, TypeError) and _SIGNATURE_ERROR.search(str(error))
        is_bad_input = wrong_keyword or isinstance(error, gymnasium.error.Error | ImportError)
        is_users_code = names_code(settings.id) or not uses_gymnasium_make(factory)
        if is_users_code and not is_bad_input:
            raise  # The user needs the traceback, and a restart of the actor may succeed.
        given = f" with env.kwargs {without_secrets(settings.kwargs)}" if settings.kwargs else ""
        reason = without_secrets(in_one_line(error).partition(_GYMNASIUMS_ARGUMENTS)[0])
        raise InputError(f"can't make the env '{settings.id}'{given}: {reason}") from error


def _check_and_wrap(settings: FactorySettings, given: Any) -> WrappedEnv:
    if not settings.multi_agent:
        refuse_vector_env(settings.id, given)
    bypassed = bypass_normalizer(settings.id, given)
    try:
        form = find_form(given, settings.multi_agent)
        env = MultiAgentEnv(form, settings) if form else given
    except InputError as error:
        raise InputError(f"can't use '{settings.id}' as a multi-agent env: {error}") from None
    if settings.mapper and not form:
        raise InputError(f"env.mapper is for several agents, and '{settings.id}' has one")
    require_gymnasium_env(settings.id, env)
    task_return = TaskReturn.insert_into(env)
    if settings.episode_length:
        env = ReplacedTimeLimit(env, given, settings.episode_length * settings.action_repeat)
    return WrappedEnv(env, task_return, bypassed)
