"""What every algorithm must do. One that is added to ALGORITHMS needs a case here."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onstage
from harness import ROOT, get, latest, metrics, record, status
from harness import run as run_command
from onstage.config.yaml_text import read_words
from onstage_learner.algorithms import ALGORITHMS
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_protos.data.spaces import pick

OFF_POLICY = "hidden=[32,32] warm_up=500 replay_ratio=12 batch_size=128 gamma=0.5 lr=5e-3"
OWN = f"{ROOT}/examples/own_algorithm.py:AWRSettings"
BUILT_IN = [
    pytest.param(n, marks=pytest.mark.long) if n in ("pqn", "frugal-sac") else n for n in ALGORITHMS
]
EACH = pytest.mark.parametrize("name", [*BUILT_IN, pytest.param(OWN, id="own")])
RIVER = f"{ROOT}/examples/river_crossing.py:River"
# The env, the settings, the steps, and a return that an untrained policy is far from.
CASES = {
    "ppo": ("toy_envs:Aim", "batch_steps=1024 gamma=0.5 lr=5e-3", 10_000, 8),
    "snippet-ppo": (RIVER, "snippet_length=8 look_ahead=6 gamma=0.7", 18_000, 0.8),
    "dqn": ("toy_envs:Quiz", f"{OFF_POLICY} target_period=5", 3000, 9),
    "pqn": ("toy_envs:Quiz", "hidden=[32] snippet_length=16 gamma=0.5 lr=5e-3", 5000, 9),
    "sac": ("toy_envs:Aim", OFF_POLICY, 3000, 8),
    "frugal-sac": ("toy_envs:Aim", f"{OFF_POLICY} critic_hidden=[32,32]", 3000, 8),
    "td3": ("toy_envs:Aim", f"{OFF_POLICY} priority_exponent=0.6 n_steps=2", 4000, 8),
    "maddpg": ("multi_agent_envs:Zoo", OFF_POLICY, 3000, 7),
    OWN: ("toy_envs:Aim", "snippet_length=32 gamma=0.5 lr=5e-3", 12_000, 8),
}


def train(name, run_dir, steps, **more):
    env, words, *_ = CASES[name]
    settings = read_words(f"algo.{word}" for word in (f"name={name}", *words.split()))
    settings["run"] = {"lockstep": True, "device": "cpu"}
    return onstage.train(env, run_dir=run_dir, steps=steps, quiet=True, **settings, **more)


@EACH
def test_it_learns_exports_and_resumes(name):
    *_, steps, good = CASES[name]
    run = train(name, "run", steps)
    assert onstage.evaluate(run, episodes=50)["return_mean"] > good

    onstage.export(run, "policy.onnx")
    before, session = read_checkpoint(Path("run")), onnxruntime.InferenceSession("policy.onnx")
    obs = some_observations(before.policy.observation)
    leaves = [pick(obs, path) for path, _ in before.policy.observation.leaves()]
    names = [given.name for given in session.get_inputs()]
    exported, acted = (
        session.run(None, dict(zip(names, leaves, strict=True))),
        onstage.load_policy(run)(obs),
    )
    for ours, theirs in zip(exported, acted.values() if name == "maddpg" else [acted], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3)

    rows = len(metrics("run"))
    train(name, "run", run.env_steps + 1200)
    assert metrics("run")[rows]["env_steps"] == run.env_steps
    assert latest("run", "updates") > before.progress.updates
    assert onstage.evaluate(run, episodes=50)["return_mean"] > good


def some_observations(space):
    if space.parts:
        return dict(zip(space.keys, map(some_observations, space.parts), strict=True))
    values = np.random.default_rng(0).integers(0, 2, (5, *space.shape))
    if space.kind == "discrete":
        return values + np.reshape(space.starts, space.shape)
    return values.astype(np.float32)


@EACH
def test_it_repeats_from_a_seed_in_lockstep(name):
    actors, steps = 1 if name == "snippet-ppo" else 2, CASES[name][2] // 2
    for run_dir in "ab":
        train(name, run_dir, steps, actors=actors, actor={"envs": 8})
    a, b = (read_checkpoint(Path(run_dir)) for run_dir in "ab")
    assert a.progress.updates > 3
    assert a.policy.to_bytes() == b.policy.to_bytes()
    np.testing.assert_equal(a.state, b.state)


def test_an_own_algorithm_may_draw_from_a_buffer_and_its_policy_runs_without_its_file():
    text = (ROOT / "tests" / "first_release_algorithm.py").read_text()
    text = text.replace('Table.queue("queue", self.snippets)', 'Table("queue", 256, backlog=64)')
    drawn = 'feed.await_new(s.snippets) or feed.draw("queue", s.snippets)'
    Path("mine.py").write_text(text.replace('feed.sample("queue", s.snippets, max_lag=8)', drawn))
    algo = {"name": "mine.py:AWRSettings", "snippet_length": 8}
    run = onstage.train("toy_envs:Aim", run_dir="run", steps=5000, algo=algo, quiet=True)
    assert latest("run", "table_size/queue") == 256
    Path("mine.py").unlink()
    assert onstage.evaluate(run, episodes=2)["episodes"] == 2


def test_a_run_whose_actors_would_leave_out_a_layer_stops_before_its_first_step():
    done = run_command(
        "train", "toy_envs:Aim", "algo.name=own_algorithms:Residual", "--run-dir", "run"
    )
    assert done.returncode == 2
    assert "actors would not run the policy" in done.stderr
    assert "adds `residual`" in done.stderr
    assert not latest("run", "snippets_made")


def test_odd_metrics_reach_every_place_that_shows_metrics(start):
    words = "algo.name=own_algorithms:OddMetrics", "algo.snippet_length=8", "run.steps=null"
    command = start("train", "toy_envs:Aim", *words, "--actors", 1, "--run-dir", "run")
    command.until(lambda: latest("run", "algo/single") == 0.5)
    now = status("run")
    assert (now["algo"]["single"], now["algo"]["nan"], now["skipped_updates"]) == (0.5, None, 0)
    assert 'onstage_algo{figure="single"} 0.5' in get(record("run")["metrics"], "/metrics")
