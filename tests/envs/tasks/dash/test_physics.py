import numpy as np
import pytest

from dash_parts import high_ship, level_of, run_level
from onstage_envs.tasks.dash.game.objects import BALL, SHIP, UFO, WAVE
from onstage_envs.tasks.dash.search.solver import UnpassableError, solve

BLOCK, SLAB, SPIKE = 1, 40, 8
SUBSTEP = 311.58 / 240


@pytest.mark.parametrize(("at", "kills_at"), [(525, 507), (975, 957), (1455, 1437)])
def test_the_three_spikes_kill_where_they_should(at, kills_at):
    last = run_level(level_of((SPIKE, at, 15)))[-1]
    assert last["dead"]
    assert kills_at <= last["x"] <= kills_at + SUBSTEP


@pytest.mark.parametrize(
    ("id", "rotation", "width"), [(9, 0, 9), (39, 0, 6), (103, 0, 4), (8, 90, 12), (8, -180, 6)]
)
def test_each_spike_has_its_hitbox_and_a_quarter_turn_swaps_the_sides(id, rotation, width):
    x = run_level(level_of((id, 500, 15, rotation)))[-1]["x"]
    assert 0 <= x - (500 - 15 - width / 2) <= SUBSTEP


@pytest.mark.parametrize(
    ("start", "peak"),
    [({"gear": 0}, 73.7), ({}, 78.8), ({"gear": 2}, 82.0), ({"gear": 3}, 79.4)],
)
def test_a_jumps_height_depends_on_the_speed(start, peak):
    states = run_level(level_of(**start), lambda tick: tick == 0, 100)
    assert states["y"].max() == pytest.approx(peak, abs=0.06)
    assert np.argmax(states["grounded"]) + 1 == pytest.approx(51, abs=2)


def test_a_mini_cube_is_smaller_and_jumps_at_four_fifths_of_the_speed():
    low_roof = [(BLOCK, x, 34) for x in range(150, 300, 30)]
    states = run_level(level_of((101, 40, 45), *low_roof), lambda tick: tick == 150, 200)
    assert (states["y"][140], states["dead"].any()) == (9, False)
    assert states["y"][150:].max() - 9 == pytest.approx(483**2 / 2 / 2799.36 - 1, abs=0.1)
    assert run_level(level_of((101, 40, 45), (99, 200, 45)), ticks=100)[-1]["y"] == 15


def test_a_held_button_jumps_again_on_landing():
    rising = run_level(level_of(), lambda _: True, 120)["vy"] > 0
    assert np.count_nonzero(np.diff(rising, prepend=False) & rising) == 3


def test_a_block_kills_at_the_inner_box_and_carries_a_player_who_lands_on_it():
    assert run_level(level_of((BLOCK, 300, 15)))[-1]["x"] == pytest.approx(280.5, abs=SUBSTEP)
    for id, top in ((BLOCK, 30), (SLAB, 22), (62, 23), (65, 23), (66, 23), (68, 23)):
        row = [(id, x, 15) for x in range(105, 600, 30)]
        last = run_level(level_of(*row), lambda tick: tick == 0, 150)[-1]
        assert (last["y"], last["grounded"], last["dead"]) == (top + 15, True, False)


@pytest.mark.parametrize(("top", "y"), [(9, 24), (10.4, 15)])
def test_only_a_top_within_ten_units_is_landed_on(top, y):
    assert run_level(level_of((BLOCK, 100, top - 15)), ticks=38)[-1]["y"] == y


@pytest.mark.parametrize(("id", "speed"), [(35, 864), (140, 561.6), (1332, 1080)])
def test_a_pad_launches_on_touch(id, speed):
    states = run_level(level_of((id, 100, 2)), ticks=200)
    assert states["y"].max() - 15 == pytest.approx(speed**2 / 2 / 2799.36, abs=2.5)
    assert states["vy"].min() >= -810


@pytest.mark.parametrize(("id", "speed"), [(36, 603.72), (141, 434.7), (1333, 833.1)])
def test_an_orb_takes_a_new_press_which_may_be_made_early_and_held(id, speed):
    def boosts(held):
        vy = run_level(level_of((id, 95, 75)), held, 45)["vy"]
        return vy[1:][np.diff(vy) > 100].tolist()

    assert boosts(lambda tick: tick == 0) == []
    assert boosts(lambda tick: True) == []  # That press was spent on the jump.
    assert boosts(lambda tick: tick != 5) == pytest.approx([speed - 23.3], abs=0.1)
    assert boosts(lambda tick: tick == 0 or 5 < tick < 10) == []
    assert boosts(lambda tick: tick % 2 == 0) == pytest.approx(
        [speed - 23.3], abs=0.1
    )  # Only once.


@pytest.mark.parametrize(("id", "y"), [(67, 2), (84, 60), (11, 45)])
def test_blue_things_and_a_portal_turn_gravity_over_and_a_portal_turns_it_back(id, y):
    roof = [(BLOCK, x, 165) for x in range(15, 900, 30)]
    level = level_of((id, 90, y), *roof, (10, 600, 120))
    states = run_level(level, lambda tick: id == 84 and tick in (0, *range(3, 30)), 400)
    assert states[200][["y", "up", "grounded"]].item() == (135, -1, True)
    assert states[-1][["y", "up", "grounded"]].item() == (15, 1, True)


@pytest.mark.parametrize(
    ("rotation", "flipped", "faces_up"),
    [(0, False, True), (180, False, False), (0, True, False), (-180, True, True)],
)
def test_a_blue_pad_acts_only_on_a_player_who_falls_onto_its_face(rotation, flipped, faces_up):
    upright = run_level(level_of((67, 90, 2, rotation, flipped)), ticks=60)
    assert upright[-1]["up"] == (-1 if faces_up else 1)
    roof = [(BLOCK, x, 165) for x in range(15, 900, 30)]
    level = level_of((11, 90, 45), *roof, (67, 400, 148, rotation, flipped))
    assert run_level(level, ticks=200)[-1]["up"] == (-1 if faces_up else 1)


@pytest.mark.parametrize(("portal_y", "floor"), [(165, 0), (180, 30), (315, 150), (525, 360)])
def test_a_ships_corridor_is_centred_on_its_portal(portal_y, floor):
    level = level_of(*high_ship(portal_y))
    released = run_level(level, ticks=700)[-1]
    held = run_level(level, lambda tick: tick > 300, 700)[-1]
    assert (released["y"], released["grounded"]) == (floor + 15, True)
    assert held["y"] == floor + 300 - 15


def test_a_second_ship_portal_moves_the_corridor_and_a_cube_portal_removes_it():
    states = run_level(level_of(*high_ship(525), (13, 1500, 400), (12, 2100, 255)), ticks=1000)
    assert states["y"][[550, 780, 999]].tolist() == [375, 255, 15]


def test_a_cube_that_falls_into_the_sky_does_not_clear_the_level():
    assert run_level(level_of((11, 90, 45)))[-1]["dead"]


def test_a_ship_has_its_four_accelerations_and_limits_and_slides_along_the_ceiling():
    states = run_level(level_of(mode=SHIP), lambda tick: tick < 120 or 150 < tick < 215, 400)
    assert not states["dead"].any()
    assert (states["y"].max(), states["y"][-1]) == (285, 15)
    assert (states["vy"].min(), states["vy"].max()) == (-345.6, 432)
    climb = run_level(level_of(mode=SHIP), lambda tick: tick < 30, 80)["vy"]
    assert np.diff(climb)[[2, 20, 35, 70]] * 120 == pytest.approx(
        [1399.68, 1114.56, -1334.88, -894.24]
    )


def test_a_change_of_mode_halves_the_vertical_speed_and_a_portal_to_the_same_mode_does_not():
    def vy_after(portal):
        return run_level(level_of((portal, 40, 45)), lambda tick: tick == 0, 4)[-1]["vy"]

    assert vy_after(12) == pytest.approx(603.72 - 2799.36 * 4 / 120)
    assert vy_after(13) == pytest.approx(vy_after(12) / 2, abs=8)


@pytest.mark.parametrize(
    ("id", "speed"), [*enumerate((251.16, 311.58, 387.42, 468), 200), (1334, 576)]
)
def test_a_portal_sets_the_speed(id, speed):
    assert run_level(level_of((id, 60, 45)), ticks=50)[-1]["dx"] * 120 == pytest.approx(
        speed, abs=0.01
    )


def test_a_level_ends_300_units_past_its_last_object():
    last = run_level(level_of(), ticks=5000)[-1]
    assert last["done"]
    assert 0 <= last["x"] - 5300 <= SUBSTEP + 0.01


def first_turned_over(states):
    return states[np.argmax(states["up"] < 0)]


def test_a_blue_pad_pushes_and_a_gravity_portal_halves_the_vertical_speed():
    assert 345.6 <= first_turned_over(run_level(level_of((67, 90, 2))))["vy"] <= 345.6 + 11.7
    jump = run_level(level_of(), lambda tick: tick == 0, 20)["vy"]
    through = run_level(level_of((11, 40, 45)), lambda tick: tick == 0, 20)
    at = np.argmax(through["up"] < 0)
    assert through["vy"][at] == pytest.approx(jump[at] / 2, abs=18)


@pytest.mark.parametrize(("id", "width"), [(11, 25), (13, 34), (101, 31), (200, 35), (203, 65)])
def test_each_portal_has_its_hitbox(id, width):
    states = run_level(level_of((id, 200, 15)), ticks=100)
    looks = states[["up", "mode", "mini", "gear"]]
    assert states["x"][np.argmax(looks != looks[0])] == pytest.approx(186.5 - width / 2, abs=1.7)


def test_green_and_black_orbs():
    def vy_and_up_after(id):
        states = run_level(level_of((id, 95, 75)), lambda tick: tick != 5, 45)
        return states[np.argmax(states["spent"] != 0)][["vy", "up"]].item()

    assert vy_and_up_after(1022) == pytest.approx((-603.72 + 23.3, -1), abs=0.1)
    assert vy_and_up_after(1330) == (-810, 1)


@pytest.mark.parametrize(("mini", "half"), [(False, 15), (True, 9)])
def test_a_ball_changes_sides_on_each_new_press_in_a_corridor_of_240(mini, half):
    states = run_level(level_of(mode=BALL, mini=mini), lambda t: 20 <= t < 150 or t == 160, 260)
    assert states[149][["y", "up", "grounded"]].item() == (240 - half, -1, True)
    assert states[-1][["y", "up", "grounded"]].item() == (half, 1, True)
    assert states["vy"][20] == pytest.approx(181.1 * (0.8 if mini else 1) + 1671.84 / 120, abs=0.1)


@pytest.mark.parametrize(("mini", "hop"), [(False, 371.034), (True, 358.992)])
def test_a_ufo_hops_on_each_new_press_and_not_while_it_is_held(mini, hop):
    vy = run_level(level_of(mode=UFO, mini=mini), lambda t: 20 <= t < 50 or t > 55, 100)["vy"]
    assert (np.flatnonzero(np.diff(vy) > 200) + 1).tolist() == [20, 56]
    assert hop - 9 < vy.max() < hop


@pytest.mark.parametrize(("mini", "gradient", "lowest"), [(False, 1, 10), (True, 2, 6)])
def test_a_wave_moves_on_diagonals_and_dies_on_a_block(mini, gradient, lowest):
    states = run_level(level_of(mode=WAVE, mini=mini), lambda tick: 20 <= tick < 50, 120)
    gradients = np.diff(states["y"]) / np.diff(states["x"])
    assert gradients[[30, 60]] == pytest.approx([gradient, -gradient], abs=1e-3)
    assert states[-1]["y"] == lowest
    floor = [(SLAB, x, 7) for x in range(135, 600, 30)]
    for mode in (WAVE, SHIP):
        level = level_of(*floor, mode=mode, mini=mini)
        assert run_level(level, lambda tick: tick < 35, 200)[-1]["dead"] == (mode == WAVE)


def test_a_level_may_start_upside_down():
    roof = [(BLOCK, x, 165) for x in range(15, 900, 30)]
    assert run_level(level_of(*roof, inverted=True), ticks=100)[-1]["y"] == 135


@pytest.mark.parametrize(("rise", "snaps"), [(30, True), (28.5, False)])
def test_a_cube_that_climbs_a_regular_stair_is_nudged_back_to_one_place_on_each_step(rise, snaps):
    steps = [(BLOCK, 105 + 120 * i, 15 + rise * i) for i in range(12)]
    states = run_level(level_of(*steps), lambda _: True, 550)
    nudges = states["dx"] - 2 * SUBSTEP
    assert states["y"].max() > 350
    assert (np.count_nonzero(abs(nudges) > 0.01) >= 9) == snaps == (abs(nudges).max() > 0.01)
    assert abs(nudges).max() <= 1.01


@pytest.mark.parametrize(
    ("thing", "kills_at"),
    [
        ((88, 300, 30), 300 - 15 - 32.3),
        ((98, 300, 15), 285),  # The square's corners miss it, until its centre is inside.
        ((88, 300, 30, 0, False, False, 2, 2), 300 - 15 - 64.6),
        ((SPIKE, 300, 15, 0, False, False, 3, 1), 300 - 15 - 9),
        ((SPIKE, 300, 15, 45), 300 - 15 - 9 / 2**0.5),
        ((BLOCK, 300, 90, 0, False, False, 6, 6), 300 - 4.5 - 90),
        ((BLOCK, 300, 15, 45), 300 - 4.5 - 15),
        ((363, 300, 15), 300 - 15 - 15 * 2**0.5 - 4 + 15),
    ],
)
def test_saws_and_scaled_and_tilted_things_kill_where_they_should(thing, kills_at):
    last = run_level(level_of(thing))[-1]
    assert last["dead"]
    assert 0 <= last["x"] - kills_at <= SUBSTEP


@pytest.mark.parametrize("mode", range(5))
@pytest.mark.parametrize("mini", [False, True])
def test_nothing_passes_through_a_wall_of_tiny_blocks(mode, mini):
    tiny = [(BLOCK, 300, 3.75 + 7.5 * i, 0, False, False, 0.25, 0.25) for i in range(3)]
    level = level_of(*tiny, (BLOCK, 300, 172.5, 0, False, False, 1, 10), mode=mode, mini=mini)
    with pytest.raises(UnpassableError, match=r"no way past x = 2\d\d"):
        solve(level, 3)


def test_a_tilted_hazard_is_not_its_bounding_box():
    def dies_at(rotation):
        return run_level(level_of((919, 300, 50, rotation, False, False, 4, 1)))[-1]["x"]

    assert dies_at(-45) == pytest.approx(300 - 15 - 53 / 2**0.5, abs=SUBSTEP)
    assert dies_at(45) == pytest.approx(300 + 5 - 3 * 2**0.5, abs=SUBSTEP)


def test_a_breakable_block_is_stood_on_or_broken_and_never_kills():
    row = [(143, x, 15) for x in range(105, 600, 30)]
    assert run_level(level_of(*row), lambda tick: tick == 0, 150)[-1]["y"] == 45
    assert run_level(level_of(*row), ticks=150)[-1][["y", "dead"]].item() == (15, False)


@pytest.mark.parametrize(("id", "width", "launch"), [(289, 30, 399.9), (291, 60, 215.9)])
@pytest.mark.parametrize("turned", [False, True])
def test_a_cube_runs_up_a_ramp_and_is_thrown_off_its_end(id, width, launch, turned):
    pose = (180, True, True) if turned else ()
    ramp = [(id, 200 + width * (i + 0.5), 15 + 30 * i, *pose) for i in range(3)]
    under = [(BLOCK, x + 15, 15) for x in range(200 + width, 200 + 3 * width, 30)]
    states = run_level(level_of(*ramp, *under), ticks=260)
    climbing = states[(states["climb"] > 0) & (states["y"] < 105)]
    assert np.diff(climbing["y"]) / np.diff(climbing["x"]) == pytest.approx(30 / width)
    assert states["vy"].max() == pytest.approx(launch, abs=12)
    assert states[-1][["y", "dead"]].item() == (15, False)


def test_a_cube_stays_on_a_downhill_slope_and_dies_on_its_back():
    plateau = [(BLOCK, x, 15) for x in range(105, 300, 30)]
    downhill = (289, 315, 15, 0, False, True)
    states = run_level(level_of(*plateau, downhill), lambda tick: tick == 0, 160)
    on_it = states[(states["x"] > 308) & (states["x"] < 335)]
    assert on_it["grounded"].all()
    assert np.diff(on_it["y"]) / np.diff(on_it["x"]) == pytest.approx(-1)
    assert run_level(level_of(downhill))[-1]["x"] == pytest.approx(296, abs=SUBSTEP)


def test_a_ship_slides_under_a_ceiling_slope_that_kills_a_wave():
    roof = [(291, 630 + 60 * i, 285 - 30 * i, 0, True) for i in range(3)]
    ship = run_level(level_of(*roof, mode=SHIP), lambda _: True, 330)
    assert (ship["dead"].any(), ship["y"][220:].min()) == (False, 195)
    assert run_level(level_of(*roof, mode=WAVE), lambda _: True, 330)[-1]["dead"]
