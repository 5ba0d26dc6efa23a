"""Writes docs/all-settings.md from the settings' own descriptions. `make settings` runs it."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from onstage.config.sources import resolve
from onstage_envs import registry
from onstage_learner import algorithms
from onstage_protos.runtime.settings import Settings

PAGE = Path(__file__).parents[1] / "all-settings.md"

OPENING = """\
# All settings

<!-- Written by `make settings`. Edit a description in its settings class, and not here. -->

These are the defaults that apply when there is no preset. `onstage presets NAME` prints a preset's
own values. [Settings](settings.md) shows how to change them.
"""

ALGORITHMS_OPENING = f"""\
## Algorithms

`algo.name` chooses the algorithm, `{algorithms.DEFAULT}` by default. It may also name
[your own](your-algorithm.md). Find your algorithm below, and read the tables beside it. For
snippet-PPO, start with [the few settings that matter](snippet-ppo.md#the-settings-that-matter).
"""

ENVS_OPENING = """\
## Envs

Find your env below, and read the tables beside it. `hopper` is Onstage's built-in task, whereas
`Hopper-v5` is a Gymnasium env. The legged robots' [reward terms](legged.md#change-the-reward) and
[observations](legged.md#observations) are on their own page.
"""

GYMNASIUM, ATARI = "Pendulum-v1", "ALE/Pong-v5"
EXAMPLES = {GYMNASIUM: "a Gymnasium or JAX env, or your own env or task", ATARI: "an Atari game"}
"""What each of these ids stands for."""

LOCOMOTION = ("halfcheetah", "hopper", "walker2d", "ant", "humanoid")
WALKING = ("joystick", "terrain", "arena")
LEGGED = (*WALKING, "getup", "jump")

ENV_TABLES = {
    "Every env": (GYMNASIUM, ATARI, *registry.BUILT_IN),
    "Physics engine": (GYMNASIUM, ATARI, *LOCOMOTION, *LEGGED, "swing-up"),
    "Action history": (GYMNASIUM, ATARI, "swing-up", "device"),
    "Gymnasium, JAX and your own envs": (GYMNASIUM, ATARI),
    "Atari": (ATARI,),
    "Built-in locomotion tasks": LOCOMOTION,
    "Legged robots": LEGGED,
    "Walking": WALKING,
    "Rough ground": ("terrain", "arena"),
    "The course": ("terrain",),
    "The arena": ("arena",),
    "Getting up": ("getup",),
    "Jumping": ("jump",),
    "The game": ("dash", "dash-live"),
    "Pong-Duel": ("pong-duel",),
    "A device with no simulator": ("device",),
}

ALGORITHM_TABLES = {
    "Every algorithm": tuple(algorithms.ALGORITHMS),
    "PPO": ("ppo",),
    "Snippet-PPO": ("snippet-ppo",),
    "With a replay buffer": ("dqn", "sac", "frugal-sac", "td3", "maddpg"),
    "Q-learning": ("dqn", "pqn"),
    "DQN": ("dqn",),
    "PQN": ("pqn",),
    "Off-policy actor-critic": ("sac", "frugal-sac", "td3", "maddpg"),
    "SAC": ("sac", "frugal-sac"),
    "Frugal SAC": ("frugal-sac",),
    "TD3": ("td3", "maddpg"),
    "MADDPG": ("maddpg",),
}


class Setting(NamedTuple):
    key: str
    description: str


Defaults = dict[Setting, Any]
SharedDefaults = dict[Setting, dict[str, Any]]
"""Each setting's default for each kind of env or algorithm that has it."""


def read_defaults(section: str, settings: Settings, leave_out: Iterable[str] = ()) -> Defaults:
    defaults = {}
    for name, value in settings.model_dump(mode="json", exclude=set(leave_out)).items():
        field = type(settings).model_fields[name]
        description = field.description or ""
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if any(str(choice) not in description for choice in choices):
            description += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
        defaults[Setting(f"{section}.{name}", description)] = value
    return defaults


def algorithm_defaults(name: str) -> Defaults:
    settings = algorithms.settings_class(name).parse("algo", {})
    unsupported = () if settings.MEMORY else ("memory", "memory_size")
    return read_defaults("algo", settings, leave_out=("name", *unsupported))


def code(value: Any) -> str:
    """A value as you would type it, which needs no quotes."""
    text = json.dumps(value).replace('"', "")
    return f"`{text}`"


def names(kinds: Iterable[str]) -> str:
    return ", ".join(EXAMPLES.get(kind, f"`{kind}`") for kind in kinds)


def link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *others = (f"| {' | '.join(cells)} |\n" for cells in (header, *rows))
    return "".join([first, "|---" * len(header) + "|\n", *others])


def group_kinds(by_kind: dict[str, str]) -> dict[str, list[str]]:
    """Each text, with the kinds that have it."""
    kinds_with: dict[str, list[str]] = {}
    for kind, text in by_kind.items():
        kinds_with.setdefault(text, []).append(kind)
    return kinds_with


def group_by_default(by_kind: dict[str, Any]) -> dict[str, list[str]]:
    return group_kinds({kind: code(value) for kind, value in by_kind.items()})


def describe_default(by_kind: dict[str, Any]) -> str:
    """The most common default, and then each other with the envs or algorithms that have it."""
    kinds_with = group_by_default(by_kind)
    usual, *others = sorted(kinds_with, key=lambda default: -len(kinds_with[default]))
    exceptions = [f"{default} for {', '.join(kinds_with[default])}" for default in others]
    return "; ".join([usual, *exceptions])


def mapping_table(key: str, by_kind: dict[str, dict[str, Any]]) -> str:
    """The defaults of a mapping, with a row for each entry and a column for each default."""
    groups = group_by_default(by_kind).values()
    columns = [by_kind[kinds[0]] for kinds in groups]
    rows = [
        [f"`{entry}`", *(code(column[entry]) if entry in column else "-" for column in columns)]
        for entry in sorted({entry for column in columns for entry in column})
    ]
    return table([f"key of `{key}`", *map(names, groups)], rows)


def settings_table(heading: str, defaults: SharedDefaults) -> str:
    """A mapping whose default differs between kinds gets a table of its own, below."""
    rows, mappings = [], []
    for (key, description), by_kind in defaults.items():
        are_mappings = all(isinstance(value, dict) for value in by_kind.values())
        if are_mappings and len(group_by_default(by_kind)) > 1:
            default = "see below"
            mappings.append(mapping_table(key, by_kind))
        else:
            default = "required" if key == "env.id" else describe_default(by_kind)
        rows.append((f"`{key}`", default, description))
    return "\n".join([f"{heading}\n", table(("setting", "default", "meaning"), rows), *mappings])


def section_table(heading: str, section: str, settings: Settings) -> str:
    defaults = read_defaults(section, settings)
    return settings_table(heading, {setting: {section: defaults[setting]} for setting in defaults})


def shared_tables(
    key: str, kinds: dict[str, Defaults], headings: dict[str, tuple[str, ...]]
) -> list[str]:
    """An index of the tables that apply to each value of `key`, and then those tables.

    Each setting is listed under the first heading whose kinds all have it, or else by its kind.
    """
    unlisted = {kind: dict(defaults) for kind, defaults in kinds.items()}
    links: dict[str, list[str]] = {kind: [] for kind in kinds}
    tables = []
    for heading, members in (headings | {f"Only `{kind}`": (kind,) for kind in kinds}).items():
        shared = {}
        for setting in list(unlisted[members[0]]):
            if all(setting in unlisted[kind] for kind in members):
                shared[setting] = {kind: unlisted[kind].pop(setting) for kind in members}
        if shared:
            tables.append(settings_table(f"### {heading}", shared))
            for kind in members:
                links[kind].append(link(heading))
    kinds_with = group_kinds({kind: ", ".join(links[kind]) for kind in kinds})
    index = [(names(members), its_links) for its_links, members in kinds_with.items()]
    return [table((f"`{key}`", "tables"), index), *tables]


def as_markdown() -> str:
    envs = {
        env_id: read_defaults("env", registry.parse_env({"id": env_id}))
        for env_id in ENV_TABLES["Every env"]
    }
    algos = {name: algorithm_defaults(name) for name in algorithms.ALGORITHMS}
    config = resolve(GYMNASIUM, {})
    return "\n".join(
        [
            OPENING,
            section_table("## The run", "run", config.run),
            section_table("## Actors", "actor", config.actor),
            ALGORITHMS_OPENING,
            *shared_tables("algo.name", algos, ALGORITHM_TABLES),
            ENVS_OPENING,
            *shared_tables("env.id", envs, ENV_TABLES),
            section_table("## Curricula", "curriculum", config.curriculum),
            section_table("## Populations", "pbt", config.pbt),
            section_table("## Devices", "device", config.device),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(as_markdown(), encoding="utf-8")
