"""Finds a user's env: a Gymnasium id, `module:factory`, `file.py:factory` or a registered name."""

import contextlib
import copy
import os
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PrivateAttr, field_validator

from onstage_envs.action_history import HistorySettings
from onstage_envs.adapters.jax.names import is_jax_id, jax_factory, seems_to_make_jax_envs
from onstage_envs.adapters.suites.known import advice_on_suites, is_atari, register_suite
from onstage_envs.env import ON_JAX, Env, EnvSettings
from onstage_envs.physics.settings import ENVS_FOR_A_GPU, TaskSettings
from onstage_envs.physics.task import Task
from onstage_envs.realtime.driver import Driver
from onstage_envs.registry import BUILT_IN, find_builder, settings_class
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.user_code import (
    find_code,
    find_module,
    from_any_folder,
    in_one_line,
    names_code,
)

Factory = Callable[..., Any]

_ONLY_WHERE_REGISTERED = " A name that a script registered is known only in that script."

IN_THIS_PROCESS: dict[str, Factory] = {}
"""Factories that no other process could import, such as a notebook's, by name."""

_WORKING_FOLDERS: dict[str, Path] = {}
"""For each module or file that called `chdir` on import, the folder that it changed to."""

AGREED_STATES: set[tuple[str, ...]] = set()
"""The (id, *script_state) tuples that have already been verified in this process.

They are not verified again, since running an env may change the state that it reads.
"""


class FactorySettings(HistorySettings):
    """The `env` section for a user's own env or `Task`."""

    # An actor's spec shows how many agents its env has, and `for_agents` leaves the task as it is.
    LOCAL = HistorySettings.LOCAL | {"multi_agent"}
    MUTABLE = ("kwargs",)

    kwargs: dict[str, JsonValue] = Field(
        {},
        description="Keyword arguments for `gymnasium.make`, or for your class or factory. On a "
        "resume or in `onstage eval`, they are merged key by key into the run's arguments. `{}` "
        "clears the run's arguments.",
    )
    action_repeat: int = Field(
        1,
        ge=1,
        le=1000,
        description="Number of env steps for which each action is repeated. Their rewards are "
        "summed, and they count as one step of the run. An action mask that forbids the action "
        "ends the repeat early.",
    )
    leave_out: tuple[str, ...] = Field(
        (),
        description="Keys of a Dict observation to hide from the networks, such as `[mission]`. "
        "Join nested keys with dots.",
    )
    action_mask: bool | None = Field(
        None,
        description="Whether to use the env's action masks. `null` uses them if Onstage finds "
        "any. Set `true` if Onstage misses your env's masks, or `false` to ignore "
        "them.",
    )
    multi_agent: bool | None = Field(
        None,
        description="Whether the env has several agents. `null` means yes for a PettingZoo env. "
        "With MADDPG, `null` also means yes if the observation and action spaces have an entry "
        "for each agent.",
    )
    ends_when: Literal["auto", "any", "all"] = Field(
        "auto",
        description="Whether a multi-agent episode ends when `any` agent is done, or when `all` "
        "are. `auto` lets a PettingZoo env decide, and means `any` for other envs. "
        "Turn-based envs ignore this setting.",
    )
    out_penalty: NonNegativeFloat = Field(
        1.0,
        description="Penalty for an agent that is done while others play on, with "
        "`env.ends_when=all`. `onstage eval` leaves it out, unless you set it in that command.",
    )
    mapper: str | None = Field(
        None,
        description="Lets each agent's policy output numbers in [-1, 1], whatever its action "
        "space. `bins` cuts that range evenly into the discrete actions. Your own "
        "`module:function` may convert them instead. `null` uses the env's spaces.",
    )
    script_state: tuple[str, ...] = Field(
        (),
        description="`onstage.train` sets it to detect changes that your script made to the env's "
        "code, such as to a global variable. Commands that lack those changes then stop. `[]` "
        "skips the check.",
    )
    _insists_on_length: bool = PrivateAttr(True)

    @field_validator("id", "mapper")
    @classmethod
    def _holds_from_any_folder(cls, given: str | None) -> str | None:
        return from_any_folder(given)

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """What a task's fingerprint leaves out. Stored fingerprints depend on this staying so."""
        return super().defaults() | {"ends_when": "any"}

    @property
    def insists_on_length(self) -> bool:
        """Whether to refuse an `episode_length` that exceeds a limit in the env's own code."""
        return self._insists_on_length

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        """A stored run is evaluated as it was trained, even if the env's own limit was shorter.

        The returns are the env's own, with no `out_penalty`.
        """
        settings = self.model_copy(update={} if "out_penalty" in given else {"out_penalty": 0.0})
        settings._insists_on_length = "episode_length" in given
        return settings

    def for_agents(self, several: bool) -> Self:
        """Two-dimensional or Tuple spaces may be one agent's, or have an entry for each agent."""
        if several or self.multi_agent is not None:
            return self
        return self.model_copy(update={"multi_agent": False})

    def check(self) -> None:
        self._require_script_state()
        if self._names_subclass_of(Driver):
            raise InputError(
                "that class is a driver for a device, not an env. Use: onstage train device "
                f"device.driver={self.id}"
            )
        if self._names_subclass_of(Task):
            self._as_task().check()
        elif self.backend in ON_JAX and not self.runs_in_jax():
            raise InputError(
                f"'env.backend' can be {self.backend} only for an onstage.Task or a JAX env"
            )
        if self.mapper and self.mapper != "bins":
            find_mapper(self.mapper)

    def runs_in_jax(self) -> bool:
        """Whether it seems to be an env of MuJoCo Playground, Brax or Gymnax."""
        return seems_to_make_jax_envs(find_factory(self.id))

    def steps_one_by_one(self) -> bool:
        return not (self._names_subclass_of(Task) or self.runs_in_jax())

    def choose_backend(self, count: int) -> str:
        if self.backend == "auto" and count >= ENVS_FOR_A_GPU and self._names_subclass_of(Task):
            return self._as_task().choose_backend(count)
        return super().choose_backend(count)

    def gpu_backend(self) -> str | None:
        return self._as_task().gpu_backend() if self._names_subclass_of(Task) else None

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        self.check()
        if self._names_subclass_of(Task):
            return self.with_history(self._as_task().build(count, threads, render))
        batch = find_builder("gymnasium")(self, find_factory(self.id), count, render)
        return self.with_history(batch)

    def _require_script_state(self) -> None:
        if not self.script_state or (self.id, *self.script_state) in AGREED_STATES:
            return
        from onstage_envs.adapters.fingerprint import fingerprint

        here = fingerprint(find_factory(self.id))
        changed = []
        for entry in self.script_state:
            name, _, checksum = entry.rpartition("=")
            if here.get(name, "") != checksum:
                changed.append(name)
        if changed:
            raise InputError(
                f"'{self.id}' is another env here than in training, where a script had changed "
                f"{name_differences(changed, here)}. Call Onstage from a script that makes the "
                "same changes, or set 'env.script_state=[]' to use the env without them"
            )
        AGREED_STATES.add((self.id, *self.script_state))

    def _names_subclass_of(self, kind: type) -> bool:
        factory = find_factory(self.id)
        return isinstance(factory, type) and issubclass(factory, kind)

    def _as_task(self) -> TaskSettings:
        if self.leave_out:
            raise InputError(
                "env.leave_out is for a Dict observation, and an onstage.Task has none"
            )
        if self.action_repeat != 1 or self.multi_agent or self.mapper:
            raise InputError(
                "an onstage.Task does not support env.action_repeat, env.multi_agent or "
                "env.mapper. To repeat actions, set the task's `substeps`"
            )
        return _OwnTaskSettings(**self.model_dump(include={*EnvSettings.model_fields, "kwargs"}))


class _OwnTaskSettings(TaskSettings):
    kwargs: dict[str, JsonValue]

    def task(self, count: int = 1) -> Task:
        try:
            factory = find_factory(self.id)
            with contextlib.chdir(working_folder(self.id)):
                task = factory(**copy.deepcopy(self.kwargs))
        except Exception as error:
            raise InputError(f"can't make the task '{self.id}': {in_one_line(error)}") from error
        if not hasattr(getattr(task, "model", None), "actuator_ctrlrange"):
            raise InputError(f"the task '{self.id}' needs a `model`, which is a mujoco.MjModel")
        low, high = task.action_bounds()
        if not len(low) or any(least >= most for least, most in zip(low, high, strict=True)):
            raise InputError(f"the task '{self.id}' needs actuators, each with a ctrlrange")
        return task


def as_in_format_1(env: Mapping[str, Any]) -> dict[str, Any]:
    """The `env` section of a run of format 1, with what has since become a default turned off."""
    env_id = env.get("id")
    if not isinstance(env_id, str):
        return dict(env)
    if env_id in BUILT_IN:
        return {**settings_class(env_id).as_in_format_1(), **env}
    raw_frames = {"preprocess": False} if is_atari(env_id) else {}
    return {"action_mask": False, **raw_frames, **env}


def name_differences(names: Sequence[str], fingerprint: Container[str]) -> str:
    """Lists the names that differ, for an error message.

    Names that `fingerprint` lacks are left out if there are others, which are usually their cause.
    """
    return ", ".join([name for name in names if name in fingerprint] or names)[:300]


def known_names() -> list[str]:
    """Every id that names an env without naming code."""
    import gymnasium

    return [*BUILT_IN, *IN_THIS_PROCESS, *gymnasium.registry]


def is_known(env_id: str) -> bool:
    """Whether a plain id is a known env. Imports the id's suite if that is needed to tell."""
    if is_jax_id(env_id):
        return True
    if env_id not in known_names():
        register_suite(env_id)
    return env_id in known_names()


def advice_on_unknown(env_id: str, others: Sequence[str] = ()) -> str:
    """Sentences to follow "unknown env". `others` are more names that may have been meant."""
    return advice_on_suites(env_id) or suggestion(env_id, [*others, *known_names()])


def find_factory(env_id: str) -> Factory:
    folder = Path.cwd()
    factory = IN_THIS_PROCESS.get(env_id) or find_code(env_id)
    if Path.cwd() != folder:
        _WORKING_FOLDERS[env_id.rpartition(":")[0]] = Path.cwd()
        os.chdir(folder)
    if callable(factory):
        return factory
    import gymnasium

    name = env_id.rpartition(":")[2]
    if is_known(name) and name in gymnasium.registry:
        return partial(gymnasium.make, name, disable_env_checker=True)
    if named := jax_factory(env_id):
        return named
    if names_code(env_id):
        advice = suggestion(name, [*dir(find_module(env_id)), *gymnasium.registry])
    else:
        advice = advice_on_unknown(env_id) + _ONLY_WHERE_REGISTERED
    raise InputError(f"unknown env '{env_id}'.{advice}")


def working_folder(env_id: str) -> Path:
    """The working folder for making and running the env. Call `find_factory` first."""
    return _WORKING_FOLDERS.get(env_id.rpartition(":")[0], Path.cwd())


def find_mapper(given: str) -> Factory:
    if not callable(mapper := find_code(given)):
        raise InputError(f"env.mapper is '{given}', which is neither bins nor a module:function")
    return mapper
