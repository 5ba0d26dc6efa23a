import json
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import onnxruntime
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import onstage
from harness import run, succeed
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.models.networks import PolicyNetwork
from toy_envs import Quiz


def test_eval_prints_one_json_object_and_repeats_from_a_seed(pendulum_run):
    result = json.loads(
        succeed("eval", pendulum_run, "--json", "--episodes", 3, "--seed", 4).stdout
    )
    assert result == onstage.evaluate(pendulum_run, episodes=3, seed=4)
    assert result != onstage.evaluate(pendulum_run, episodes=3, seed=5)
    assert (result["episodes"], result["length_mean"]) == (3, 200)
    assert result["return_mean"] < 0 < result["return_std"]


def test_eval_takes_a_checkpoint_file_and_env_settings(pendulum_run):
    best = pendulum_run / "checkpoints" / "best.safetensors"
    assert onstage.evaluate(best, env={"episode_length": 7})["length_mean"] == 7


def frames_of(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(f, np.uint8).reshape(height, width, 3) for f in reader], int)


def test_eval_films_a_gymnasium_env(pendulum_run):
    succeed("eval", pendulum_run, "env.episode_length=20", "--episodes", 2, "--video", "a b.mp4")
    frames = frames_of("a b.mp4")
    assert len(frames) == 20
    assert np.abs(frames[0] - frames[-1]).max() > 100


@pytest.mark.long
def test_eval_films_a_built_in_task():
    if "MuJoCo can draw" not in run("doctor").stdout:
        pytest.skip("MuJoCo has no OpenGL here")
    spec = onstage.gymnasium_env("halfcheetah")
    write_untrained_policy(to_spec(spec.observation_space, spec.action_space), "tanh")
    words = ("env.id=halfcheetah", "env.episode_length=8", "--episodes", 1, "--video", "clip.gif")
    succeed("eval", "policy.safetensors", *words)
    frames = frames_of("clip.gif")
    assert frames[0].std() > 10
    assert np.abs(frames[0] - frames[-1]).max() > 50


def write_untrained_policy(spec, activation):
    network = PolicyNetwork(spec, [16, 16], activation, 0.5, torch.manual_seed(0))
    network.body.layers()[-1][0].data.normal_(0, 0.5)
    network.normalizer.update_and_apply(torch.rand(9, spec.observations["policy"].size) * 3)
    Path("policy.safetensors").write_bytes(network.export().to_bytes())


@pytest.mark.parametrize(
    ("action", "activation"),
    [
        ("box", "tanh"),
        ("int_box", "elu"),
        ("discrete", "relu"),
        ("multi_discrete", "elu"),
        ("multi_binary", "tanh"),
    ],
)
def test_an_exported_policy_takes_the_envs_observations_and_gives_its_actions(action, activation):
    env = Quiz(action)
    write_untrained_policy(to_spec(env.observation_space, env.action_space), activation)
    onstage.export("policy.safetensors", "policy.onnx")
    policy, session = onstage.load_policy("."), onnxruntime.InferenceSession("policy.onnx")
    env.observation_space.seed(0)
    taken = []
    for _ in range(50):
        obs = env.observation_space.sample()
        obs["pixel"] //= 100
        inputs = {
            "observation.z": obs["z"][None].astype(np.float32),
            "observation.cue.0": obs["cue"][0][None].astype(np.float32),
            "observation.cue.1": np.array([obs["cue"][1]]),
            "observation.dice": obs["dice"][None],
            "observation.pixel": np.array([obs["pixel"]], np.float32),
        }
        taken.append(policy(obs))
        assert env.action_space.contains(taken[-1])
        np.testing.assert_allclose(session.run(["action"], inputs)[0][0], taken[-1], atol=1e-3)
    assert len(np.unique(taken, axis=0)) > 1


@pytest.mark.long
def test_a_trained_hopper_scores_the_same_in_gymnasium_and_in_onnxruntime():
    succeed("train", "hopper", "run.lockstep=true", "--steps", 60_000, "--run-dir", "run")
    succeed("export", "run", "--onnx", "hopper.onnx")
    session, env = onnxruntime.InferenceSession("hopper.onnx"), gymnasium.make("Hopper-v5")

    policy = onstage.load_policy("run")

    def score(act, seed):
        obs, total, over = env.reset(seed=seed)[0], 0.0, False
        while not over:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, over = total + reward, terminated or truncated
        return total

    def through_onnx(obs):
        action = session.run(None, {"observation": obs[None].astype(np.float32)})[0][0]
        np.testing.assert_allclose(action, policy(obs), atol=1e-4)
        return action

    for seed in range(3):
        ours = onstage.evaluate("run", episodes=1, seed=seed)["return_mean"]
        assert ours > 150  # A random policy scores under 30.
        assert score(policy, seed) == pytest.approx(ours, rel=1e-5)
        # Rounding differs in the last bit, and contacts magnify that.
        assert score(through_onnx, seed) == pytest.approx(ours, rel=0.1)


def test_tensorboard_reads_the_curves(pendulum_run):
    events = EventAccumulator(str(pendulum_run / "tensorboard")).Reload()
    last = json.loads((pendulum_run / "metrics.jsonl").read_text().splitlines()[-1])
    point = events.Scalars("algo/value_loss")[-1]
    assert (point.step, point.value) == (last["env_steps"], pytest.approx(last["algo/value_loss"]))


def test_doctor_tries_each_part_and_fails_when_one_does():
    done = run("doctor", ONSTAGE_REVERB_PYTHON="/no/such/python")
    verdicts = dict(line.split()[:2] for line in done.stdout.splitlines())
    assert done.returncode == 1
    assert [verdicts[part] for part in ("physics", "learner", "mjx", "reverb")] == [
        *["ok"] * 3,
        "FAILED",
    ]
