import re
import sys
from pathlib import Path

import gymnasium
import pytest

import onstage
from harness import ROOT, constant_policy, succeed
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec

EXAMPLES = ROOT / "examples"


def number_printed_by(example, *arguments):
    output = succeed(EXAMPLES / example, *arguments, program=[sys.executable]).stdout
    return int(re.search(r"-?\d+", output)[0])


@pytest.mark.long
def test_train_and_play():
    assert number_printed_by("train_and_play.py") > 60  # A random policy lasts about 20.


@pytest.mark.long
def test_own_env():
    assert number_printed_by("own_env.py") > 80


@pytest.mark.long
def test_own_levels():
    assert number_printed_by("own_levels.py") > 50


@pytest.mark.long
def test_snippet_ppo_on_an_env_that_is_not_the_game():
    assert number_printed_by("river_crossing.py") > 80  # A random policy never gets across.


def test_a_yaml_file_trains_a_policy_that_runs_in_onnxruntime():
    succeed("train", EXAMPLES / "pendulum.yaml", "--steps", 10_000, "--run-dir", "run")
    succeed("export", "run", "--onnx", "pendulum.onnx")
    env, policy = gymnasium.make("Pendulum-v1", g=9.81), onstage.load_policy("run")
    observation, _ = env.reset(seed=0)
    for _ in range(200):
        observation, *_ = env.step(policy(observation))
    assert abs(number_printed_by("run_onnx.py", "pendulum.onnx") - 100 * observation[0]) < 3


@pytest.mark.long
def test_own_task():
    assert number_printed_by("own_task.py") > 70


@pytest.mark.long
def test_own_multi_agent_env():
    assert number_printed_by("own_team.py") > 80


@pytest.mark.long
def test_own_device():
    driver = f"device.driver={EXAMPLES / 'own_device.py'}:Plate"
    small = "algo.hidden=[16]", "algo.replay_ratio=4", "algo.warm_up=64", "device.resume=true"
    succeed("train", "device", driver, *small, "--steps", 64, "--run-dir", "run")
    trained = PolicyData.read(Path("run", "policy.safetensors"))
    # A third of its power holds 40 degrees.
    spec = EnvSpec(observations={"policy": trained.observation}, action=trained.action)
    steady = constant_policy(spec, [-1 / 3])
    steady.controller.update(trained.controller)
    Path("steady").write_bytes(steady.to_bytes())
    assert number_printed_by("own_device.py", "steady") == 100
