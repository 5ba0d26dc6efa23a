"""The copies that actors make for hindsight replay."""

import numpy as np
import pytest

from harness import linear_policy, make_plan
from onstage_actors.adders.goal_rules import GoalRules
from onstage_actors.adders.hindsight import HindsightAdder
from onstage_actors.collect.env_cache import collector_for
from onstage_actors.collect.rollout import Published
from onstage_actors.collect.rollout_length import pad
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

LENGTH = 4


def collect(name, rollouts, copies=4, **kwargs):
    """The real snippets and the relabelled ones, from two envs."""
    words = "algo.name=dqn", f"algo.hindsight={copies}", f"algo.snippet_length={LENGTH}"
    orders = make_plan(*words).orders
    env = parse_env({"id": f"goal_envs:{name}", "kwargs": kwargs}).build(2)
    adder = HindsightAdder(env.spec, orders, GoalRules(env), np.random.default_rng(0))
    size = env.spec.observations["policy"].size
    published = Published(1, linear_policy(env.spec, (np.zeros((size, 2)), [0, 0])), Guidance())
    collector, tables = collector_for(env, Watchdog(None)), {"transitions": [], "hindsight": []}
    collector.reset(0)
    for _ in range(rollouts):
        rollout = collector.collect(lambda: published, LENGTH, Stopwatch(ACTOR_PHASES))
        inserts = adder.add(pad(rollout, LENGTH), Guidance())
        assert inserts[-1].table == "transitions"
        for table, snippets in inserts:
            tables[table].append(snippets)
    return [np.concatenate(tables[table]) for table in ("transitions", "hindsight")]


def steps_of(snippets):
    """Each valid step's columns. `Walk` names its place by [episode, steps so far]."""
    valid = snippets["valid"]
    steps = {
        name: snippets[name][valid] for name in ("action", "reward", "terminated", "truncated")
    }
    for name in ("achieved_goal", "desired_goal"):
        column = snippets[f"obs.policy.{name}"].astype(int)
        steps[name], steps[f"next_{name}"] = column[:, :-1][valid], column[:, 1:][valid]
    return steps


@pytest.mark.parametrize("name", ["Walk", "walks", "walks_that_pause"])
def test_goals_come_evenly_from_the_rest_of_the_same_episode_even_in_later_snippets(name):
    steps = steps_of(collect(name, rollouts=150, copies=16)[1])
    (episode, t), (goal_episode, goal_t) = steps["achieved_goal"].T, steps["desired_goal"].T
    np.testing.assert_array_equal(goal_episode, episode)
    np.testing.assert_array_equal(steps["next_desired_goal"], steps["desired_goal"])
    np.testing.assert_array_equal(steps["next_achieved_goal"], steps["achieved_goal"] + [0, 1])
    np.testing.assert_array_equal(steps["reward"], np.where(goal_t == t + 1, 0, -1))
    for now in (0, 5, 9, 11):
        chosen = goal_t[(t == now) & (episode >= 0)]
        shares = np.bincount(chosen, minlength=13) / len(chosen)
        expected = (np.arange(13) > now) / (12 - now)
        np.testing.assert_array_equal(shares > 0, expected > 0)
        np.testing.assert_allclose(shares, expected, atol=0.06)


def test_each_step_is_copied_as_often_as_asked_with_its_own_action():
    real, relabelled = map(steps_of, collect("Walk", rollouts=20, copies=3))
    assert (real["desired_goal"] == -1).all()
    for episode in np.unique(real["achieved_goal"][:, 0])[::3]:
        own, copied = (each["achieved_goal"][:, 0] == episode for each in (real, relabelled))
        t = relabelled["achieved_goal"][copied, 1]
        np.testing.assert_array_equal(relabelled["action"][copied], real["action"][own][t])
    counts = np.unique(relabelled["achieved_goal"], axis=0, return_counts=True)[1]
    assert counts.max() == 3
    assert 3 * 12 * 12 - LENGTH <= counts.sum() <= 3 * 12 * 12  # Each env has ended 6 episodes.


def test_an_n_step_target_never_runs_on_into_another_goal():
    snippets = collect("Walk", rollouts=20)[1]
    valid, ends = snippets["valid"], snippets["terminated"] | snippets["truncated"]
    np.testing.assert_array_equal(valid[:, 1:], ~ends[:, :-1])
    assert not snippets["terminated"].any()


@pytest.mark.parametrize(
    ("name", "ending", "at_the_goal", "at_the_end"),
    [
        ("Walk", "fall", False, True),
        ("WalkToAGoal", "time", True, False),
        ("WalkToAGoal", "fall", True, True),
    ],
)
def test_a_step_is_terminal_at_its_new_goal_or_for_a_cause_that_is_no_goal(
    name, ending, at_the_goal, at_the_end
):
    steps = steps_of(collect(name, rollouts=20, ending=ending)[1])
    next_t, reached = steps["next_achieved_goal"][:, 1], steps["reward"] == 0
    expected = (at_the_goal & reached) | (at_the_end & (next_t == 12))
    np.testing.assert_array_equal(steps["terminated"], expected)


def test_an_end_at_the_real_goal_is_not_one_for_another_goal():
    rules = GoalRules(parse_env({"id": "goal_envs:BitFlip", "kwargs": {"bits": 2}}).build(1))
    achieved = np.int8([[0, 1], [1, 1]])
    assert rules.terminated(achieved, achieved[1]).tolist() == [False, True]
    steps = steps_of(collect("BitFlip", rollouts=50, bits=2)[1])
    reached = (steps["next_achieved_goal"] == steps["desired_goal"]).all(axis=1)
    np.testing.assert_array_equal(steps["terminated"], reached)


def test_an_episode_that_never_ends_is_relabelled_in_parts():
    steps = steps_of(collect("Walk", rollouts=260, copies=1, length=10**6)[1])
    assert 1990 < len(steps["reward"]) <= 2010


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scaled_walk", "paid -0.1 for a step for which its compute_reward gives -1"),
        ("WalkWithInfo", "with an empty info: KeyError"),
        ("WalkWithoutRules", "needs a simulated env with the method compute_reward"),
    ],
)
def test_an_env_whose_rewards_cannot_be_computed_again_is_refused(name, message):
    with pytest.raises(InputError, match=message):
        collect(name, rollouts=5)
