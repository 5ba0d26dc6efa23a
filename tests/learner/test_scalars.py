"""Which metrics become curves."""

from pathlib import Path

from harness import serving
from onstage_learner.monitoring.metrics_log import flatten
from onstage_learner.monitoring.scalars import Scalars


def test_a_run_has_no_curves_of_what_it_does_not_use():
    with serving(Path("run")) as learner:
        row = flatten(learner.status())
    row |= {"updates": 1, "env_steps": 64, "simulated/steps": 64, "time": 1.0}
    row |= {"episode_return": 0.0, "figures/success_rate": 0.0}
    (point,) = Scalars().points(row)
    wanted = {"updates", "env_steps", "time", "episode_return", "figures/success_rate"}
    assert point.values.keys() == wanted


def test_a_curve_that_has_begun_goes_on_through_zero():
    scalars = Scalars()
    rows = [{"updates": i, "env_steps": i, "policy_lag": lag} for i, lag in enumerate([0, 0, 2, 0])]
    points = [point for row in rows for point in scalars.points(row)]
    assert [point.values.get("policy_lag") for point in points] == [None, 2, 0]


def test_an_evaluation_is_one_point_at_its_own_step():
    scalars = Scalars()
    result = {"eval/count": 1, "eval/env_steps": 10, "eval/return_mean": 0.0}
    rows = [{"updates": 1, "env_steps": steps} | result for steps in (20, 30)]
    points = [point for row in rows for point in scalars.points(row)]
    assert [point for point in points if "eval/return_mean" in point.values] == [
        (10, {"eval/return_mean": 0.0})
    ]


def test_curves_end_with_the_episodes_of_the_last_line():
    scalars = Scalars()
    rows = [{"updates": 1, "env_steps": 9, "episode_return": x, "time": x} for x in (1, 2, 3)]
    points = [point for row in rows for point in scalars.points(row)]
    assert [point.values["episode_return"] for point in points] == [1]
    assert list(scalars.last_points()) == [(9, {"episode_return": 3})]
