"""What the status says of a run, and what that costs as the run grows."""

import json
from pathlib import Path

import pytest

from harness import HandActor, get, serving
from onstage_learner.monitoring.bottleneck import name_bottleneck
from onstage_learner.monitoring.curves import read_curves
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_protos.data.episode_metrics import MAX_METRICS, require_reportable
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Episode, HeartbeatRequest


def actor(busy=1.0, late=None, state="connected"):
    return {"state": state, "busy_share": busy, "late_share": late}


@pytest.mark.parametrize(
    ("phases", "stale", "actors", "sentence"),
    [
        ({"waiting": 1}, 0, [actor(state="lost")], "No actor is connected"),
        ({}, 0, [actor()], "The learner is starting"),
        ({"waiting": 7, "update": 3}, 0, [actor()], "waits for data 70% of the time: add actors."),
        ({"waiting": 7, "update": 3}, 0, [actor(0.1, late=0)], "add actors"),
        ({"update": 1}, 0, [actor(0.2), actor(0.6)], "Actors wait for the learner 60%"),
        ({"update": 1}, 0, [actor(), actor(0, state="left")], "both busy"),
        ({"update": 1, "waiting": 1}, 0, [actor(0.5)], "check the network"),
        ({"update": 1, "checkpoint": 1}, 0, [actor(0.5)], "raise run.checkpoint_seconds"),
        ({"update": 1}, 0.4, [actor(0.5)], "40% of snippets are too old"),
        ({"waiting": 1}, 0, [actor(), actor(late=0.05)], "late for 5% of its ticks"),
    ],
)
def test_the_bottleneck_is_named(phases, stale, actors, sentence):
    assert sentence in name_bottleneck({"waiting": 0, "checkpoint": 0} | phases, stale, actors, {})


def curve_of(steps, torn=""):
    lines = (json.dumps({"env_steps": n, "episode_return": -n, "time": 0}) for n in steps)
    Path("metrics.jsonl").write_text("\n".join([*lines, torn]))
    return read_curves(Path("metrics.jsonl"))


def test_a_curve_leaves_out_what_a_crash_undid():
    rows = curve_of([0, 10, 20, 30, 20, 25], torn='{"env_steps": 4')
    assert rows == [{"env_steps": n, "episode_return": -n} for n in (10, 20, 25)]


def test_a_long_curve_is_thinned_evenly():
    steps = [row["env_steps"] for row in curve_of(range(100_000, 200_000))]
    assert steps == pytest.approx([100_000 + i * 1000 / 3 for i in range(300)], abs=2)


def test_the_series_stay_the_same_as_actors_come_and_go():
    def series():
        lines = get(learner.web_address, "/metrics").splitlines()
        return {line.rpartition(" ")[0] for line in lines if not line.startswith("#")}

    with serving(Path("run")) as learner:
        before, client = series(), HandActor(learner)
        for i in range(50):
            client.join(name=f"actor {i}", backend=f"kind {i}")
            odd = {f"odd_{i}": 1}
            beat = HeartbeatRequest(ticket=client.ticket, seconds=odd, real_time=odd, leaving=i % 2)
            client.learner.Heartbeat(beat)
        assert series() == before
        assert 'onstage_actors{state="left"} 25.0' in get(learner.web_address, "/metrics")


def test_every_metric_of_an_episode_is_kept_whatever_its_name_or_size():
    metrics = {f"Reward/term {i}": float(i) for i in range(MAX_METRICS - 1)} | {"wealth": 1e60}
    require_reportable(metrics)
    episode = Episode(episode_return=3e38, length=1, figures=metrics)
    with serving(Path("run")) as learner:
        client = HandActor(learner).join()
        beat = HeartbeatRequest(ticket=client.ticket, episode_count=1, episodes=[episode])
        client.learner.Heartbeat(beat)
        status = json.loads(get(learner.web_address, "/api/status"))
        MetricsLog(learner.folder, 1).write(status | {"updates": 1, "env_steps": 1})
    assert status["episode_return"] == 3e38
    assert status["figures"] == {f"{name}_mean": value for name, value in metrics.items()}
    assert read_curves(Path("run/metrics.jsonl"))[-1]["figures/wealth_mean"] == 1e60


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (
            [f"term_{i}" for i in range(1001)],
            "1,001 metrics for an episode, and the limit is 1,000",
        ),
        (["x" * 101], "1 to 100 printable characters"),
        ([7], "named 7"),
    ],
)
def test_episode_metrics_past_the_limits_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        require_reportable(names)
