"""Whole runs on JAX envs."""

import numpy as np
import onnxruntime
import pytest

import onstage
from harness import latest, succeed

pytestmark = pytest.mark.long

SMALL = [
    "algo.batch_steps=512",
    "algo.minibatch_steps=256",
    "algo.snippet_length=8",
    "algo.lr=5e-3",
]


def test_it_learns_with_a_privileged_critic_that_the_policy_and_its_export_do_without():
    run, settings = "run", ["env.kwargs={episode_length: 10}", *SMALL, "--steps", 20_000]
    succeed("train", "jax_envs:wrapped_counter", *settings, "--seed", 0, "--run-dir", run)
    assert latest(run, "episode_return") > 15  # At random an episode pays about 3, and at best 20.
    assert onstage.evaluate(run, episodes=3)["return_mean"] == 20

    obs = {"state": np.array([0.5, 3], np.float32), "privileged_state": np.array([np.nan])}
    action = onstage.load_policy(run)(obs)
    onstage.export(run, "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [each.name for each in session.get_inputs()] == ["observation.state"]
    (exported,) = session.run(None, {"observation.state": obs["state"][None]})
    assert abs(action[0]) < 0.5
    np.testing.assert_allclose(exported[0], action, atol=1e-5)
