"""The course, levels and the arena, against what MuJoCo makes of them."""

import math
from pathlib import Path

import mujoco
import numpy as np
import pytest

from onstage_envs.tasks.legged.on_terrain.task import BOXES_ON_MJX
from onstage_envs.tasks.terrain import course, levels
from onstage_envs.tasks.terrain.arena import Arena
from onstage_envs.tasks.terrain.ground import CELL, PAD_RADIUS, nearest_boxes
from onstage_envs.tasks.terrain.mjcf import add_ground, fill, write_mjcf
from onstage_protos.data.levels import Levels
from onstage_protos.runtime.errors import InputError

COURSE = course.build_course(0)
FLAT = dict(zip(levels.SPACE.names, [0, 0.5, 20 / 38, 8 / 13, 0.5, 0, 0, 0.5], strict=True))


def compiled(ground):
    spec = mujoco.MjSpec()
    add_ground(spec, ground)
    model = spec.compile()
    fill(model, ground)
    return model


def by_ray(model, points):
    data, down = mujoco.MjData(model), np.array([0, 0, -1.0])
    mujoco.mj_forward(model, data)
    starts = (np.array([x, y, 9.0]) for x, y in points)
    return np.array([9 - mujoco.mj_ray(model, data, p, down, None, 1, -1, None) for p in starts])


def away_from_sides(ground, points):
    outside = (np.abs(points[:, None] - ground.boxes[:, :2]) - ground.boxes[:, 3:5]).max(axis=2)
    return points[(np.abs(outside) > ground.cell).all(axis=1)]


def scattered(centre, radius, count=300):
    return centre + np.random.default_rng(0).uniform(-radius, radius, (count, 2))


def tile(kind, row, points):
    return COURSE.heights(
        np, course.CENTRES[row, list(course.TYPES).index(kind)] + np.array(points)
    )


def arena_of(new, size=1.0):
    arena = Arena(len(new.seeds), 4.0, size)
    arena.write(new)
    return arena


def test_relief_multiplies_every_height():
    new, points = levels.SPACE.draw(np.random.default_rng(0), 1), scattered(np.zeros(2), 2)
    usual, steep = arena_of(new), Arena(1, 4.0, 1.0, relief=2)
    steep.write(new)
    heights = by_ray(compiled(usual.ground), points)
    assert np.ptp(heights) > 0.05
    assert by_ray(compiled(steep.ground), points) == pytest.approx(2 * heights, abs=1e-4)


def level(**changes):
    return np.array(list((FLAT | changes).values()))


@pytest.mark.parametrize("size", [1, 2.2])
def test_the_lookup_agrees_with_rays_on_every_type(size):
    ground = course.build_course(3, size)
    model = compiled(ground)
    for centre in size * course.CENTRES[[4, 9]].reshape(-1, 2):
        points = away_from_sides(ground, scattered(centre, 1.5 * size))
        heights = ground.heights(np, points)
        assert (len(points) > 100, np.ptp(heights) > 0.015) == (True, True)
        assert heights == pytest.approx(by_ray(model, points), abs=1e-5)


def test_the_lookup_agrees_with_rays_on_levels_and_on_a_part_cut_out_for_drawing():
    arena = arena_of(levels.SPACE.draw(np.random.default_rng(0), 5))
    model = compiled(arena.ground)
    for centre in arena.centres:
        points, part = scattered(centre, 3.2), arena.ground.around(centre, 3.3)
        heights = arena.ground.heights(np, points)
        assert heights == pytest.approx(by_ray(model, points), abs=1e-5)
        assert heights == pytest.approx(by_ray(compiled(part), points), abs=1e-5)


def test_tiles_meet_at_height_zero_inside_a_flat_border_and_pads_are_flat():
    along = np.linspace(-1.5, 1.5, 61)
    edges = np.array([p for side in (-1.5, 1.5) for x in along for p in ((x, side), (side, x))])
    pad = scattered(0, PAD_RADIUS, 2000)
    pad, centres = pad[np.hypot(*pad.T) <= PAD_RADIUS], course.CENTRES.reshape(-1, 1, 2)
    assert np.abs(COURSE.heights(np, centres + edges)).max() < 1e-6
    assert np.ptp(COURSE.heights(np, centres + pad), axis=1).max() < 1e-6
    assert not COURSE.heights(np, np.array([(12.5, 3), (-13, -16), (0, 99), (np.nan, 16)])).any()

    arena = arena_of(levels.SPACE.draw(np.random.default_rng(1), 20))
    rim = 3.06 * np.stack([np.cos(3 * along), np.sin(3 * along)], 1)
    assert np.ptp(arena.ground.heights(np, arena.centres[:, None] + pad), axis=1).max() < 1e-6
    assert not arena.ground.heights(np, arena.centres[:, None] + rim).any()


@pytest.mark.parametrize("row", [0, 4, 9])
def test_each_type_has_the_size_that_its_difficulty_gives(row):
    d, all_over = row / 9, scattered(0, 1.5, 20_000)
    treads = [(x, 0) for x in (0, 0.76, 1.0, 1.24, 1.45)]
    for sign, way in ((1, "up"), (-1, "down")):
        steps = np.diff(tile(f"stairs_{way}", row, treads))
        assert steps == pytest.approx([sign * (0.02 + 0.07 * d)] * 4, abs=1e-6)
        rise = np.diff(tile(f"slope_{way}", row, [(0, -0.8), (0, -1.3)]))
        assert math.atan(rise[0] / 0.5) == pytest.approx(sign * 0.4 * d, abs=1e-4)
    sizes = {"rough": 0.005 + 0.035 * d, "waves": 0.01 + 0.05 * d}
    for kind, most in (sizes | dict.fromkeys(("boxes", "rubble"), 0.01 + 0.07 * d)).items():
        assert 0.85 * most < np.abs(tile(kind, row, all_over)).max() < most + 1e-6


def test_the_same_seed_gives_the_same_ground_and_another_does_not():
    again, other = course.build_course(0), course.build_course(1)
    assert np.array_equal(again.field, COURSE.field)
    assert np.array_equal(again.boxes, COURSE.boxes)
    assert not np.array_equal(other.field, COURSE.field)
    assert not np.array_equal(other.boxes, COURSE.boxes)
    numbers = np.full(8, 0.6)
    assert np.array_equal(levels.draw(numbers, 7), levels.draw(numbers, 7))
    assert not np.array_equal(levels.draw(numbers, 7), levels.draw(numbers, 8))


def test_each_number_of_a_level_does_what_its_name_says():
    def outwards(**changes):
        return levels.draw(level(**changes), 0)[levels.NODES // 2, levels.NODES // 2 :]

    assert np.abs(outwards()).max() < 1e-9
    for number, degrees in ((0, -20), (1, 18)):
        slope = np.diff(outwards(slope=number))[30:60] / CELL
        assert np.degrees(np.arctan(slope)) == pytest.approx(degrees)
    for tread, metres in ((0, 0.15), (1, 0.6)):
        risers = np.diff(outwards(stair_rise=1, stair_tread=tread)).round(6)
        assert set(risers) == {0, 0.05}
        assert CELL * np.diff(risers.nonzero()[0]).mean() == pytest.approx(metres, abs=0.01)
    assert np.diff(outwards(stair_rise=0)).min() == pytest.approx(-0.08)
    gaps = (outwards(gap_width=1) < -0.149).nonzero()[0]
    assert CELL * np.diff(gaps).max() == pytest.approx(0.6, abs=0.05)
    for name, most in (("noise_height", 0.1), ("block_height", 0.06)):
        assert 0.85 * most < np.ptp(levels.draw(level(**{name: 1}), 0)) <= most
    for name, scale in (("noise_height", "noise_wavelength"), ("block_height", "block_width")):
        fine, coarse = (np.abs(np.diff(outwards(**{name: 1, scale: x}))).sum() for x in (0, 1))
        assert fine > 2 * coarse


def test_the_most_extreme_levels_fit_the_heightfield_and_leave_nothing_behind():
    arena = arena_of(Levels(np.array([[1, 0, x, x, 0, 1, 1, 0] for x in (0, 1)]), np.arange(2)))
    assert 0 < arena.ground.field.min() < 0.3 < 0.8 < arena.ground.field.max() < 1
    arena.write(levels.SPACE.draw(np.random.default_rng(0), 2, scale=0))
    assert np.abs(arena.ground.heights(np, scattered(0, 8, 5000))).max() < 1e-6


@pytest.mark.parametrize(
    ("numbers", "said"),
    [
        ([0.5] * 7, "8 numbers, not 7"),
        ([[0.5] * 8] * 2, "8 numbers, not 16"),
        (level(slope=np.nan), "slope must be from 0 to 1, not nan"),
        (level(gap_width=np.inf), "gap_width must be from 0 to 1, not inf"),
        (level(stair_rise=-0.01), "stair_rise must be from 0 to 1, not -0.01"),
        (level(block_width=1.01), "block_width must be from 0 to 1, not 1.01"),
    ],
)
def test_a_bad_level_is_refused(numbers, said):
    with pytest.raises(InputError, match=said):
        levels.draw(numbers, 0)


def test_the_few_boxes_that_mjx_gets_include_all_that_a_robot_could_touch():
    points = scattered(0, 12, 4000)
    near = nearest_boxes(np, COURSE.boxes, points, BOXES_ON_MJX + 1)[:, -1]
    gaps = np.hypot(*np.maximum(np.abs(points - near[:, :2]) - near[:, 3:5], 0).T)
    assert gaps.min() > 0.35


@pytest.mark.parametrize("scale", [None, 0, 1])
def test_written_as_mjcf_it_loads_at_its_true_heights_flat_ground_too(scale):
    ground = COURSE
    if scale is not None:
        ground = arena_of(levels.SPACE.draw(np.random.default_rng(0), 2, scale), 1.5).ground
    write_mjcf(ground, Path(f"my ground & {scale}.xml"))
    model = mujoco.MjModel.from_xml_path(f"my ground & {scale}.xml")
    points = away_from_sides(ground, scattered(0, ground.half_sizes - 0.1, 1000))
    assert by_ray(model, points) == pytest.approx(ground.heights(np, points), abs=1e-4)


@pytest.mark.parametrize(("number", "depth"), [(0.01, 0), (1 / 3, 0.15 / 4), (1, 0.15)])
def test_a_narrow_gap_is_a_shallow_ring_and_not_scattered_holes(number, depth):
    heights = levels.draw(level(gap_width=number), 0)
    angles, out = np.linspace(0, 2 * np.pi, 90)[:, None], np.arange(0.8, 1.2, 0.005) / CELL
    nodes = np.rint([out * np.cos(angles), out * np.sin(angles)]).astype(int) + levels.NODES // 2
    assert np.mean(np.isclose(heights[*nodes].min(axis=1), -depth, atol=1e-4)) > 0.9
