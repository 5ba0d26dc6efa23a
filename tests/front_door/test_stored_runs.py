"""Stored runs of each format, with Dict, Discrete and float64 observations.

Each sample's actions.json has what `load_policy` gave for some observations when it was stored.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onstage
from harness import ROOT, SPEC, latest, succeed
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_protos.data import tensor_file
from onstage_protos.data.observations import flatten
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.spaces import pick
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.v1.learner_pb2 import Orders
from onstage_replay.archive import Archive

SAMPLES = ROOT / "tests" / "samples"
ENVS = {
    "quiz-sac-1": "toy_envs:Quiz",
    "quiz-sac-2": "toy_envs:Quiz",  # With an encoder.
    "quiz-td3-1": "toy_envs:Quiz",
    "zoo-1": "multi_agent_envs:Zoo",
    "river-1": "river_crossing:River",
    "bits-dqn-2": "goal_envs:BitFlip",  # With hindsight replay.
}


def as_list(actions):
    return list(actions.values()) if isinstance(actions, dict) else [actions]


def assert_same(actions, expected):
    for ours, theirs in zip(actions, as_list(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("sample", ENVS)
def test_a_policy_acts_as_it_did_also_once_it_is_saved_again_or_exported(sample):
    stored = json.loads((SAMPLES / sample / "actions.json").read_text())
    obs, data = stored["observations"], PolicyData.read(SAMPLES / sample / "policy.safetensors")
    Path("again.safetensors").write_bytes(data.to_bytes())
    for source in (SAMPLES / sample, "again.safetensors"):
        policy = onstage.load_policy(source)
        assert_same(as_list(policy(obs)), stored["deterministic"])
        assert_same(as_list(policy(obs, np.random.default_rng(0))), stored["sampled"])

    onstage.export(SAMPLES / sample, "policy.onnx")
    session, feed = onnxruntime.InferenceSession("policy.onnx"), {}
    for given, (path, part) in zip(session.get_inputs(), data.observation.leaves(), strict=True):
        feed[given.name] = np.array(pick(obs, path), "int64" if part.counts else "float32")
    assert_same(session.run(None, feed), stored["deterministic"])


@pytest.mark.parametrize("sample", ["quiz-sac-1", "zoo-1"])
def test_saved_replay_has_the_same_observations_in_their_own_parts(sample):
    folder = shutil.copytree(SAMPLES / sample / "replay", Path("replay"))
    spec = read_checkpoint(SAMPLES / sample).spec
    description, old = tensor_file.read(min(folder.glob("*.safetensors")), {"replay": 1})
    dtype = snippet_dtype(spec, Orders(snippet_length=16))
    snippets = next(Archive(folder, 100, spec, dtype, description["task"]).read())
    for group in spec.observations:
        parts = spec.parts(group)
        flat = flatten(parts, {name: snippets[f"obs.{name}"] for name in parts})
        np.testing.assert_array_equal(flat, old[f"obs.{group}"])


@pytest.mark.parametrize("sample", ENVS)
def test_a_run_resumes_with_its_replay_and_its_ranked_tables(sample):
    run_dir = shutil.copytree(SAMPLES / sample, Path("run"))
    config = run_dir / "config.yaml"  # The tests' module of multi-agent envs had another name.
    config.write_text(config.read_text().replace("team_envs", "multi_agent_envs"))
    shutil.copy(ROOT / "examples" / "river_crossing.py", ".")
    before = read_checkpoint(run_dir)
    steps = before.progress.env_steps + 1
    words = ENVS[sample], *(["algo.model=encoders:Regularized"] if sample == "quiz-sac-2" else [])
    said = succeed("train", *words, "--run-dir", run_dir, "--steps", steps).stderr
    assert latest(run_dir, "updates") > before.progress.updates
    assert "starts empty" not in said
    assert ("Restored" in said) == (run_dir / "replay" / "000000001.safetensors").exists()
    after = read_checkpoint(run_dir)
    assert len(after.tables.get("best", ())) >= len(before.tables.get("best", ()))
    for name, weight in before.policy.weights.items():
        if name.startswith("body"):
            np.testing.assert_allclose(after.policy.weights[name], weight, atol=0.1)


def format_1(layers, **tensors):
    spaces = {"observation": SPEC.observations["policy"], "action": SPEC.action}
    description = {key: space.model_dump(mode="json") for key, space in spaces.items()}
    arrays = {name.replace("_", ".")[1:]: np.array(x, float) for name, x in tensors.items()}
    data = tensor_file.dumps(
        "policy", 1, description | {"layers": layers}, arrays | {"log_std": np.zeros(1)}
    )
    return PolicyData.from_bytes(data, "it")


def test_layers_in_any_order_that_the_format_allowed_are_read():
    tensors = {
        "n1_mean": [1, 1, 1],
        "n1_scale": [1, 2, 3],
        "n2_weight": [[1], [1], [1]],
        "n2_bias": [0],
    }
    policy = onstage.Policy(format_1(["relu", "normalize", "linear", "tanh"], **tensors))
    assert policy([-5, 1.1, 1.2]) == pytest.approx([2 * np.tanh(-1 + 0.2 + 0.6)], abs=1e-5)


@pytest.mark.parametrize(
    ("layers", "weight", "message"),
    [
        (["linear", "exec"], [[0]] * 3, "unknown layer 'exec'"),
        (["linear", "join"], [[0]] * 3, "in no order"),
        (["linear"], [[0]] * 4, "do not match"),
        (["linear"], [[np.nan]] * 3, "not finite"),
    ],
)
def test_layers_that_could_not_run_are_refused(layers, weight, message):
    with pytest.raises(DamagedError, match=message):
        format_1(layers, n0_weight=weight, n0_bias=[0])
