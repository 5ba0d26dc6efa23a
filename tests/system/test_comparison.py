"""How benchmarks/compare.py chooses, cuts and sums up its runs, with made-up curves."""

import sys

import pytest

from harness import ROOT

sys.path.append(str(ROOT / "benchmarks"))

from comparison import schedule
from comparison.contenders import OURS, Candidate
from comparison.curves import Outcome, Point, median_outcome, outcome
from comparison.results import MEASURE, SEARCH, Results
from comparison.tables import tables
from comparison.tasks import GO1, TASKS

HOPPER = TASKS["Hopper"]
SECONDS_TO_SCORE = {
    None: 10,
    Candidate(): 40,
    Candidate(as_preset=True): 30,
    Candidate("published", threads=2): 400,
    Candidate(as_preset=True, compile=True): 20,
}


@pytest.fixture
def limits(monkeypatch):
    """Replaces each run by a straight line to the score, and lists the runs' time limits."""
    limits = []

    def race(candidate, task, seed, limit, for_speed):
        limits.append(limit)
        needed = SECONDS_TO_SCORE[candidate]
        seconds = range(1, int(min(needed, limit)) + 1)
        return [Point(t, 1000 * t, task.score * t / needed, t) for t in seconds]

    monkeypatch.setattr(schedule, "race", race)
    monkeypatch.setattr(schedule, "onstage_command", lambda task: None)
    monkeypatch.setattr(schedule, "peer_command", lambda name, task, candidate: candidate)
    monkeypatch.setattr(schedule, "rehearse", lambda *_: None)
    monkeypatch.setattr(schedule, "warn_if_busy", lambda: None)
    monkeypatch.setattr(schedule, "describe", lambda: "a machine")
    return limits


def test_the_search_cuts_a_candidate_once_it_is_later_than_the_best(limits, tmp_path):
    results = Results(tmp_path / "runs.jsonl")
    schedule.Schedule(results, HOPPER, None).search(["rsl_rl"])
    assert limits[1:] == [50, 30, 30, 30]
    assert results.best_trial(HOPPER, "rsl_rl").candidate == Candidate(as_preset=True, compile=True)


def test_a_second_call_makes_only_the_missing_runs(limits, tmp_path):
    for seeds in ([0], [0, 1]):
        results = Results(tmp_path / "runs.jsonl")
        plan = schedule.Schedule(results, HOPPER, None)
        plan.search(["rsl_rl"])
        plan.measure([OURS, "rsl_rl"], seeds)
    assert len(limits) == 5 + 4
    assert len(results.of(SEARCH, HOPPER, "rsl_rl")) == 4
    assert len(results.of(MEASURE, HOPPER, "rsl_rl")) == 2
    assert "| 10.0 (10.0 to 10.0); 10,000 | 20.0 (20.0 to 20.0); 20,000 | 0.50 |" in tables(results)


def test_a_peer_that_was_cut_gives_only_a_bound(limits, tmp_path):
    results = Results(tmp_path / "runs.jsonl")
    plan = schedule.Schedule(results, HOPPER, limit=16)
    plan.search(["rsl_rl"])
    plan.measure([OURS, "rsl_rl"], [0])
    assert "| over 16; over 16,000 | under 0.62 |" in tables(results)


@pytest.mark.parametrize(("cut_at", "is_exact"), [(50, True), (15, False)])
def test_a_median_is_exact_only_if_the_cut_runs_lie_above_it(cut_at, is_exact):
    ends = [Outcome(10, 0, True), Outcome(20, 0, True), Outcome(cut_at, 0, False)]
    assert median_outcome(ends).reached == is_exact


def test_an_error_reaches_its_score_from_above():
    curve = [Point(1, 100, None, 1), Point(2, 200, 0.2, 2), Point(3, 300, 0.1, 3)]
    assert outcome(curve, GO1) == pytest.approx((2.5, 250, True))


def test_a_few_lucky_episodes_are_not_a_score():
    assert HOPPER.read_score({"episodes": 99, "episode_return": 2000}) is None
