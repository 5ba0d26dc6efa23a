"""Recognizes envs written for an API other than Gymnasium's, so that the error can say which."""

import re
import traceback
from typing import Any

import gymnasium

from onstage_protos.runtime.errors import InputError

_OLD_API_ERROR = re.compile(
    r"values to unpack|cannot unpack|reset\(\) got an unexpected keyword argument '(seed|options)'"
)
_ENV_CALL = re.compile(r"\.(step|reset)\(")


def old_api(env_id: str, evidence: str) -> InputError:
    return InputError(
        f"the env '{env_id}' uses Gym's old API: {evidence}. In Gymnasium's, reset(seed=None, "
        "options=None) returns (observation, info), and step returns (observation, reward, "
        "terminated, truncated, info)"
    )


def refuse_old_api_error(env_id: str, error: Exception) -> None:
    """Raises InputError if `error` is from a call of step or reset, at any depth of wrappers."""
    line = traceback.extract_tb(error.__traceback__)[-1].line or ""
    if _OLD_API_ERROR.search(str(error)) and (call := _ENV_CALL.search(line)):
        raise old_api(env_id, f"a call of {call[1]} failed ({error})") from error


def reset_result(env_id: str, result: Any) -> tuple[Any, Any]:
    """Checks that `reset` returned an observation and an info, and returns them."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not is_pair or isinstance(result[1], int | float) or hasattr(result[1], "dtype"):
        raise old_api(env_id, "its reset returns only an observation")
    return result[0], result[1]


def refuse_vector_env(env_id: str, env: Any) -> None:
    """For one that is of none of the kinds in vector/apis.py."""
    copies = getattr(env, "num_envs", None)
    if isinstance(env, gymnasium.Env):  # As Isaac Lab's are.
        batched = hasattr(env, "all_env_ids") or hasattr(env, "single_action_space")
        is_vector = batched and copies != 1
    else:
        is_vector = copies is not None and not hasattr(env, "possible_agents")
        if hasattr(env, "all_env_ids"):
            raise InputError(
                f"'{env_id}' made an EnvPool with another API than Gymnasium's "
                f"({type(env).__name__}). Make it with envpool.make_gymnasium"
            )
    if is_vector:
        raise InputError(
            f"'{env_id}' made a vector env ({type(env).__name__}) of an unknown kind. Return a "
            "single env, a Gymnasium VectorEnv, a Stable-Baselines3 VecEnv, or an EnvPool from "
            "make_gymnasium"
        )


def require_gymnasium_env(env_id: str, env: Any) -> None:
    if isinstance(env, gymnasium.Env):
        return
    if any(base.__module__ == "gym.core" for base in type(env).__mro__):
        raise old_api(env_id, "it is a gym.Env, not a gymnasium.Env")
    raise InputError(f"'{env_id}' made a {type(env).__name__}, not a gymnasium.Env")
