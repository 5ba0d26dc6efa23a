"""Finds what in a level affects play and is not simulated, so that the level can be refused."""

import re
from collections import defaultdict
from collections.abc import Iterator

from onstage_envs.tasks.dash.game.objects import MODES, SHAPES, SPEEDS, WAVE, WAVE_PORTAL
from onstage_envs.tasks.dash.levels import catalogue
from onstage_envs.tasks.dash.levels.text import NO_TOUCH, Entry, X, Y
from onstage_protos.runtime.errors import InputError

_ALL_MODES = (*MODES, "robot", "spider", "swing")
_HEADER_KEYS_IN_PLAY = ("kA2", "kA3", "kA4", "kA11")

# What a header key turns on when it is not 0.
_HEADER_SWITCHES = {
    "kA8": "dual mode",
    "kA20": "reversed play",
    "kA22": "platformer mode",
    "kA29": "rotated play",
    "kA36": "another starting place",
}
# Song, scenery and mirroring, and options for what is refused anyway (two players, robots,
# moving objects, platformers, start positions) or finer than the simulator's contacts.
_HARMLESS_HEADER_KEYS = frozenset(
    f"kA{number}"
    for numbers in (
        (1, 5, 6, 7, 12, 13, 14, 15, 16, 17, 18, 25, 28, 46),
        (9, 10, 19, 21, 26, 27, 31, 32, 33, 34, 35, 37, 38, 39, 40, 41, 42, 43, 45, 48),
    )
    for number in numbers
)

# What an object's key makes of it when it is not 0.
_OBJECT_SWITCHES = {
    "62": "object that waits for a trigger",
    "99": "object that acts more than once",
    "111": "portal with no corridor",
    "117": "object that reverses play",
    "131": "skewed object",
    "132": "skewed object",
    "134": "passable block",
}
_GROUP_KEYS = ("33", "57", "274")
_TARGET_GROUP, _GROUP_REMAPS = "51", "442"

_MOST_KINDS_NAMED = 12


def is_untouchable(thing: Entry) -> bool:
    """Whether an object that has a hitbox is marked as decoration."""
    has_hitbox = thing.id in SHAPES or thing.id in catalogue.UNSIMULATED_SHAPES
    return has_hitbox and bool(thing.number(NO_TOUCH))


def may_affect_play(thing: Entry) -> bool:
    return not (thing.id in catalogue.COSMETIC or is_untouchable(thing))


def refuse_unsimulated(header: Entry, suspects: list[Entry]) -> None:
    """Names each kind of thing that is missing, and the first place that needs it.

    Args:
        suspects: the level's objects that `may_affect_play`.
    """
    has_wave = header.number("kA2") == WAVE or any(
        thing.id in SHAPES and SHAPES[thing.id].kind == WAVE_PORTAL for thing in suspects
    )
    if not has_wave:
        suspects = [thing for thing in suspects if thing.id != catalogue.WAVE_MODIFIER]
    missing = [*_in_header(header), *_in_objects(suspects)]
    if len(missing) > _MOST_KINDS_NAMED:
        missing[_MOST_KINDS_NAMED:] = [f"and {len(missing) - _MOST_KINDS_NAMED} other kinds"]
    if missing:
        raise InputError(f"it uses features that are not simulated: {'; '.join(missing)}")


def _in_header(header: Entry) -> Iterator[str]:
    mode, speed = header.number("kA2"), header.number("kA4")
    if mode not in range(len(MODES)):
        name = _ALL_MODES[int(mode)] if mode in range(len(_ALL_MODES)) else f"number {mode:g}"
        yield f"{name} mode (header key kA2)"
    if speed not in range(len(SPEEDS)):
        yield f"speed number {speed:g} (header key kA4)"
    for key in header.pairs:
        is_known = key in _HEADER_KEYS_IN_PLAY or key in _HARMLESS_HEADER_KEYS
        if not is_known and re.fullmatch(r"kA\d+", key) and header.is_on(key):
            yield f"{_HEADER_SWITCHES.get(key, 'an unknown option')} (header key {key:.20})"


def _in_objects(suspects: list[Entry]) -> Iterator[str]:
    groups_in_play = {
        group
        for thing in suspects
        if thing.id not in catalogue.ACTS_ON_A_GROUP
        for group in _groups(thing)
    }
    places = defaultdict(list)
    for thing in sorted(suspects, key=lambda thing: (thing.number(X), thing.number(Y))):
        for kind, key in _unsimulated_in(thing, groups_in_play):
            label = f"id {thing.id}, key {key}" if key else f"id {thing.id}"
            places[kind].append(f"({label}) at x = {thing.number(X):g}, y = {thing.number(Y):g}")
    for kind, (first, *others) in places.items():
        yield f"{kind} {first}" + (f", and {len(others):,} more" if others else "")


def _groups(thing: Entry) -> set[str]:
    groups = {group for key in _GROUP_KEYS for group in thing.pairs.get(key, "").split(".")}
    return groups - {"", "0"}


def _unsimulated_in(thing: Entry, groups_in_play: set[str]) -> Iterator[tuple[str, str | None]]:
    """Yields the name of each unsimulated feature, and the key that turns it on, if any."""
    if thing.id in SHAPES:
        for key, kind in _OBJECT_SWITCHES.items():
            if thing.number(key):
                yield kind, key
    elif name := catalogue.ACTS_ON_A_GROUP.get(thing.id):
        if str(int(thing.number(_TARGET_GROUP))) in groups_in_play:
            yield f"{name} on an object in play", _TARGET_GROUP
        if thing.pairs.get(_GROUP_REMAPS):
            yield f"{name} that redirects others", _GROUP_REMAPS
    else:
        yield catalogue.UNSIMULATED.get(thing.id, "unknown object"), None
