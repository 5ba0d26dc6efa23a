"""Writes docs/all-settings.md from the settings' own descriptions. `make settings` runs it."""

import json
from pathlib import Path
from typing import Literal, NamedTuple, get_args, get_origin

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

An env or an algorithm has the settings of every table whose heading includes it.
"""

GYMNASIUM, ATARI = "Pendulum-v1", "ALE/Pong-v5"
LOCOMOTION = ("halfcheetah", "hopper", "walker2d", "ant", "humanoid")
WALKING = ("joystick", "terrain", "arena")

ENV_TABLES = {
    "Every env": (GYMNASIUM, ATARI, *registry.BUILT_IN),
    "Gymnasium envs and your own, Atari included": (GYMNASIUM, ATARI),
    "Gymnasium envs and your own, other than Atari": (GYMNASIUM,),
    "Atari": (ATARI,),
    "HalfCheetah, Hopper, Walker2d, Ant and Humanoid": LOCOMOTION,
    "Every legged robot's task": (*WALKING, "getup", "jump"),
    "`joystick`, `terrain` and `arena`": WALKING,
    "`terrain` and `arena`": ("terrain", "arena"),
    "The game": ("dash", "dash-live"),
}

ALGORITHM_TABLES = {
    "Every algorithm": tuple(algorithms.ALGORITHMS),
    "PPO": ("ppo",),
    "Snippet-PPO": ("snippet-ppo",),
    "DQN, SAC, frugal SAC, TD3 and MADDPG": ("dqn", "sac", "frugal-sac", "td3", "maddpg"),
    "DQN and PQN": ("dqn", "pqn"),
    "SAC, frugal SAC, TD3 and MADDPG": ("sac", "frugal-sac", "td3", "maddpg"),
    "SAC and frugal SAC": ("sac", "frugal-sac"),
    "TD3 and MADDPG": ("td3", "maddpg"),
}


class Setting(NamedTuple):
    key: str
    description: str


Defaults = dict[Setting, str]


def read_defaults(section: str, settings: Settings) -> Defaults:
    defaults = {}
    for name, value in settings.model_dump(mode="json").items():
        field = type(settings).model_fields[name]
        description = field.description or ""
        choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
        if any(str(choice) not in description for choice in choices):
            description += f" Values: {', '.join(f'`{choice}`' for choice in choices)}."
        defaults[Setting(f"{section}.{name}", description)] = f"`{json.dumps(value)}`"
    return defaults


def describe_default(by_kind: dict[str, str]) -> str:
    """The most common default, and then each other with the envs or algorithms that have it."""
    kinds_with: dict[str, list[str]] = {}
    for kind, default in by_kind.items():
        kinds_with.setdefault(default, []).append(kind)
    usual, *others = sorted(kinds_with, key=lambda default: -len(kinds_with[default]))
    exceptions = [f"{default} for {', '.join(kinds_with[default])}" for default in others]
    return "; ".join([usual, *exceptions])


def table(heading: str, defaults: Defaults) -> str:
    rows = [f"| `{key}` | {value} | {text} |\n" for (key, text), value in defaults.items()]
    return f"{heading}\n\n| setting | default | meaning |\n|---|---|---|\n{''.join(rows)}"


def shared_tables(kinds: dict[str, Defaults], headings: dict[str, tuple[str, ...]]) -> list[str]:
    """Lists each setting under the first heading whose kinds all have it, or else by its kind."""
    unlisted = {kind: dict(defaults) for kind, defaults in kinds.items()}
    tables = []
    for heading, members in (headings | {f"`{kind}`": (kind,) for kind in kinds}).items():
        rows = {}
        for setting in list(unlisted[members[0]]):
            if all(setting in unlisted[kind] for kind in members):
                by_kind = {kind: unlisted[kind].pop(setting) for kind in members}
                rows[setting] = "none" if setting.key == "env.id" else describe_default(by_kind)
        if rows:
            tables.append(table(f"### {heading}", rows))
    return tables


def as_markdown() -> str:
    envs = {
        env_id: read_defaults("env", registry.parse_env({"id": env_id}))
        for env_id in ENV_TABLES["Every env"]
    }
    algos = {
        name: read_defaults("algo", algorithms.settings_class(name).parse("algo", {}))
        for name in algorithms.ALGORITHMS
    }
    config = resolve(GYMNASIUM, {})
    return "\n".join(
        [
            OPENING,
            table("## The run", read_defaults("run", config.run)),
            table("## Actors", read_defaults("actor", config.actor)),
            "## Algorithms\n",
            *shared_tables(algos, ALGORITHM_TABLES),
            "## Envs\n",
            *shared_tables(envs, ENV_TABLES),
            table("## Curricula", read_defaults("curriculum", config.curriculum)),
            table("## Populations", read_defaults("pbt", config.pbt)),
            table("## Devices", read_defaults("device", config.device)),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(as_markdown(), encoding="utf-8")
