"""A legged robot on the course and in the arena."""

import math

import jax
import numpy as np
import pytest

from harness import ROOT
from legged_parts import EXACT, build, earned, play, write_menagerie_robot
from onstage.api.results import policy_and_env
from onstage.config.sources import resolve
from onstage_actors.evaluation.play import play as play_episodes
from onstage_envs.registry import overlay_env, parse_env
from onstage_envs.tasks.legged.on_terrain.drop_check import drop_robots
from onstage_envs.tasks.legged.sensing.footing import SCAN
from onstage_envs.tasks.terrain import course, levels
from onstage_protos.data.levels import Levels
from onstage_protos.runtime.errors import InputError

WALKER = ROOT / "tests" / "samples" / "joystick-1"
FLAT, PIT = [0, 0.5, 20 / 38, 8 / 13, 0.5, 0, 0, 0.5], [0, 0.5, 1, 8 / 13, 0.5, 0, 0, 0.5]
PIT_DEPTH = math.tan(math.radians(18)) * (3 - 0.66)
SMALL = {"reach": 4, "episode_length": 100}
BACK_ENDS = [
    "cpu",
    pytest.param("mjx", marks=pytest.mark.long),
    pytest.param("warp", marks=pytest.mark.long),
]


def body_at(env, position, yaw=0.0, pitch=0.0):
    """The first env's robot, moved there."""
    turn = np.array([math.cos(yaw / 2), 0, 0, math.sin(yaw / 2)])
    env.batch.qpos[0, :3] = position
    env.batch.qpos[0, 3:7] = turn if not pitch else [math.cos(pitch / 2), 0, math.sin(pitch / 2), 0]
    env.batch.forward()
    return env.task.sense(np, env.state.scene.shared | env._read(env.batch))


def stand(env, steps=40):
    for _ in range(steps):
        step = env.step(np.zeros((env.count, 12), np.float32))
    return step


@pytest.mark.parametrize("backend", BACK_ENDS)
def test_robots_rest_on_a_flat_tile_and_in_a_pit_and_new_levels_compile_nothing(backend):
    still = {"push": 0, "height": 0.13, "critic_sees": ["base_height"], **EXACT, **SMALL}
    env = parse_env({"id": "arena", "backend": backend, "sag_offset": False, **still}).build(2)
    env.task.drop, usual = 0.03, env.task.robot.stances.settled[0, 2]
    compiled = []

    def rests(*numbers):
        env.set_levels(Levels(np.array(numbers, np.float32), np.zeros(2, np.uint32)))
        env.reset(len(compiled))
        assert stand(env).obs["critic"][:, 0] == pytest.approx([usual] * 2, abs=0.002)
        return env.qpos()[:, 2] - usual

    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compiled.append(name) if "jaxpr_to_mlir" in name else None
    )
    try:
        assert rests(FLAT, PIT) == pytest.approx([0, -PIT_DEPTH], abs=0.002)
        at_first = len(compiled)
        assert rests(PIT, FLAT) == pytest.approx([-PIT_DEPTH, 0], abs=0.002)
    finally:
        jax.monitoring.clear_event_listeners()
    assert (at_first > 0, len(compiled)) == (backend != "cpu", at_first)


@pytest.mark.parametrize("backend", BACK_ENDS)
def test_robots_rest_on_the_courses_boxes_and_in_its_pits(backend):
    types = ["stairs_up", "stairs_down", "slope_down"]
    landings = drop_robots(parse_env({"id": "terrain", "backend": backend, "types": types}))
    pads = [-0.36, 0.36, 0.86 * math.tan(0.4)]
    assert [landing.pad for landing in landings] == pytest.approx(pads, abs=1e-4)
    assert [(abs(landing.error) < 0.002, landing.sound) for landing in landings] == [(1, 1)] * 3


def test_the_drop_check_takes_ones_own_robot_and_notices_ground_that_is_not_the_lookups(
    monkeypatch,
):
    settings = parse_env({"id": "arena", "robot": write_menagerie_robot(), **SMALL})
    assert [landing.sound for landing in drop_robots(settings)] == [True, True]
    monkeypatch.setattr("onstage_envs.tasks.terrain.mjcf.LEVEL", 0.501)
    assert [landing.sound for landing in drop_robots(settings)] == [False, False]


def test_randomization_holds_on_after_the_levels_change():
    env = build("arena", 4, **SMALL)
    env.set_levels(levels.SPACE.draw(np.random.default_rng(0), 4))
    env.reset(1)
    assert len(set(env.batch.expanded("body_mass")[:, 1])) == 4


@pytest.mark.parametrize("ground", [{}, {"task": "arena", "level": FLAT, **SMALL}])
def test_with_the_options_on_and_a_flat_floor_terrain_terms_read_zero(ground):
    env = build(**{"bundles": "terrain", "height": 0.13, **EXACT, **ground})
    steps = play(env, 30, size=0)
    body = env.task.sense(np, env.state.scene.shared | env._read(env.batch))
    assert steps.obs["critic"].shape[2] == 7 + 25
    assert not steps.obs["critic"][..., 7:].any()
    assert not np.any(body.footing.roughness)
    assert not np.any(body.footing.floor)
    assert not steps.metrics["reward_flat_pitch"].any()
    assert not steps.terminated.any()


def test_the_gait_is_paid_15_percent_on_smooth_ground_and_in_full_on_rough():
    plain, gated = (earned("contact_match", terrain_gate=on, **EXACT) for on in (False, True))
    assert gated == pytest.approx(0.15 * plain)
    env = build("terrain", 1)
    stairs = course.CENTRES[:, 4]
    edges = [body_at(env, (*(stairs[row] + [1.4, 0]), 0.2)).footing.roughness[0] for row in (0, 9)]
    assert edges == pytest.approx([2 * 0.02 / 0.05, 1])


def test_only_a_nose_down_by_over_two_degrees_costs_and_only_on_smooth_ground():
    env = build("terrain", 1, rewards={"flat_pitch": 1})

    def cost(place, degrees):
        body = body_at(env, (*place, 0.5), pitch=math.radians(degrees))
        carry = env.task.judge(
            np, np.random.default_rng(0), env.state.carry, body, np.zeros((1, 12))
        ).carry
        return env.task.figures(np, carry, np.zeros(1, bool))["reward_flat_pitch"][0] / 0.02

    pad = course.CENTRES[9, 1]
    assert [cost(pad, 1.9), cost(pad, -10), cost(pad + np.array([1.1, 0]), 10)] == [0, 0, 0]
    assert cost(pad, 10) == pytest.approx(math.sin(math.radians(10)) - math.sin(math.radians(2)))


def test_the_scan_looks_ahead_from_the_lowest_foot_is_clipped_and_has_a_mirror_map():
    env = build("terrain", 1, height_scan=True)
    bowl = course.CENTRES[9, 1]
    scan = body_at(env, (*bowl, -0.2), yaw=math.pi / 2).footing.scan[0]
    assert scan == pytest.approx(np.minimum(0.3, (SCAN[:, 0] - 0.64) * math.tan(0.4)), abs=0.005)

    left, right = (body_at(env, (bowl[0] - 1, bowl[1] + y, 0)).footing.scan for y in (0.6, -0.6))
    critic = env.task.observers["critic"]
    mirrored = critic.mirrored(np.concatenate([np.zeros((1, 7)), left], 1))[:, 7:]
    assert (np.abs(left - right).max() > 0.05, mirrored) == (True, pytest.approx(right, abs=1e-3))
    with pytest.raises(InputError, match="only a simulator knows"):
        parse_env({"id": "terrain", "height_scan": True, "policy_sees": ["height_scan"]})


def test_a_base_on_a_step_has_fallen_only_with_on_base_contact():
    for on in (False, True):
        env = build("terrain", 1, on_base_contact=on, fall_height=0)
        for ahead, touches in ((0.4, False), (0.55, on)):
            body = body_at(env, (*(course.CENTRES[9, 3] + [ahead, 0]), -0.36 + 0.13))
            outcome = env.task.judge(
                np, np.random.default_rng(0), env.state.carry, body, np.zeros((1, 12))
            )
            assert outcome.terminated[0] == touches


def test_terrain_bias_is_the_share_of_commands_that_walk_straight_on():
    commands = build(terrain_bias=0.7).task.commands.draw(np, np.random.default_rng(0), 5000)
    ahead = (commands[:, 0] >= 0.3) & ~commands[:, 1:3].any(axis=1)
    assert ahead.mean() == pytest.approx(0.7, abs=0.02)
    assert (~commands[:, :3].any(axis=1)).mean() == pytest.approx(0.3 * 0.15, abs=0.01)


def test_envs_that_cross_move_up_a_row_and_those_that_get_nowhere_move_down():
    policy, settings, _ = policy_and_env(
        WALKER, {"id": "terrain", "measure": False, "terrain_bias": 1, "types": ["rough", "waves"]}
    )
    env = settings.build(4)
    episodes = play_episodes(env, policy, 12, 0)
    for i in range(4):
        rows = [round(9 * e.metrics["difficulty"]) for e in episodes if e.env == i]
        crossed = [e.metrics["success"] for e in episodes if e.env == i]
        assert np.diff(rows).tolist() == crossed[:2]
    assert np.mean([e.metrics["success"] for e in episodes]) > 0.7

    for commands, change in (({"terrain_bias": 1}, -1), ({"stand_share": 1}, 0)):
        env = build("terrain", 8, episode_length=10, difficulty=[0.4, 1], push=0, **commands)
        tiles = env.state.carry["tile"]
        stand(env, 11)
        assert (
            env.state.carry["tile"].tolist()
            == np.maximum(tiles + 8 * change, 32 + tiles % 8).tolist()
        )
        assert tiles.max() >= 40


def test_past_the_top_row_half_of_the_envs_go_to_any_of_the_types():
    env = build("terrain", 64, types=["rough", "waves"], difficulty=[0, 0.1])
    first = env.state.carry["tile"] % 8
    top = first + 8
    place = course.CENTRES.reshape(-1, 2)[top] + [1.6, 0]
    last = env.state.carry | {"tile": top, "place": place}
    tiles = env.task.next_tiles(np, np.random.default_rng(0), np.arange(64), last)
    assert set(tiles // 8) == {0, 1}
    assert set(tiles % 8) == set(first)
    has_changed = (tiles % 8 != first).reshape(-1, 2, 2)
    assert not has_changed[:, 0].any()
    assert 0.25 < has_changed[:, 1].mean() < 0.75


def test_crossing_a_tile_cuts_the_episode_short_and_is_no_death():
    env = build("terrain", 1, types=["rough"], difficulty=0)
    env.batch.qpos[0, :2] = course.CENTRES[0, 0] + [-1.52, 0]
    step = stand(env, 1)
    assert (step.truncated[0], step.terminated[0], step.metrics["success"][0]) == (
        True,
        False,
        True,
    )


@pytest.mark.parametrize("envs", [16, 48, 80])
def test_measuring_plays_each_tile_alike_on_a_course_of_its_own(envs):
    settings = (
        parse_env({"id": "terrain"}).for_evaluation().model_copy(update={"episode_length": 1})
    )
    policy, env = policy_and_env(WALKER, {})[0], settings.build(envs)
    tiles = [episode.metrics["tile"] for episode in play_episodes(env, policy, 160, 0)]
    assert sorted(tiles) == sorted([*range(80)] * 2)
    assert (env.state.carry["command"] == [0.5, 0, 0, 0.15]).all()
    assert not np.array_equal(env.task.ground.field, course.build_course(0).field)


def test_a_joystick_run_keeps_its_own_settings_on_terrain_and_back():
    flat = resolve("joystick", {}).env
    moved = overlay_env(flat.model_dump(), {"id": "terrain"})
    assert moved.rewards == flat.rewards != parse_env({"id": "terrain"}).rewards
    assert overlay_env(moved.model_dump(), {"id": "joystick"}) == flat


def test_a_reach_past_the_layouts_is_refused_with_both_numbers_and_a_remedy():
    fast = {"id": "arena", "height_scan": True, "vx": 1.2, "vy": 0}
    parse_env({**fast, "reach": 8.84}).check()
    with pytest.raises(InputError) as refusal:
        parse_env({**fast, "reach": 8}).check()
    assert str(refusal.value) == (
        "a robot can reach 8.83 m in 300 steps at 1.2 m/s, and the arena's reach is 8.00 m, so it "
        "could meet another's level. Lower env.episode_length to 265, or raise env.reach to 8.9"
    )
    parse_env({**fast, "reach": 8, "episode_length": 265}).check()
    with pytest.raises(InputError, match=r"at 1\.2 m/s"):
        parse_env({"id": "arena", "reach": 7, "pure_commands": {"fast": 0.1}}).build(1)


def test_a_robot_that_comes_within_sensing_of_the_next_level_has_leaked():
    env = build("arena", 3, level=FLAT, **SMALL)
    env.batch.qpos[:, :2] = env.task.centres + np.array([[0, 0], [3.6, 0], [3.7, 0]])
    metrics = stand(env, 1).metrics
    assert (metrics["leak"].tolist(), metrics["success"].tolist()) == ([0, 0, 1], [0, 1, 1])


@pytest.mark.parametrize(
    "trained",
    [
        {"id": "terrain", "types": "rough", "difficulty": 0},
        {"id": "arena", "level": FLAT, "level_scale": 0, **SMALL},
    ],
)
def test_a_policy_gets_the_whole_test_however_little_it_was_trained_on(trained):
    settings, whole = parse_env(trained), parse_env({"id": trained["id"]}).for_evaluation()
    assert settings.for_evaluation() == whole
    asked = settings.for_evaluation(list(trained))
    assert (asked == whole, bool(asked.evaluation().picture)) == (False, False)
