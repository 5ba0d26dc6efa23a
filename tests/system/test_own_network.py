"""A user's encoder, in every kind of run and through every way of using its result."""

import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import encoders
import onstage
from harness import ROOT, free_address, latest, run
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_learner.population.entries import Entries, parse_log

OFF_POLICY = {"warm_up": 500, "replay_ratio": 12, "batch_size": 128, "gamma": 0.5, "lr": 5e-3}
WINDOWS = {"snippet_length": 8, "look_ahead": 6, "gamma": 0.7, "lr": 5e-3}
RIVER = f"{ROOT}/examples/river_crossing.py:River"
# The env, the settings, the steps, and a return that an untrained policy is far from.
CASES = {
    "ppo": ("toy_envs:Aim", {"batch_steps": 1024, "gamma": 0.5, "lr": 5e-3}, 10_000, 7.5),
    "snippet-ppo": (RIVER, WINDOWS, 25_000, 0.8),
    "sac": ("toy_envs:Aim", OFF_POLICY, 3000, 7.5),
    "td3": ("toy_envs:Aim", OFF_POLICY, 4000, 7.5),
    "maddpg": ("multi_agent_envs:Zoo", OFF_POLICY, 3000, 7),
}
LOCKSTEP = {"run": {"lockstep": True, "device": "cpu"}, "actors": 1, "quiet": True}


def some_observations(space):
    if space.parts:
        return dict(zip(space.keys, map(some_observations, space.parts), strict=True))
    return np.random.default_rng(0).integers(0, 2, (5, *space.shape)).astype(np.float32)


@pytest.mark.parametrize(
    "name",
    [
        "ppo",
        "sac",
        *(pytest.param(n, marks=pytest.mark.long) for n in ("snippet-ppo", "td3", "maddpg")),
    ],
)
def test_each_algorithm_learns_with_it_and_the_result_needs_no_file(name):
    env, settings, steps, good = CASES[name]
    shutil.copy(ROOT / "tests" / "encoders.py", "my.py")
    algo = {"name": name, "model": "my.py:Regularized", "hidden": [32], **settings}
    trained = onstage.train(env, run_dir="run", steps=steps, algo=algo, **LOCKSTEP)
    first = read_checkpoint(Path("run"))
    onstage.train(env, run_dir="run", steps=trained.env_steps + 1, **LOCKSTEP)
    resumed, model = read_checkpoint(Path("run")), onstage.load_model("run")
    assert resumed.progress.updates > first.progress.updates
    projections = [key for key in first.state if key.endswith("projection")]
    assert all(np.array_equal(first.state[key], resumed.state[key]) for key in projections)
    assert len(projections) > 1

    Path("my.py").unlink()
    assert onstage.evaluate("run", episodes=50)["return_mean"] > good
    onstage.export("run", "policy.onnx")
    obs = some_observations(resumed.policy.observation)
    session, acted = onnxruntime.InferenceSession("policy.onnx"), onstage.load_policy("run")(obs)
    leaves, acted = (list(x.values()) if name == "maddpg" else [x] for x in (obs, acted))
    feed = {given.name: leaf for given, leaf in zip(session.get_inputs(), leaves, strict=True)}
    for exported, action in zip(session.run(None, feed), acted, strict=True):
        np.testing.assert_allclose(exported, action, atol=1e-3)

    own = list(model.encoder.values()) if name == "maddpg" else [model.encoder]
    assert [type(module).__name__ for module in own] == ["Regularized"] * len(leaves)
    model(obs).sum().backward()
    assert all(module.layers[0].weight.grad.any() for module in own)
    assert all(module.frozen[0].weight.grad is None for module in own)


@pytest.mark.long
def test_a_class_that_no_process_can_import_learns_from_pictures_and_comes_back():
    class FromANotebook(encoders.Convolutional):
        pass

    algo = {
        "model": FromANotebook,
        "hidden": [],
        "snippet_length": 32,
        "batch_steps": 512,
        "lr": 3e-3,
    }
    trained = onstage.train("encoders:Spot", run_dir="run", steps=4000, algo=algo, **LOCKSTEP)
    assert onstage.evaluate(trained, episodes=100)["return_mean"] > 0.95

    model, env = onstage.load_model(trained), encoders.Spot()
    assert isinstance(model, torch.nn.Module)
    assert isinstance(model.encoder, FromANotebook)
    pictures = np.stack([env.reset(seed=seed)[0] for seed in range(20)])
    assert model(pictures).argmax(dim=1).tolist() == onstage.load_policy(trained)(pictures).tolist()

    elsewhere = run("train", "encoders:Spot", "--run-dir", "run", "--steps", 9000)
    assert (elsewhere.returncode, "Give the class again" in elsewhere.stderr) == (2, True)
    with pytest.raises(onstage.InputError, match=r"trained with algo\.model=FromANotebook"):
        onstage.train("encoders:Spot", run_dir="run", steps=9000, algo={"model": "auto"})
    with pytest.raises(onstage.InputError, match="takes a class"):
        onstage.train("encoders:Spot", algo={"model": model.encoder})


def test_an_actor_and_a_device_run_it_with_no_torch_and_no_file(start):
    Path("no-torch/torch").mkdir(parents=True)
    Path("no-torch/torch/__init__.py").write_text("raise SystemExit('an actor imported torch')")
    shutil.copy(ROOT / "tests" / "encoders.py", "my.py")
    address, env = free_address(), "toy_devices:simulated_cart"
    algo = "algo.name=sac", "algo.model=my.py:Small", "algo.hidden=[8]", "algo.warm_up=64"
    sizes = "algo.new_steps=64", "algo.replay_ratio=4", "run.steps=null"
    learner = start("learner", env, *algo, *sizes, "--listen", address, "--run-dir", "run")
    path = f"{Path('no-torch').absolute()}:{ROOT / 'tests'}"
    start("actor", address, f"env.id={env}", "--processes", 1, PYTHONPATH=path)
    learner.until(lambda: latest("run", "algo/gradient_steps") and latest("run", "simulated/steps"))
    Path("my.py").unlink()
    cart = "device.driver=toy_devices:Cart", "device.stale_seconds=30", "device.kwargs.diary=diary"
    device = start("actor", address, *cart, PYTHONPATH=path)
    device.until(lambda: latest("run", "real/steps") > 64)
    assert "is not used" not in device.output


@pytest.mark.long
def test_a_population_copies_it_between_members(start):
    algo = "algo.model=encoders:Regularized", "algo.batch_steps=512", "algo.gamma=0.5"
    pbt = "pbt.interval_steps=2048", "algo.lr=1e-4", "pbt.lr_spread=50", "--population", 2
    train = start("train", "toy_envs:Aim", *algo, *pbt, "run.steps=null", "--run-dir", "run")
    log = Entries(Path("run"), 0).read_log
    train.until(lambda: any(record.leader == 1 for record in parse_log(log())))
    train.until(lambda: latest("run/members/0", "episode_return") > 7.5)
    assert train.finish(signal.SIGINT) == 0
    assert onstage.evaluate("run", episodes=50)["return_mean"] > 7.5
    assert isinstance(onstage.load_model("run").encoder, encoders.Regularized)


def test_an_encoder_that_can_not_be_exported_stops_the_run_before_its_first_step():
    done = run("train", "toy_envs:Aim", "algo.model=encoders:Branching", "--run-dir", "run")
    assert done.returncode == 2
    assert "gives other features in torch than in its ONNX graph" in done.stderr
    assert not latest("run", "snippets_made")


def test_a_signal_that_only_float64_holds_is_learned():
    algo = {"snippet_length": 32, "batch_steps": 512, "lr": 5e-3}
    trained = onstage.train("toy_envs:Pennies", run_dir="run", steps=3000, algo=algo, **LOCKSTEP)
    assert onstage.evaluate(trained, episodes=50)["return_mean"] == 1
