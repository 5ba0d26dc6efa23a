"""Records the solver, a policy or a live instance, as a slot for each frame."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, repeat

from onstage_envs.tasks.dash.frames import X
from onstage_envs.tasks.dash.game.conditions import Conditions
from onstage_envs.tasks.dash.levels.level import Level
from onstage_envs.tasks.dash.live.finish import FinishLine
from onstage_envs.tasks.dash.live.instance import Game
from onstage_envs.tasks.dash.live.segment import RingReader, Segment
from onstage_envs.tasks.dash.live.stream import TickStream
from onstage_envs.tasks.dash.search.solver import Teacher, UnpassableError, solve
from onstage_envs.tasks.dash.settings import DashSettings
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

log = logging.getLogger("onstage.env")

_WATCH_SECONDS = 0.05

Decide = Callable[[Game, Array, bool], int]
"""From the game, the observation and the next tick's button, to an action."""


def _play(level: Level, settings: DashSettings, decide: Decide) -> Iterator[Array]:
    """One attempt, with the timing of a live instance that is always answered in time."""
    game, stream = Game(repeat(level), settings.conditions()), TickStream(settings)
    held = wanted = False
    while True:
        slot = game.advance(held)
        yield slot.copy()
        if slot["dead"] or slot["level_done"]:
            return
        held = wanted
        for reading in stream.take(slot["frame"], bool(slot["input"]), False, False):
            if reading.truncated:
                return
            wanted = decide(game, reading.obs["policy"], held) > 0


def by_policy(level: Level, settings: DashSettings, policy: Callable[[Array], int]) -> list[Array]:
    return list(_play(level, settings, lambda _game, obs, _held: policy(obs)))


def by_solver(level: Level, settings: DashSettings) -> list[Array]:
    """Records the teacher, who leaves room for error. If it fails, records any way that clears."""
    teacher = Teacher(settings.action_repeat)
    slots = list(
        _play(level, settings, lambda game, _, held: teacher(game.player, game.objects, held))
    )
    if slots[-1]["level_done"]:
        return slots
    try:
        presses = solve(level, settings.action_repeat)
    except UnpassableError as error:
        raise InputError(f"there is nothing to record: {error}") from None
    game, slots = Game(repeat(level), Conditions()), []
    for held in chain(presses.tolist(), repeat(False)):
        slots.append(game.advance(held).copy())
        if slots[-1]["level_done"] or slots[-1]["dead"]:
            break
    return slots


def by_watching(name: str, stop: threading.Event) -> Iterator[Array]:
    """Records the game on `name` until it ends or `stop` is set, and presses nothing."""
    segment = Segment.attach(name, drive=False)
    if segment is None:
        raise InputError(f"no game is publishing on {name}. Start it first")
    try:
        reader, ours = RingReader(segment), segment.has_publisher()
        log.info("Recording the game on %s. Ctrl-C saves and exits.", name)
        while not stop.is_set():
            time.sleep(_WATCH_SECONDS)
            slots = reader.read()
            if reader.lost:
                log.warning(
                    "The game on %s overran its ring: %d frames are lost.", name, reader.lost
                )
            yield from slots
            if len(slots):
                continue
            publisher_died = ours and not segment.has_publisher()
            if publisher_died or not segment.is_current():
                log.info("The game on %s has gone.", name)
                return
    finally:
        segment.close()


def first_attempts(ticks: Iterable[Array], count: int, settings: DashSettings) -> Iterator[Array]:
    """The ticks of the first `count` attempts. An attempt that was already over is not counted."""
    level = settings.fixed_level()
    finish = FinishLine(level.length if level else settings.attached_length)
    was_over = True
    for slot in ticks:
        yield slot
        dead = bool(slot["dead"])
        finished = finish.take(float(slot["frame"][X]), dead, bool(slot["level_done"]))
        over = dead or finished or finish.stranded
        if over and not was_over:
            count -= 1
        if not count:
            return
        was_over = over
