import numpy as np
import pytest
from gymnasium import spaces

import onstage
from onstage_envs.adapters.multi_agent.env import bins
from onstage_envs.registry import parse_env
from onstage_envs.tasks.pong.game import PongBatch
from onstage_protos.data.observations import flatten
from onstage_protos.runtime.errors import InputError


@pytest.mark.parametrize(("output", "action"), [(-1, 5), (-0.34, 5), (-0.33, 6), (0.34, 7), (1, 7)])
def test_bins_are_equal_and_stay_in_range(output, action):
    assert bins(np.array([output]), spaces.Discrete(3, start=5)) == action


def test_an_objective_is_found_in_an_agents_info():
    env = parse_env({"id": "multi_agent_envs:Stacked"}).build(1)
    env.reset(0)
    env.watch("scores")
    assert env.step(np.full((1, 3), 4, np.float32)).metrics["scores"].tolist() == [0.5]


def fail_the_first_agent(form, **settings):
    env = parse_env(
        {"id": f"multi_agent_envs:{form}", "kwargs": {"fragile": True}} | settings
    ).build(1)
    obs, steps = env.reset(0), []
    for _ in range(2):
        action = np.full((1, env.spec.action.elements), 4, np.float32)
        action[0, 0] = 2 if flatten(env.spec.parts("policy"), obs)[0, 1] > 0 else 6
        steps.append(step := env.step(action))
        obs = step.obs
    return steps


@pytest.mark.parametrize("form", ["Lists", "Zoo"])
def test_one_agent_that_is_done_ends_it_for_all_or_pays_once_and_sits_out(form):
    first, second = fail_the_first_agent(form, **({"ends_when": "any"} if form == "Zoo" else {}))
    assert (first.reward.tolist(), first.terminated[0], second.valid[0]) == (
        [[0, 0.5]],
        True,
        False,
    )
    first, second = fail_the_first_agent(form, ends_when="all", out_penalty=3)
    assert (first.reward.tolist(), second.reward.tolist()) == ([[-3, 0.5]], [[0, 0.5]])
    assert first.obs["critic"].tolist() == second.obs["critic"].tolist() == [[0, 1]]
    assert not (first.terminated[0] or second.terminated[0])


def test_an_evaluation_has_no_penalty_for_going_out_unless_it_is_given():
    settings = parse_env({"id": "multi_agent_envs:Tag", "ends_when": "all"})
    assert settings.for_evaluation().out_penalty == 0
    assert settings.for_evaluation(["out_penalty"]).out_penalty == 1


@pytest.mark.parametrize("watches", [False, True])
def test_an_agent_that_comes_back_plays_on_until_the_time_limit(watches):
    env = parse_env({"id": "multi_agent_envs:Tag", "kwargs": {"watches": watches}}).build(1)
    env.reset(0)
    steps = [env.step(np.ones((1, 2), int)) for _ in range(6)]
    assert [step.reward[0, 1] for step in steps] == [1, 1, 0, 0, 1, 1]
    assert [step.obs["critic"][0, 1] for step in steps] == [1, 0, 0, 1, 1, 1]
    assert [flatten(env.spec.parts("policy"), step.obs)[0, 1] for step in steps] == [
        1,
        2,
        2,
        4,
        5,
        6,
    ]
    assert (steps[-1].terminated[0], steps[-1].truncated[0]) == (False, True)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"id": "multi_agent_envs:OldTag"}, "Gym's old API"),
        ({"id": "multi_agent_envs:mixed"}, "env.mapper can"),
        ({"id": "multi_agent_envs:boundless", "mapper": "bins"}, "needs a range"),
        ({"id": "Pendulum-v1", "mapper": "bins"}, "has one"),
        ({"id": "CartPole-v1", "multi_agent": True}, "neither a list of spaces"),
        ({"id": "multi_agent_envs:Lists", "mapper": "multi_agent_envs:nope"}, "neither bins nor"),
        ({"id": "turn_based_envs:Nim", "action_repeat": 2}, "env.action_repeat must be 1"),
        ({"id": "turn_based_envs:Nim", "mapper": "bins"}, "masks, which env.mapper can't obey"),
        ({"id": "multi_agent_envs:MaskedByMethod"}, r"can't read masks from action_masks\(\)"),
    ],
)
def test_an_unusable_multi_agent_env_is_refused_with_the_reason(settings, reason):
    with pytest.raises(InputError, match=reason):
        parse_env(settings).build(1).reset(0)


@pytest.mark.parametrize(
    ("name", "kwargs", "mask"),
    [
        ("MaskedLists", {}, [1, 0, 0, 1]),
        ("MaskedLists", {"one_info": False}, [1, 0, 0, 1]),
        ("SecondIsMasked", {}, [1, 1, 0, 1]),
    ],
)
def test_a_mask_in_any_agents_info_is_obeyed_or_stops_the_run(name, kwargs, mask):
    settings, action = {"id": f"multi_agent_envs:{name}", "kwargs": kwargs}, np.ones((1, 2), int)
    env = parse_env(settings | {"action_mask": True}).build(1)
    env.reset(0)
    assert env.mask_origin is None
    assert env.step(action).obs["action_mask"].tolist() == [mask]
    assert env.mask_origin

    env = parse_env(settings).build(1)
    env.reset(0)
    with pytest.raises(InputError, match=r"Give env\.action_mask=true"):
        env.step(action)


def test_players_keep_their_own_observations_when_the_env_reuses_a_buffer():
    obs = parse_env({"id": "turn_based_envs:OneBuffer"}).build(1).reset(0)
    assert (obs["policy.player_0"][0, 0], obs["policy.player_1"][0, 0]) == (0, 1)


@pytest.mark.parametrize(("sizes", "at_first"), [([1, 1], 1000), ([1, 2], 0)])
def test_an_agent_that_has_not_joined_has_an_observation_like_a_real_one(sizes, at_first):
    env = parse_env({"id": "multi_agent_envs:LateComer", "kwargs": {"sizes": sizes}}).build(1)
    assert env.reset(0)["policy.b"][0, 0] == at_first
    _, second_reset = (env.step(np.ones((1, 2), int)) for _ in range(2))
    assert second_reset.obs["critic"].tolist() == [[1, 0]]
    assert second_reset.obs["policy.b"][0, 0] == 1000


def pong(ball, heading, paddles=(20, 20)):
    env = PongBatch(1, None, False)
    env.reset(0)
    env.ball[0], env.heading[0], env.paddles[0] = ball, heading, paddles
    return env


STAY = np.zeros((1, 2), int)


@pytest.mark.parametrize(
    ("row", "heading"), [(18, [-1, 1]), (20, [0, 1]), (22, [1, 1]), (17, [0, -1]), (23, [0, -1])]
)
def test_a_paddle_is_five_cells_long_and_aims_the_ball(row, heading):
    env = pong((row, 2), (0, -1))
    env.step(STAY)
    assert env.heading[0].tolist() == heading


def test_an_agent_sees_its_own_paddle_and_the_ball_which_bounces_off_a_wall():
    obs = pong((0, 14), (-1, 1), (2, 9)).step(np.array([[1, 2]])).obs
    seen = np.concatenate([obs["policy.left"], obs["policy.right"]])
    ball = [1 / 40, 15 / 30, 0, 0, 0, 0, 0, 1]
    np.testing.assert_allclose(seen, [[2 / 40, 1 / 30, *ball], [10 / 40, 28 / 30, *ball]])


def test_whoever_scores_gets_one_and_ten_points_end_the_game():
    env = pong((5, 28), (0, 1))
    steps = [env.step(STAY)]
    while not steps[-1].terminated[0]:
        steps.append(env.step(STAY))
    assert steps[0].reward.tolist() == [[1, 0]]
    assert sum(step.reward.sum() for step in steps) == 10


def test_an_endless_rally_meets_the_time_limit_through_gymnasium():
    env = onstage.gymnasium_env("pong-duel", episode_length=3)
    obs, _ = env.reset(seed=0)
    assert env.observation_space.contains(obs)
    assert [env.step((0, 0))[1:4] for _ in range(3)][-1] == ([0, 0], False, True)


def test_the_follower_beats_an_idle_agent_on_either_side_and_random_play_does_not():
    env, totals = PongBatch(100, None, opponents=True), {}
    env.reset(0)
    for _ in range(1000):
        step = env.step(np.zeros((100, 2), int))
        for name, values in step.metrics.items():
            totals[name] = totals.get(name, 0) + np.nansum(values[step.terminated])
    assert totals["points_lost_vs_follower"] > 4 * totals["points_won_vs_follower"]
    assert 0.7 < totals["points_lost_vs_random"] / totals["points_won_vs_random"] < 1.4


def test_pongs_drills_are_short_and_unscored_and_no_part_of_an_evaluation():
    settings = parse_env({"id": "pong-duel", "drill": 3})
    for each, short in (
        (settings, [False] + [True] * 7 + [False]),
        (settings.for_evaluation(), [False] * 9),
    ):
        env = each.build(9)
        env.reset(0)
        *_, last = (env.step(np.zeros((9, 2), int)) for _ in range(3))
        assert last.truncated.tolist() == list(last.metrics.get("practice", [False] * 9)) == short
