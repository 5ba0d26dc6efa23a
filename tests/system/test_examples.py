import re
import sys

import gymnasium

import onstage
from harness import ROOT, succeed

EXAMPLES = ROOT / "examples"


def number_printed_by(example, *arguments):
    output = succeed(EXAMPLES / example, *arguments, program=[sys.executable]).stdout
    return int(re.search(r"-?\d+", output)[0])


def test_train_and_play():
    assert number_printed_by("train_and_play.py") > 60  # A random policy lasts about 20.


def test_own_env():
    assert number_printed_by("own_env.py") > 80


def test_own_levels():
    assert number_printed_by("own_levels.py") > 50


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


def test_own_team():
    assert number_printed_by("own_team.py") > 80
