"""The `env` section for `dash`, and what `env.level` may name."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PrivateAttr, field_validator, model_validator

from onstage_envs.env import Env, EnvSettings
from onstage_envs.realtime.contract import Devices, Reading
from onstage_envs.registry import find_builder
from onstage_envs.tasks.dash.levels.files import pack, read_level, unpack
from onstage_envs.tasks.dash.levels.level import MAX_COORDINATE, Level
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError, require_extra, suggestion
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Share, as_list, elsewhere, name_copy

GENERATED = "generated"
MAX_INSTANCES = 64
MAX_GAME_SPEED = 16

_HELD_OUT = 10**17
"""Training plays only generated levels with numbers over twice this."""
_LEVELS = Path(__file__).parent / "levels" / "built_in"
_NUMBERED = re.compile(rf"{GENERATED}:(\d{{1,18}})")
_COPY = re.compile(r"[^/]*#(H4sI[\w=-]+)")
_MAX_COPY_BYTES = 900_000  # It has to fit in config.yaml.


def segment_name(name: str) -> str:
    """Adds the slash that a POSIX shared memory name begins with."""
    bare = name.removeprefix("/dev/shm").removeprefix("/")
    if not re.fullmatch(r"\w[\w.-]{0,199}", bare):
        raise InputError(f"{name!r:.80} can't name shared memory: use letters, digits, _ . and -")
    return f"/{bare}"


class DashSettings(EnvSettings):
    LOCAL: ClassVar[set[str]] = {
        "backend",
        "attach",
        "game_speed",
        "rewind_share",
        "rewind_seconds",
    }

    backend: Literal["auto", "cpu", "live"] = Field(  # type: ignore[assignment]
        "auto",
        description="cpu: the simulator. live: a game process for each env. auto: cpu, or attach.",
    )
    level: str = Field(
        GENERATED,
        coerce_numbers_to_str=True,
        description="A file (kept here as NAME#COPY), a built-in level, generated:N or generated.",
    )
    traits: Annotated[tuple[Share, ...], Field(min_length=8, max_length=8)] | None = Field(
        None,
        description="For generated levels: density, tightness, blocks, pads, orbs, ship, gravity "
        "and speed, from 0 to 1. null draws them for each level.",
    )
    action_repeat: int = Field(
        3,
        ge=1,
        le=60,
        description="Ticks in a step. The game has 120 a second.",
        json_schema_extra=elsewhere("frame_skip", "repeat"),
    )
    frame_stack: int = Field(1, ge=1, le=16, description="Steps that the policy sees at once.")
    sees_position: bool | None = Field(
        None,
        description="Show the policy where in the level it is. null: unless levels are generated.",
    )
    rewind_share: Share = Field(
        0.0,
        description="Share of simulated envs that practise: after a death they go back a little.",
    )
    rewind_seconds: PositiveFloat = Field(3.0, le=600, description="How far back, at most.")
    attach: tuple[str, ...] = Field(
        (),
        max_length=MAX_INSTANCES,
        description="Shared memory of running games, such as /gdrl_ipc_v3, to play in place of "
        "starting any.",
    )
    attached_length: PositiveFloat = Field(
        30_000.0,
        le=MAX_COORDINATE,
        description="The x that counts as full progress in an attached game, with no env.level.",
    )
    game_speed: PositiveFloat = Field(
        1.0, le=MAX_GAME_SPEED, description="Of the games that it starts. 1 is real time."
    )

    _held_out: bool = PrivateAttr(False)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: Any) -> Any:
        if values.get("id") == "dash-live":
            backend = values.get("backend", "auto")  # A wrong one is left, to be refused.
            backend = "live" if backend in ("auto", "cpu") else backend
            values = {**values, "id": "dash", "backend": backend}
        if values.get("sees_position") is None:  # Resolved now: a policy depends on it.
            one_level = values.get("level", GENERATED) != GENERATED or bool(values.get("attach"))
            values = {**values, "sees_position": one_level}
        return values

    @field_validator("attach", mode="before")
    @classmethod
    def _one_name_or_several(cls, names: Any) -> Any:
        return list(dict.fromkeys(segment_name(str(name)) for name in as_list(names)))

    @field_validator("level")
    @classmethod
    def _embed_level_file(cls, name: str) -> str:
        """Embeds a level file in the setting, so that other machines don't need the file."""
        if copy := _COPY.fullmatch(name):
            unpack(copy[1])
            return name
        built_in = [GENERATED, *(path.stem for path in _LEVELS.glob("*.txt"))]
        path = user_path(name)
        if _NUMBERED.fullmatch(name) or (name in built_in and not path.is_file()):
            return name
        if not path.exists():
            hint = suggestion(name, built_in) or f" Built in: {', '.join(sorted(built_in))}."
            raise InputError(f"there is no such file.{hint}")
        packed = pack(read_level(path))
        if len(packed) > _MAX_COPY_BYTES:
            raise InputError(
                f"its objects in play pack to {len(packed):,} bytes, and the limit is "
                f"{_MAX_COPY_BYTES:,}"
            )
        return name_copy(path.name, packed)

    def fixed_level(self) -> Level | None:
        """The level that is always played, or None if new levels are generated."""
        if self.level == GENERATED:
            return None
        if copy := _COPY.fullmatch(self.level):
            return unpack(copy[1])
        if number := _NUMBERED.fullmatch(self.level):
            from onstage_envs.tasks.dash.levels.generator import numbered

            return numbered(int(number[1]), self.traits)
        return read_level(_LEVELS / f"{self.level}.txt")

    def level_numbers(self, seed: int, env: int, envs: int) -> range:
        """The generated levels for one of several envs. Evaluation's from seed 0 are 0, 1, 2..."""
        first = seed * 1_000_000 % _HELD_OUT + (0 if self._held_out else 2 * _HELD_OUT)
        return range(first + env, first + _HELD_OUT, envs)

    def levels(self, numbers: range) -> Iterator[Level]:
        """The level of each attempt, in order."""
        from onstage_envs.tasks.dash.levels.generator import numbered

        fixed = self.fixed_level()
        return itertools.repeat(fixed) if fixed else (numbered(n, self.traits) for n in numbers)

    @property
    def one_level(self) -> bool:
        """Whether every attempt is on the same level.

        An attached game counts only if the run's policy expects one level, as `sees_position`
        shows.
        """
        return self.level != GENERATED or bool(self.attach and self.sees_position)

    @property
    def held_out(self) -> bool:
        """Whether generated levels are the ones that training never plays, one attempt on each."""
        return self._held_out

    @property
    def real_time(self) -> bool:
        return self.backend == "live" or (self.backend == "auto" and bool(self.attach))

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        changes: dict[str, Any] = {"rewind_share": 0.0}
        only_attached = self.attach and self.level == GENERATED
        if not (only_attached or {"backend", "attach", "id"} & set(given)):
            changes["backend"] = "cpu"
        settings = self.model_copy(update=changes)
        settings._held_out = True
        return settings

    def check(self) -> None:
        require_extra("dash", "The game", "numba")

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        self.check()
        return find_builder("dash")(self, count)

    def connect(self, count: int, seed: int) -> Devices:
        self.check()
        return find_builder("dash-live")(self, count, seed)

    def read_demonstrations(self, files: Sequence[Path]) -> tuple[EnvSpec, Iterator[list[Reading]]]:
        self.check()
        return find_builder("dash-recordings")(self, files)
