"""Calling a user's factory, and fitting what it makes for a batch."""

import contextlib
import copy
import inspect
import re
from typing import Any, NamedTuple

import gymnasium

from onstage_envs.adapters.factories import Factory, FactorySettings
from onstage_envs.adapters.multi_agent.env import MultiAgentEnv
from onstage_envs.adapters.multi_agent.forms import find_form
from onstage_envs.adapters.other_apis import refuse_vector_env, require_gymnasium_env
from onstage_envs.adapters.time_limits import ReplacedTimeLimit
from onstage_envs.adapters.wrapper_chain import AnyEnv, TaskReturn, bypass_normalizer
from onstage_envs.physics.opengl import choose_opengl
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.user_code import in_one_line, names_code

_SIGNATURE_ERROR = re.compile("unexpected keyword argument|missing .* required|takes no arguments")


class Made(NamedTuple):
    env: AnyEnv
    task_return: TaskReturn | None
    normalizer_bypassed: bool


def make(settings: FactorySettings, factory: Factory, render: bool) -> Made:
    env = _call(settings, factory, render)
    try:
        return _fit(settings, env)
    except InputError:
        with contextlib.suppress(Exception):  # It may not be an env at all.
            env.close()
        raise


def _call(settings: FactorySettings, factory: Factory, render: bool) -> Any:
    kwargs: dict[str, Any] = copy.deepcopy(settings.kwargs)
    by_id = getattr(factory, "func", None) is gymnasium.make
    if render:
        choose_opengl()
        takes = inspect.signature(factory).parameters.values()
        if any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in takes):
            kwargs["render_mode"] = "rgb_array"
    try:
        return factory(**kwargs)
    except Exception as error:
        # Anything else from the user's own code deserves its traceback, and another try.
        wrong_keyword = isinstance(error, TypeError) and _SIGNATURE_ERROR.search(str(error))
        mistake = wrong_keyword or isinstance(error, gymnasium.error.Error | ImportError)
        if not mistake and (names_code(settings.id) or not by_id):
            raise
        given = f" with env.kwargs {settings.kwargs}" if settings.kwargs else ""
        reason = in_one_line(error)
        raise InputError(f"can't make the env '{settings.id}'{given}: {reason}") from error


def _fit(settings: FactorySettings, given: Any) -> Made:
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
    return Made(env, task_return, bypassed)
