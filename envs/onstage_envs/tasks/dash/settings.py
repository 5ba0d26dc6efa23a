"""The `env` section for `dash`, and what `env.level` may name."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    PositiveFloat,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from onstage_envs.env import Env, EnvSettings, Evaluation
from onstage_envs.realtime.contract import Devices, Reading
from onstage_envs.registry import find_builder
from onstage_envs.tasks.dash.game.objects import RULES, TICKS_PER_SECOND
from onstage_envs.tasks.dash.levels.files import pack, read_level, unpack
from onstage_envs.tasks.dash.levels.level import MAX_COORDINATE, Level
from onstage_envs.tasks.dash.levels.traits import FIRST_TRAITS, TRAITS
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.errors import InputError, require_extra, suggestion
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Share, as_list, elsewhere, name_copy

if TYPE_CHECKING:
    from onstage_envs.tasks.dash.game.conditions import Conditions
    from onstage_envs.tasks.dash.perception.observation import View

GENERATED = "generated"
MAX_INSTANCES = 64
MAX_GAME_SPEED = 16

_LIVE_EVALUATION_GAMES = 12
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
        raise InputError(
            f"{name!r:.80} is not a valid shared memory name. Use letters, digits, _ . and -"
        )
    return f"/{bare}"


def _built_in_levels(rules: int) -> dict[str, Path]:
    """Some are for all rules. One that is only just passable differs a little between them."""
    folders = (_LEVELS, _LEVELS / f"rules_{rules}")
    return {path.stem: path for folder in folders for path in folder.glob("*.txt")}


class DashSettings(EnvSettings):
    LOCAL: ClassVar[set[str]] = {
        "backend",
        "attach",
        "game_speed",
        "frame_rate",
        "jitter",
        "physics_error",
        "randomize",
        "rewind_share",
        "rewind_seconds",
    }

    backend: Literal["auto", "cpu", "live"] = Field(  # type: ignore[assignment]
        "auto",
        description="`cpu` is the batched simulator. `live` runs a real-time game process for "
        "each env. `auto` is `live` if `attach` is set, and otherwise `cpu`. The id `dash-live` "
        "is short for `dash` with `live`.",
    )
    rules: int = Field(
        RULES,
        ge=1,
        le=RULES,
        description="Version of the game's physics and observation. 1 is the simpler game of "
        "release 0.1.0, with only the cube and the ship. Runs from that release use it.",
    )
    level: str = Field(
        GENERATED,
        coerce_numbers_to_str=True,
        description="The level to play: a file, a built-in level's name, `generated` for ever new "
        "levels, or `generated:N` for one of them. A run keeps its own copy of a file.",
    )
    traits: (
        Annotated[tuple[Share, ...], Field(min_length=len(FIRST_TRAITS), max_length=len(TRAITS))]
        | None
    ) = Field(
        None,
        description="Shapes generated levels. Give a list with a number from 0 to 1 for each of "
        f"{', '.join(FIRST_TRAITS)}. It may go on with {', '.join(TRAITS[len(FIRST_TRAITS) :])}, "
        "which default to 0. With `null`, each level draws its own.",
    )
    action_repeat: int = Field(
        3,
        ge=1,
        le=60,
        description="Number of ticks in an env step, for which the action is held. The game has "
        "120 ticks a second.",
        json_schema_extra=elsewhere("frame_skip", "repeat"),
    )
    frame_stack: int = Field(
        1, ge=1, le=16, description="Number of recent steps that are stacked in an observation."
    )
    sees_position: bool = Field(
        False,
        description="Add the player's position in the level to the observation. The policy then "
        "memorizes its level, and plays others badly. `null` means true when training on a single "
        "level.",
    )
    frame_rate: float = Field(
        TICKS_PER_SECOND,
        ge=30,
        le=240,
        description="Frames a second in the simulator, and in the live games that Onstage starts.",
    )
    jitter: float = Field(
        0.0,
        ge=0,
        le=0.5,
        description="Each frame is early or late by up to this share of a frame. Some frames also "
        "repeat the frame before: 1 in 50 at a jitter of 0.25.",
    )
    physics_error: float = Field(
        0.0,
        ge=0,
        le=0.02,
        description="In each attempt, gravity, jump strength and speed are each off by a random "
        "share up to this value.",
    )
    randomize: Share = Field(
        0.0,
        description="Share of simulated training attempts with a random frame rate, jitter and "
        "physics error. On a single level with `rewind_share` above 0, nothing is randomized "
        "until an attempt reaches the end.",
    )
    rewind_share: Share = Field(
        0.0,
        description="Share of simulated envs that practise: after a death, they restart shortly "
        "before it. Practice attempts are trained on, but are left out of the episode metrics.",
    )
    rewind_seconds: PositiveFloat = Field(
        3.0,
        le=600,
        description="Longest time, in game seconds, that a practising env goes back after a death.",
    )
    attach: tuple[str, ...] = Field(
        (),
        max_length=MAX_INSTANCES,
        description="Shared memory names of games that are already running, such as "
        "`/gdrl_ipc_v3`. The actor plays these games, and starts none of its own.",
    )
    attached_length: PositiveFloat = Field(
        30_000.0,
        le=MAX_COORDINATE,
        description="Length of an attached game's level, in game units, from which `progress` is "
        "computed. It is used only with `level=generated`.",
    )
    game_speed: PositiveFloat = Field(
        1.0,
        le=MAX_GAME_SPEED,
        description="Speed of the live games that Onstage starts, as a multiple of real time.",
    )

    _held_out: bool = PrivateAttr(False)

    @model_validator(mode="before")
    @classmethod
    def _fill_in(cls, values: Any) -> Any:
        if values.get("id") == "dash-live":
            backend = values.get("backend", "auto")  # A wrong one is left, to be refused.
            backend = "live" if backend in ("auto", "cpu") else backend
            values = {**values, "id": "dash", "backend": backend}
        if "sees_position" in values and values["sees_position"] is None:
            one_level = values.get("level", GENERATED) != GENERATED or bool(values.get("attach"))
            values = {**values, "sees_position": one_level}  # Now, since a policy depends on it.
        return values

    @field_validator("attach", mode="before")
    @classmethod
    def _one_name_or_several(cls, names: Any) -> Any:
        return list(dict.fromkeys(segment_name(str(name)) for name in as_list(names)))

    @field_validator("level")
    @classmethod
    def _embed_level_file(cls, name: str, info: ValidationInfo) -> str:
        """Embeds a level file in the setting, so that other machines don't need the file."""
        if copy := _COPY.fullmatch(name):
            unpack(copy[1])
            return name
        built_in = [GENERATED, *_built_in_levels(info.data.get("rules", RULES))]
        path = user_path(name)
        if _NUMBERED.fullmatch(name) or (name in built_in and not path.is_file()):
            return name
        if not path.exists():
            if name in _built_in_levels(RULES):
                raise InputError(f"this built-in level needs env.rules={RULES}")
            hint = suggestion(name, built_in) or f" Built in: {', '.join(sorted(built_in))}."
            raise InputError(f"there is no such file.{hint}")
        level = read_level(path)
        if info.data.get("rules") == 1 and (missing := level.first_use_of_later_rules()):
            raise InputError(f"env.rules=1 does not have {missing}. Train with env.rules={RULES}")
        packed = pack(level)
        if len(packed) > _MAX_COPY_BYTES:
            raise InputError(
                f"the level is too large to store in the run's config.yaml: it compresses to "
                f"{len(packed):,} bytes, and the limit is {_MAX_COPY_BYTES:,}"
            )
        return name_copy(path.name, packed)

    @model_validator(mode="after")
    def _traits_fit_the_rules(self) -> Self:
        if self.rules == 1 and any((self.traits or ())[len(FIRST_TRAITS) :]):
            raise ValueError(
                f"env.rules=1 supports only the first {len(FIRST_TRAITS)} numbers of env.traits. "
                f"Leave the others out, or use env.rules={RULES}"
            )
        return self

    def fixed_level(self) -> Level | None:
        """The level that is always played, or None if new levels are generated."""
        if self.level == GENERATED:
            return None
        if number := _NUMBERED.fullmatch(self.level):
            return self.generated(int(number[1]))
        if copy := _COPY.fullmatch(self.level):
            level = unpack(copy[1])
        else:
            level = read_level(_built_in_levels(self.rules)[self.level])
        return dataclasses.replace(level, rules=self.rules)

    def generated(self, number: int) -> Level:
        from onstage_envs.tasks.dash.levels.generator import numbered

        return numbered(number, self.traits, self.rules)

    def conditions(self) -> "Conditions":
        from onstage_envs.tasks.dash.game.conditions import Conditions

        return Conditions(self.frame_rate, self.jitter, self.physics_error)

    def view(self) -> "View":
        from onstage_envs.tasks.dash.perception.observation import View

        return View(self.rules, self.sees_position)

    def spec(self) -> EnvSpec:
        size = self.frame_stack * self.view().size
        return EnvSpec(
            observations={"policy": Space(kind="box", shape=(size,))},
            action=Space(kind="discrete", dtype="int64", counts=(2,), starts=(0,)),
        )

    @classmethod
    def as_in_format_1(cls) -> dict[str, Any]:
        return {"rules": 1}

    def level_numbers(self, seed: int, env: int, envs: int) -> range:
        """The generated levels for one of several envs. Evaluation's from seed 0 are 0, 1, 2..."""
        first = seed * 1_000_000 % _HELD_OUT + (0 if self._held_out else 2 * _HELD_OUT)
        return range(first + env, first + _HELD_OUT, envs)

    def levels(self, numbers: range) -> Iterator[Level]:
        """The level of each attempt, in order."""
        fixed = self.fixed_level()
        return itertools.repeat(fixed) if fixed else map(self.generated, numbers)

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
        changes: dict[str, Any] = {"rewind_share": 0.0, "randomize": 0.0}
        only_attached = self.attach and self.level == GENERATED
        if not (only_attached or {"backend", "attach", "id"} & set(given)):
            changes["backend"] = "cpu"
        settings = self.model_copy(update=changes)
        settings._held_out = True
        return settings

    def evaluation(self) -> Evaluation:
        return Evaluation(envs=_LIVE_EVALUATION_GAMES if self.real_time else None)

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
