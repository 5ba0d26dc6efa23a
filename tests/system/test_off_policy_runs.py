import signal
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onstage
from harness import free_address, latest, metrics, succeed
from onstage_protos.data import tensor_file
from onstage_protos.runtime.errors import InputError

SMALL = {"hidden": [32, 32], "warm_up": 500, "replay_ratio": 12, "batch_size": 128, "lr": 5e-3}
TINY = ("algo.name=sac", "algo.hidden=[8]", "algo.warm_up=0", "algo.replay_ratio=4")


@pytest.mark.parametrize(
    ("form", "kwargs", "env"),
    [
        ("Lists", {"sizes": [2, 3], "fragile": True}, {}),
        ("Zoo", {"fragile": True}, {"ends_when": "all"}),
        ("Stacked", {}, {}),
        ("Lists", {"choices": 3}, {}),
        ("Lists", {"choices": 3}, {"mapper": "bins"}),
        ("Zoo", {"choices": 3}, {"mapper": "multi_agent_envs:by_sign"}),
    ],
)
def test_each_form_of_multi_agent_env_learns(form, kwargs, env):
    algo, env = SMALL | {"name": "maddpg", "gamma": 0.5}, env | {"kwargs": kwargs}
    run = onstage.train(
        f"multi_agent_envs:{form}",
        algo=algo,
        env=env,
        run={"lockstep": True},
        steps=4500,
        quiet=True,
    )
    assert onstage.evaluate(run, episodes=20)["return_mean"] > 7.5  # Of 8. At random, 4 or less.


@pytest.mark.long
def test_pong_is_scored_against_scripts_and_filmed_and_one_agent_runs_alone():
    succeed("train", "pong-duel", "algo.warm_up=0", "--steps", 4000, "--run-dir", "run")
    result = onstage.evaluate("run", video="game.gif", episodes=20)
    assert result["win_rate_vs_follower"] < result["win_rate_vs_random"] < 0.9
    assert result["rally_length_mean"] >= 0
    assert Path("game.gif").stat().st_size > 1000

    succeed("export", "run", "--agent", "right", "--onnx", "right.onnx")
    obs = np.random.default_rng(0).random((50, 10), np.float32)
    (exported,) = onnxruntime.InferenceSession("right.onnx").run(None, {"observation": obs})
    np.testing.assert_array_equal(exported, onstage.load_policy("run")({"right": obs})["right"])
    env = onstage.gymnasium_env("pong-duel")
    assert env.action_space.contains(onstage.load_policy("run")(env.reset(seed=0)[0]))
    with pytest.raises(InputError, match="Its agents are left, right"):
        onstage.load_policy("run", agent="middle")


@pytest.mark.parametrize(
    ("what", "name", "reason"),
    [
        ("CartPole-v1", "sac", "needs a Box of actions"),
        pytest.param("Pendulum-v1", "dqn", "needs one Discrete action", marks=pytest.mark.long),
        ("Pendulum-v1", "maddpg", "is for several agents"),
        ("pong-duel", "pqn", "Use algo.name=ppo or maddpg"),
    ],
)
def test_an_env_that_does_not_suit_is_refused_with_the_reason(what, name, reason):
    with pytest.raises(InputError, match=reason):
        onstage.train(what, algo={"name": name}, run_dir="run", quiet=True)
    assert not Path("run").exists()


@pytest.mark.parametrize("actors", [1, 8])
@pytest.mark.long
def test_the_ratio_of_samples_to_inserts_holds(actors):
    words = (*TINY, "actor.envs=4", "algo.replay_ratio=16", "--actors", actors, "--steps", 16_000)
    succeed("train", "Pendulum-v1", *words, "--run-dir", "run")
    last = metrics("run")[-1]
    sampled = last["algo/gradient_steps"] * 256
    assert sampled / last["env_steps"] == pytest.approx(16, rel=0.12)


def test_replay_survives_a_stop_and_a_kill_but_is_set_aside_when_the_env_changes(start):
    words = ("Pendulum-v1", *TINY, "--run-dir", "run")
    succeed("train", *words, "--steps", 3000)
    steps, held = latest("run", "env_steps"), latest("run", "table_size/transitions")

    train = start("train", *words, "run.checkpoint_seconds=0.05", "--steps", 10**9)
    train.until(lambda: len(list(Path("run/replay").glob("*.safetensors"))) > 3)
    train.finish(signal.SIGKILL)
    assert int(train.output.split("Restored ")[1].split()[0].replace(",", "")) >= steps

    learner = start("learner", *words)
    learner.until(lambda: "Restored" in learner.output and latest("run", "snippets_stored") == 0)
    learner.until(lambda: latest("run", "table_size/transitions") > held)
    assert learner.finish(signal.SIGINT) == 0

    files = {file.name for file in Path("run/replay").glob("*.safetensors")}
    changed = start("learner", *words, "env.kwargs.g=5")
    changed.says("Learning on")
    assert "Restored" not in changed.output
    assert {file.name for file in Path("run/replay").glob("set-aside-*/*")} == files


def test_priorities_reach_shards_and_what_they_held_is_saved(start):
    shards = [free_address() for _ in range(2)]
    for shard in shards:
        start("replay", "--listen", shard)
    words = (*TINY, "algo.priority_exponent=0.6", "--actors", 2, "--replay", *shards)
    succeed("train", "Pendulum-v1", *words, "--steps", 10_000, "--run-dir", "run")
    assert latest("run", "algo/gradient_steps") > 100
    assert latest("run", "skipped_updates") == 0
    saved = [tensor_file.read(f, {"replay": 2})[1] for f in Path("run/replay").glob("*.*")]
    assert sum(columns["valid"].sum() for columns in saved) >= latest("run", "env_steps")
