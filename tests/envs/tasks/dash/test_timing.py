"""Frames come at the game's own rate, with jitter and repeats, and time is measured from them."""

from pathlib import Path

import numpy as np
import pytest

from dash_parts import dash, game_on, high_ship, level_of
from onstage_envs.tasks.dash.game.objects import SPEEDS
from onstage_envs.tasks.dash.live.stream import TickStream
from onstage_envs.tasks.dash.search.solver import solve

RATES = [(60, 0), (60, 0.25), (115, 0.25), (144, 0.25), (240, 0.25), (30, 0.1)]


def on_level(*objects, **changes):
    Path("level.txt").write_text(level_of(*objects).to_text())
    return dash(level="level.txt", **changes)


@pytest.mark.parametrize(("rate", "jitter"), RATES)
def test_a_game_draws_its_frames_at_its_rate_and_keeps_time(rate, jitter):
    game = game_on(on_level(frame_rate=rate, jitter=jitter))
    xs = np.array([game.advance(False)["frame"][0] for _ in range(10 * rate)])
    assert xs[-1] == pytest.approx(10 * SPEEDS[1], abs=2 * SPEEDS[1] / rate)
    assert (np.diff(xs) == 0).any() == bool(jitter)


@pytest.mark.parametrize(("rate", "jitter"), RATES)
@pytest.mark.parametrize("error", [0, 0.01])
def test_the_speed_and_the_steps_are_told_from_the_frames_at_any_rate(rate, jitter, error):
    portals = [(id, 600 + 900 * i, 15) for i, id in enumerate((203, 200, 202, 1334, 201))]
    settings = on_level(*portals, frame_rate=rate, jitter=jitter, physics_error=error)
    # The reader is told nothing about the game's timing.
    game, stream = game_on(settings), TickStream(dash(attach="/game"))
    wrong, steps = [], 0
    while not game.player["done"]:
        steps += len(stream.take(game.advance(False)["frame"], False, False, False))
        wrong.append(stream._sense["clock"]["gear"] != game.player["gear"])
    assert np.mean(wrong) < (0.1 if rate < 60 else 0.03)
    assert steps == pytest.approx(len(wrong) / rate * min(40, rate), rel=0.03)


def test_the_mods_first_frame_measures_dx_from_where_the_last_attempt_ended():
    def readings(first_dx):
        game, stream = game_on(on_level(frame_rate=60)), TickStream(dash(attach="/game"))
        frames = [game.advance(False)["frame"].copy() for _ in range(30)]
        frames[0][3] = first_dx or frames[0][3]
        return [r.obs["policy"] for f in frames for r in stream.take(f, False, False, False)]

    np.testing.assert_array_equal(readings(-9000), readings(None))


@pytest.mark.parametrize(("rate", "jitter"), RATES[:4])
def test_a_press_in_the_air_stays_armed_until_an_orb_uses_it(rate, jitter):
    env = on_level((36, 130, 70), frame_rate=rate, jitter=jitter).build(8)
    env.reset(0)
    seen, true = [], []
    for step in range(20):
        env.step(np.full(8, step < 2 or step > 4))
        seen.append(env._games["sense"]["armed"].copy())
        true.append(env.players["armed"].copy())
    assert np.sum(true, axis=0).min() >= 4
    assert env.players["spent"].all()
    np.testing.assert_array_equal(seen, true)


@pytest.mark.parametrize("seed", range(4))
def test_mode_size_gravity_and_corridor_are_told_from_the_frames(seed):
    traits = [0.5, 0.3, 0, 0, 0, 0.5, 1, 0.3, 0, 1, 1, 1, 1, 0.3, 0.3]
    env, wrong, modes = dash(level=f"generated:{seed}", traits=traits).build(1), [], set()
    env.reset(0)
    for press in solve(env.levels[0], 3)[3::3]:
        step = env.step(np.array([press]))
        sense, player = env._games["sense"][0], env.players[0]
        modes.add(int(player["mode"]))
        wrong.append([sense[name] != player[name] for name in ("mode", "mini", "floor")])
        wrong[-1].append(sense["inverted"] != (player["up"] < 0))
    assert (step.metrics["progress"] > 0.99, len(modes) > 1) == (True, True)
    assert (np.mean(wrong, axis=0) < 0.03).all()


def test_each_attempt_has_its_own_physics_within_the_error():
    env = on_level(physics_error=0.01).build(200)
    env.reset(0)
    for name in ("gravity_scale", "jump_scale", "speed_scale"):
        assert 0.99 <= env.players[name].min() < 0.991 < 1.009 < env.players[name].max() <= 1.01
    peaks = np.max([env.step(np.ones(200)) and env.players["y"].copy() for _ in range(15)], axis=0)
    assert 2.5 < np.ptp(peaks) < 4.5
    assert np.ptp(env.players["x"]) > 1.5
    assert not env.repeatable


def test_training_is_randomized_once_the_level_has_been_cleared_and_evaluation_never():
    def variety(env):
        return len(set(env._games["timer"]["period"])), len(set(env.players["speed_scale"]))

    settings = dash(level="three-spikes", rewind_share=1, randomize=1)
    env, random = settings.build(32), np.random.default_rng(0)
    env.reset(0)
    for _ in range(2000):
        if env.step(random.random(32) < 0.1).metrics["success"].any():
            break
        assert variety(env) == (1, 1)
    for _ in range(400):
        env.step(random.random(32) < 0.1)
    assert variety(env)[0] > 3
    assert variety(env)[1] == 32
    progress, presses = env.furthest_attempt()
    replay = settings.for_evaluation().build(4)
    replay.reset(0)
    steps = [replay.step(np.repeat(press, 4)) for press in presses]
    assert (progress, steps[-1].metrics["success"].all(), variety(replay)) == (1, True, (1, 1))


def test_a_corridor_is_told_at_60_frames_a_second():
    env = on_level(*high_ship(525), frame_rate=60, jitter=0.25).build(8)
    env.reset(0)
    for _ in range(150):
        env.step(np.zeros(8))
    assert env._games["sense"]["floor"].tolist() == [360] * 8
