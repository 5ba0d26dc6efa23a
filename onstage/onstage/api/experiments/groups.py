"""Finding runs, putting the seeds of one setting together, and naming each group."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onstage.api.experiments.seed_folder import SeedFolder
from onstage.config.resuming import NO_EFFECT_ON_RESULT, file_name
from onstage.config.sources import by_dotted_key
from onstage.config.yaml_text import read_file
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import essence
from onstage_protos.runtime.text import printable

_CHANGE_THE_SPEED = {"actor.processes", "actor.threads", "run.threads", "run.device"}
_NOT_COMPARED = (NO_EFFECT_ON_RESULT - _CHANGE_THE_SPEED) | {"run.seed"}
_NAMED_FIRST = ("env.id", "algo.name", "algo.model", "pbt.enabled")
_MOST_KEYS_IN_A_LABEL = 3
_LONGEST_VALUE = 40

Flat = dict[str, Any]


@dataclass
class Group:
    """Seeds of one setting, or the runs that the user gave one label."""

    runs: list[RunFolder]
    path: Path
    """The folder of its seeds, or of its first run."""
    label: str = ""


def find_groups(paths: Sequence[Path], labels: Sequence[str] = ()) -> tuple[list[Group], list[str]]:
    """The labelled groups, and the settings that differ between them but are in no label.

    Args:
        paths: run folders, folders of seeds, and folders that hold those.
        labels: none, or one for each path. Paths with the same label make one group.
    """
    if labels:
        return _as_labelled(paths, labels), []
    found = _without_repeats([group for path in paths for group in _groups_in(path)])
    groups = _with_seeds_together(found)
    return groups, _label(groups)


def _groups_in(path: Path) -> list[Group]:
    if not path.is_dir():
        raise InputError(f"there is no run folder at {path}")
    if own := _group_at(path):
        return [own]
    inside = [group for child in sorted(path.iterdir()) if (group := _group_at(child))]
    if not inside:
        raise InputError(
            f"{path} is not a run folder, and holds none. Give the folder of a run or of seeds"
        )
    return inside


def _group_at(path: Path) -> Group | None:
    if (seeds := SeedFolder(path)).exists:
        return Group(list(seeds.runs().values()), path)
    if (run := RunFolder(path)).record.is_file() or run.metrics.is_file():
        run.read_record()  # It refuses a newer format.
        return Group([run], path)
    return None


def _without_repeats(groups: Sequence[Group]) -> list[Group]:
    """A run that is given twice must not count as two seeds."""
    seen = set()
    for group in groups:
        group.runs = [run for run in group.runs if run.path.resolve() not in seen]
        seen |= {run.path.resolve() for run in group.runs}
    return [group for group in groups if group.runs]


def _as_labelled(paths: Sequence[Path], labels: Sequence[str]) -> list[Group]:
    if len(labels) != len(paths):
        raise InputError(f"give a label for each of the {len(paths)} folders, not {len(labels)}")
    groups: dict[str, Group] = {}
    for path, label in zip(paths, labels, strict=True):
        group = groups.setdefault(label, Group([], path, label))
        found = _without_repeats([group, *_groups_in(path)])
        group.runs = [run for each in found for run in each.runs]
    return list(groups.values())


def _with_seeds_together(found: Sequence[Group]) -> list[Group]:
    """Single runs with the same settings make a group. A seed that comes again begins another."""
    groups: list[Group] = []
    of_single_runs: list[tuple[Group, Flat, list[Any]]] = []
    for each in found:
        settings = _read_settings(each)
        seed = settings.get("run.seed")
        if SeedFolder(each.path).exists or seed is None:
            groups.append(each)
            continue
        for group, its_settings, seeds in of_single_runs:
            if its_settings == _compared(settings) and seed not in seeds:
                group.runs += each.runs
                seeds.append(seed)
                break
        else:
            groups.append(each)
            of_single_runs.append((each, _compared(settings), [seed]))
    return groups


def _read_settings(group: Group) -> Flat:
    """As they are stored, by dotted key. Nothing is imported, so anybody's run can be read."""
    return next((_settings_of(run) for run in group.runs if run.config.exists()), {})


def _settings_of(run: RunFolder) -> Flat:
    sections = {k: v for k, v in read_file(run.config)[0].items() if isinstance(v, dict)}
    return {key: essence(value) for key, value in by_dotted_key(sections).items()}


def differing_settings(seeds: Sequence[RunFolder]) -> list[str]:
    """The keys that bear on the result, and that the seeds of one folder do not share."""
    settings = [
        {key: file_name(value) for key, value in _compared(_settings_of(run)).items()}
        for run in seeds
        if run.config.exists()
    ]
    ignored = (*NO_EFFECT_ON_RESULT, "env.script_state")
    return [key for key in _differences(settings) if not key.startswith(ignored)]


def how_seeds_differ(keys: Sequence[str]) -> str:
    return printable(f"differ in {', '.join(keys)}, so their spread is not due to the seed alone.")


def _compared(settings: Flat) -> Flat:
    ignored = set(_NOT_COMPARED)
    if not settings.get("pbt.enabled"):
        ignored |= {key for key in settings if key.startswith("pbt.")} - {"pbt.enabled"}
    return {key: value for key, value in settings.items() if key not in ignored}


def _leaves(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _leaves(f"{key}.{name}", inner)
    else:
        yield key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _differences(settings: Sequence[Flat]) -> dict[str, list[str | None]]:
    """Each key that differs, with every group's value. None where there is no such setting."""
    differing: dict[str, list[str | None]] = {}
    keys = dict.fromkeys(key for each in settings for key in each)
    for key in sorted(keys, key=lambda key: key not in _NAMED_FIRST):
        # Another algorithm, env or release may lack a setting. That is no difference in itself.
        leaves = [dict(_leaves(key, each[key])) if key in each else None for each in settings]
        for leaf in dict.fromkeys(leaf for each in leaves for leaf in each or ()):
            values = [None if each is None else each.get(leaf, "unset") for each in leaves]
            if len(set(values) - {None}) > 1:
                differing[leaf] = values
    return differing


def _telling_apart(differing: Mapping[str, Sequence[str | None]]) -> list[str]:
    """All the keys if they are few, and otherwise those that it takes to tell the groups apart."""
    if len(differing) <= _MOST_KEYS_IN_A_LABEL:
        return list(differing)
    chosen, kinds = list[str](), 1
    for key in differing:
        with_it = len(set(zip(*(differing[each] for each in [*chosen, key]), strict=True)))
        if with_it > kinds and len(chosen) < _MOST_KEYS_IN_A_LABEL:
            chosen, kinds = [*chosen, key], with_it
    return chosen


def _label(groups: Sequence[Group]) -> list[str]:
    """Labels the groups, and returns the differing keys that the labels leave out."""
    differing = _differences([_compared(_read_settings(group)) for group in groups])
    keys = _telling_apart(differing)
    labels = [
        ", ".join(
            f"{key}={_short(value)}" for key in keys if (value := differing[key][i]) is not None
        )
        for i in range(len(groups))
    ]
    for group, label, name in zip(groups, labels, _folder_names(groups), strict=True):
        if not label:
            group.label = name
        else:
            group.label = label if labels.count(label) == 1 else f"{name}: {label}"
    return [key for key in differing if key not in keys]


def _short(value: str) -> str:
    return value if len(value) <= _LONGEST_VALUE else "…" + value[1 - _LONGEST_VALUE :]


def _folder_names(groups: Sequence[Group]) -> list[str]:
    """Each group's path, less what they all share."""
    paths = [group.path.resolve() for group in groups]
    shared = Path(os.path.commonpath([path.parent for path in paths]))
    return [str(path.relative_to(shared)) for path in paths]


def env_of(groups: Sequence[Group]) -> str:
    """The env's id if all the groups share it, less the folder of a user's file."""
    names = {str(_read_settings(group).get("env.id", "")) for group in groups}
    name = names.pop() if len(names) == 1 else ""
    return Path(name).name if ".py:" in name else name
