"""Real shared memory. Where the order of events matters, the test ticks the game itself."""

import contextlib
import os
import signal
import struct
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import pytest

from dash_parts import dash, game_on, high_ship, level_of, new_segment_name
from harness import ONSTAGE, until
from onstage_envs.registry import overlay_env
from onstage_envs.tasks.dash.live import client, segment
from onstage_envs.tasks.dash.live.client import LiveGame
from onstage_envs.tasks.dash.live.instance import Instance
from onstage_envs.tasks.dash.live.segment import RingReader, Segment
from onstage_envs.tasks.dash.search.solver import solve
from onstage_protos.runtime.errors import InputError


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(client, "_LOOK_SECONDS", 0.0)
    monkeypatch.setattr(client, "_ATTACH_SECONDS", 0.1)


@pytest.fixture
def name():
    name = new_segment_name()
    yield name
    segment.unlink(name)


@contextlib.contextmanager
def attached(name, **changes):
    settings = dash(**{"level": "three-spikes", **changes})
    with contextlib.closing(Instance(game_on(settings), name)) as instance:
        device = LiveGame(name, settings, None)
        until(lambda: device.poll() == [] and device.attached)
        yield instance, device
        device.close()


def serve(instance, device, ticks, choose=lambda: 0):
    readings = []
    for _ in range(ticks):
        instance.tick()
        new = device.poll()
        assert device.write(np.array(choose()) if new else None)
        readings += new
        if new and new[-1].terminated:
            break
    return readings


def test_the_layout_is_the_mods(name):
    with attached(name) as (instance, _):
        instance.pressed = True
        for _ in range(3):
            instance.tick()
        data = Path("/dev/shm", name[1:]).read_bytes()
    assert len(data) == 24 + 608 * 4 + 12 + 512 * 2448
    assert struct.unpack_from("<IIHHIII", data) == (3, 3, 8 + 6 * 3, 512, 3, 0, 1)
    x, y, vy = 3 * 311.58 / 120, instance.game.player["y"], (603.72 - 3 * 2799.36 / 120) / 54
    frame = [x, y + 90, vy, x / 3, 0, 0, 1, 0, 525 - x, 15 - y, 2, 8, 1, 1, 975 - x]
    assert struct.unpack_from("<15f", data, 24) == pytest.approx(frame)
    assert struct.unpack_from("<4B", data, 24 + 608 * 4) == (0, 0, 1, 0)
    tick, *rest = struct.unpack_from("<I608f3BxI4x", data, 2468 + 2 * 2448)
    assert (tick, rest[:15], rest[26:]) == (3, pytest.approx(frame), [0] * 582 + [1, 0, 0, 1])


@pytest.mark.parametrize(
    ("level", "repeat", "stack", "rate", "solved"),
    [
        ("gauntlet", 3, 1, 120, True),
        ("meadow", 1, 4, 120, False),
        ("generated:3", 6, 2, 120, True),
        ("meadow", 3, 1, 60, False),
        ("meadow", 3, 1, 144, False),
    ],
)
def test_the_same_inputs_give_the_same_attempt_live_as_in_the_batch(
    name, level, repeat, stack, rate, solved
):
    changes = {"level": level, "action_repeat": repeat, "frame_stack": stack, "frame_rate": rate}
    env, presses = dash(**changes).build(1), np.random.default_rng(0).random(3000) < 0.02
    if solved:
        presses = np.append(solve(env.levels[0], repeat)[repeat::repeat], [False] * 2)
    with attached(name, **changes) as (instance, device):
        first, *readings = serve(instance, device, 5000, iter(presses).__next__)
    np.testing.assert_array_equal(first.obs["policy"], env.reset(0)["policy"][0])
    for reading, press in zip(readings, presses, strict=False):
        step = env.step(np.array([press]))
        np.testing.assert_array_equal(reading.obs["policy"], step.obs["policy"][0])
        assert reading.reward == pytest.approx(step.reward[0], abs=1e-3)
        assert reading.terminated == step.terminated[0]
    assert (readings[-1].terminated, readings[-1].metrics["success"]) == (True, solved)
    applied = [reading.applied[0] for reading in readings[device.delay : -1]]
    assert applied == presses[: len(applied)].tolist()


@pytest.mark.parametrize("repeat", [3, 60])
def test_a_high_corridor_is_seen_as_a_low_one_is_live_and_in_the_batch(name, repeat):
    def view_at_rest(objects):
        Path("level.txt").write_text(level_of(*objects).to_text())
        changes = {"level": "level.txt", "action_repeat": repeat, "sees_position": False}
        with attached(name, **changes) as (instance, device):
            _, *readings = serve(instance, device, 900)
        env = dash(**changes).build(1)
        env.reset(0)
        for reading in readings:
            seen = env.step(np.array([0])).obs["policy"][0]
            np.testing.assert_array_equal(reading.obs["policy"], seen)
        return seen.tolist()

    on_the_ground = view_at_rest([(13, 45, 15)])
    assert view_at_rest(high_ship(525)) == on_the_ground
    assert view_at_rest([*high_ship(525), (13, 1500, 400)]) == on_the_ground
    assert view_at_rest([*high_ship(525)[:-2], (13, 495, 510, 90), (10, 525, 525)]) == on_the_ground


def test_a_step_has_the_input_that_the_game_really_had(name):
    with attached(name) as (instance, device):
        serve(instance, device, 2)
        instance.pressed = True
        assert serve(instance, device, 6)[-1].applied == [1]
        instance.pressed = False
        instance.tick()
        assert not device.write(np.array(1))  # That tick has gone by.


def test_a_press_that_lands_between_decisions_marks_the_attempt(name):
    with attached(name) as (instance, device):
        assert not serve(instance, device, 14, lambda: 1)[-1].metrics["off_beat"]
        instance.tick()
        instance.tick()  # With no answer in between, so the button comes up.
        assert serve(instance, device, 3)[-1].metrics["off_beat"]


def test_a_game_on_another_level_than_the_runs_is_refused(name):
    with attached(name, level="meadow") as (instance, device):
        instance.game = game_on(dash(level="three-spikes"))
        presses = iter(np.append(solve(instance.game.level, 3)[3::3], [False] * 2))
        with pytest.raises(InputError, match="5,697 units long: it finished at x = 1,75"):
            serve(instance, device, 999, presses.__next__)


def test_an_attached_game_is_repeatable_only_in_a_run_on_one_level():
    def attached(**run):
        return overlay_env(dash(**run).model_dump(mode="json"), {"attach": "/game"}).one_level

    live = attached(attach="/game", sees_position=None)
    assert [attached(), attached(level="meadow"), live] == [False, True, True]


def test_a_level_that_kills_before_the_first_decision_is_refused():
    Path("trap.txt").write_text("1,8,2,10,3,15;")
    with pytest.raises(InputError, match="before the first decision"):
        dash(level="trap.txt").connect(1, 0)


def test_a_game_whose_terminal_closes_leaves_no_segment(name, start):
    usual = ["env", "--default-signal=HUP", *ONSTAGE]
    game = start("dash", "play", "env.level=three-spikes", "--name", name, program=usual)
    game.says("Publishing on")
    assert game.finish(signal.SIGHUP) == 0
    assert not Path("/dev/shm", name[1:]).exists()


def test_a_game_leaves_another_programs_shared_memory_alone(name):
    path = Path("/dev/shm", name[1:])
    path.write_bytes(theirs := b"\x03" + bytes(segment.LAYOUT.itemsize - 1))
    with pytest.raises(InputError, match="another program's"):
        Instance(game_on(dash(level="meadow")), name)
    assert path.read_bytes() == theirs


def test_a_slot_that_the_game_overwrites_while_it_is_being_copied_is_not_returned(name):
    with attached(name) as (instance, _):
        reader = RingReader(Segment.attach(name, drive=False))
        for _ in range(500):
            instance.tick()

        def copy_while_the_game_goes_on(start, end, copy=reader._copy):
            for _ in range(30):
                instance.tick()
            return copy(start, end)

        reader._copy = copy_while_the_game_goes_on
        assert reader.read()["tick"].tolist() == list(range(20, 501))
        assert reader.lost == 19  # 18 overwritten, and the one that the game writes next.


def test_the_write_index_may_wrap(name):
    with attached(name) as (instance, _):
        reading = Segment.attach(name, drive=False)
        reading.fields["write_index"] = 2**32 - 2
        reader = RingReader(reading)
        for _ in range(4):
            instance.tick()
        assert (reader.read()["tick"].tolist(), reader.restarted) == ([1, 2, 3, 4], False)


def assert_cut_short_and_back(readings, instance, device, faults):
    assert [(r.terminated, r.truncated) for r in readings if r.valid][:1] == [(False, True)]
    assert device.faults == faults
    assert serve(instance, device, 1000)[-1].metrics["progress"] == pytest.approx(0.289, abs=1e-3)


def test_an_overrun_is_named_and_ends_the_attempt_as_no_death(name, caplog):
    with attached(name) as (instance, device):
        serve(instance, device, 20)
        for _ in range(600):
            instance.tick()
        assert_cut_short_and_back(device.poll(), instance, device, {"overrun": 1})
    assert f"{name} overran its ring: 89 frames" in caplog.text


def test_a_frozen_game_is_named_once_and_played_again_when_it_thaws(name, caplog, monkeypatch):
    with attached(name) as (instance, device):
        serve(instance, device, 20)
        monkeypatch.setattr(client, "_FROZEN_SECONDS", 0.0)
        assert_cut_short_and_back(device.poll() + device.poll(), instance, device, {"frozen": 1})
    assert f"{name} is frozen" in caplog.text


@pytest.mark.parametrize("cleanly", [True, False])
def test_a_game_that_restarts_is_followed(name, caplog, cleanly):
    with attached(name) as (instance, device):
        serve(instance, device, 20)
        if cleanly:
            segment.unlink(name)
        readings = device.poll()
        again = Instance(game_on(dash(level="three-spikes")), name)
        readings += device.poll()
        assert_cut_short_and_back(readings, again, device, Counter(restarted=1, died=cleanly))
    assert f"{name} has restarted" in caplog.text


def test_a_stale_finish_flag_and_repeated_frames_make_no_clear(name):
    with attached(name) as (instance, device):
        fields = Segment.attach(name, drive=False).fields
        for index in range(0, 480, 2):
            instance.tick()
            fields["ring"]["level_done"][index] = 1
            fields["ring"][index + 1] = fields["ring"][index]
            fields["write_index"] += 1
        (end,) = [reading.metrics for reading in device.poll() if reading.terminated]
    assert (end["success"], end["progress"]) == (0, pytest.approx(0.289, abs=1e-3))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no game is publishing on"),
        (struct.pack("<I", 2) + bytes(440), "layout version 2, and Onstage speaks 3"),
        (struct.pack("<I", 3) + bytes(2448), "size in bytes 2452"),
    ],
    ids=["absent", "version", "size"],
)
def test_what_can_not_be_attached_to_is_refused_by_name(name, content, message):
    if content:
        Path("/dev/shm", name[1:]).write_bytes(content)
    with pytest.raises(InputError, match=message) as error:
        dash(attach=name).connect(1, 0)
    assert name in str(error.value)


def test_a_game_has_one_actor_which_leaves_it_as_it_was(name):
    with attached(name) as (_, device):
        with pytest.raises(InputError, match="another actor is playing"):
            dash(attach=name).connect(1, 0)
        device.restart()
    with attached(name) as (instance, _):
        Segment.attach(name, drive=False).close()
        assert Path("/dev/shm", name[1:]).exists()
        instance.tick()


def test_a_game_that_it_started_is_replaced_when_it_dies_or_stays_frozen(monkeypatch, caplog):
    devices = dash(level="three-spikes", backend="live").connect(1, 0)
    with contextlib.closing(devices):
        (game,) = devices.each
        until(game.poll)
        os.kill(game._process.pid, signal.SIGKILL)
        until(lambda: any(not reading.valid for reading in game.poll()) and game.faults["died"])
        assert f"{game.name} has died, with status -9" in caplog.text

        frozen = psutil.Process(game._process.pid)
        frozen.suspend()
        monkeypatch.setattr(client, "_GIVE_UP_SECONDS", 0.2)
        until(lambda: game.poll() is None or not frozen.is_running())
        assert f"{game.name} has been frozen" in caplog.text
    assert not Path("/dev/shm", game.name[1:]).exists()


def test_a_person_plays_with_the_space_key(name):
    from onstage_envs.tasks.dash.live.window import Window, pygame

    stop = threading.Event()
    with attached(name) as (instance, _), contextlib.closing(Window(instance, stop)) as window:
        inputs = []
        for kind in (None, pygame.KEYDOWN, None, pygame.KEYUP):
            if kind:
                pygame.event.post(pygame.event.Event(kind, key=pygame.K_SPACE))
            window.attend()
            instance.tick()
            inputs.append(instance.game.slot["input"])
        assert inputs == [0, 1, 1, 0]
        pygame.event.post(pygame.event.Event(pygame.QUIT))
        instance.run(1.0, stop, window.attend)
        assert stop.is_set()
