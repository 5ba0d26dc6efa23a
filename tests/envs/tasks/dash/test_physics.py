import numpy as np
import pytest

from dash_parts import high_ship, level_of, run_level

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


def test_a_jump_has_the_height_and_length_that_its_speed_and_gravity_give():
    states = run_level(level_of(), lambda tick: tick == 0, 100)
    assert states["y"].max() - 15 == pytest.approx(603.72**2 / 2 / 2794.11, abs=1.5)
    assert np.argmax(states["grounded"]) + 1 == pytest.approx(120 * 2 * 603.72 / 2794.11, abs=1)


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


@pytest.mark.parametrize(("id", "speed"), [(35, 864), (140, 561.6)])
def test_a_pad_launches_on_touch(id, speed):
    states = run_level(level_of((id, 100, 2)), ticks=200)
    assert states["y"].max() - 15 == pytest.approx(speed**2 / 2 / 2794.11, abs=2)
    assert states["vy"].min() >= -810


@pytest.mark.parametrize(("id", "speed"), [(36, 603.72), (141, 434.7)])
def test_an_orb_takes_a_new_press_which_may_be_made_early_and_held(id, speed):
    def boosts(held):
        vy = run_level(level_of((id, 95, 75)), held, 45)["vy"]
        return vy[1:][np.diff(vy) > 100].tolist()

    assert boosts(lambda tick: tick == 0) == []
    assert boosts(lambda tick: True) == []  # That press was spent on the jump.
    assert boosts(lambda tick: tick != 5) == pytest.approx([speed], abs=12)
    assert boosts(lambda tick: tick == 0 or 5 < tick < 10) == []
    assert boosts(lambda tick: tick % 2 == 0) == pytest.approx([speed], abs=12)  # Only once.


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
    states = run_level(level_of(ship=True), lambda tick: tick < 120 or 150 < tick < 215, 400)
    assert not states["dead"].any()
    assert (states["y"].max(), states["y"][-1]) == (285, 15)
    assert (states["vy"].min(), states["vy"].max()) == (-345.6, 432)
    climb = run_level(level_of(ship=True), lambda tick: tick < 30, 80)["vy"]
    assert np.diff(climb)[[2, 20, 35, 70]] * 120 == pytest.approx([1397, 1118, -1341, -894])


def test_a_change_of_mode_halves_the_vertical_speed_and_a_portal_to_the_same_mode_does_not():
    def vy_after(portal):
        return run_level(level_of((portal, 40, 45)), lambda tick: tick == 0, 4)[-1]["vy"]

    assert vy_after(12) == pytest.approx(603.72 - 2794.11 * 4 / 120)
    assert vy_after(13) == pytest.approx(vy_after(12) / 2, abs=8)


@pytest.mark.parametrize(("id", "speed"), list(enumerate((251.16, 311.58, 387.42, 468), 200)))
def test_a_portal_sets_the_speed(id, speed):
    assert run_level(level_of((id, 60, 45)), ticks=50)[-1]["dx"] * 120 == pytest.approx(speed)


def test_a_level_ends_300_units_past_its_last_object():
    last = run_level(level_of(), ticks=5000)[-1]
    assert last["done"]
    assert last["x"] == pytest.approx(5300, abs=SUBSTEP)
