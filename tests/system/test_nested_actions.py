"""A Dict or Tuple of actions reaches the env, a loaded policy and ONNX in the env's own form."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Dict, Discrete
from gymnasium.vector import SyncVectorEnv
from stable_baselines3.common.vec_env import DummyVecEnv

import onstage
from harness import ROOT
from nested_envs import SPACES, Cockpit, Guarded, misses
from onstage_envs.adapters.batches import build_batch
from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.models.distributions import head_for
from onstage_protos.data.heads import make_head
from onstage_protos.data.spaces import ActionMap, Space

PPO = {"batch_steps": 256, "minibatch_steps": 128, "snippet_length": 16, "lr": 1e-3, "gamma": 0}
MIXED = to_spec(Discrete(2), SPACES["mixed"]).action


@pytest.mark.parametrize("vectorize", [None, SyncVectorEnv, DummyVecEnv])
def test_each_copy_gets_its_own_action_with_each_parts_dtype_and_shape(vectorize):
    copies = [Cockpit(), Cockpit()]
    makers = [lambda copy=copy: copy for copy in copies]
    factory = (lambda: vectorize(makers)) if vectorize else (lambda: makers.pop(0)())
    env = build_batch(FactorySettings(id="mine"), factory, 2, False)
    env.reset(0)
    from_network = np.array([[0, 1, 0, -1, 0.5, 0.4], [2, 0, 1, 9, 0, -9]])
    env.step(ActionMap(env.spec.action)(np, from_network))
    np.testing.assert_equal(
        [copy.last_action for copy in copies],
        [
            {"arm": ([[2, 5]], -1), "gear": [3], "lights": [1, 0]},
            {"arm": ([[6, 4]], 1), "gear": [0], "lights": [0, 1]},
        ],
    )
    env.close()


def test_a_mixed_action_maps_back_to_what_the_network_gave():
    given, to_env = np.array([[2, 0, 1, -1, 0.5, 0.25]]), ActionMap(MIXED)
    np.testing.assert_allclose(to_env.inverse(to_env(np, given)), given)


def test_a_flat_action_must_agree_with_the_structure_that_it_carries():
    other = to_spec(Discrete(2), SPACES["choices"]).action.nested
    with pytest.raises(ValueError, match="inconsistent"):
        Space.model_validate(MIXED.model_dump() | {"nested": other})
    with pytest.raises(onstage.InputError, match="is empty"):
        to_spec(Discrete(2), Dict())


def test_the_mixed_head_is_the_product_of_its_parts_for_actors_and_for_the_learner():
    random, (head, name) = np.random.default_rng(0), head_for(MIXED, 0.5)
    out, others_out = torch.tensor(random.normal(size=(2, 50, head.size)), dtype=torch.float32)
    other = head_for(MIXED, 0.8)[0].frozen()

    def parts(outputs, std):
        *logits, means = outputs.split([3, 2, 2, 3], dim=1)
        choices = [torch.distributions.Categorical(logits=each) for each in logits]
        return choices + [torch.distributions.Normal(mean, std) for mean in means.T]

    weights, actors = {"log_std": head.log_std.detach().numpy()}, make_head(name, MIXED)
    action, log_prob = actors.sample(np, weights, out.numpy(), random)
    taken, ours, theirs = torch.tensor(action).float(), parts(out, 0.5), parts(others_out, 0.8)
    wanted = sum(part.log_prob(column) for part, column in zip(ours, taken.T, strict=True))
    with torch.no_grad():
        again = actors.log_prob(weights, out.numpy(), action)
        for given in (log_prob, again, head.log_prob(out, taken)):
            np.testing.assert_allclose(given, wanted, atol=1e-4)
        torch.testing.assert_close(head.entropy(out), sum(part.entropy() for part in ours).mean())
        kl = sum(map(torch.distributions.kl_divergence, ours, theirs)).mean()
        torch.testing.assert_close(head.kl(out, other, others_out), kl)


def test_a_stored_policy_with_a_masked_mix_acts_as_it_did():
    policy = onstage.load_policy(ROOT / "tests/samples/nested-2/policy.safetensors")
    action = policy(1, action_mask={"arm": (None, [1, 1, 0]), "lights": None})
    assert SPACES["mixed"].contains(action)
    assert (action["arm"][1], action["gear"].tolist(), action["lights"].tolist()) == (
        0,
        [4],
        [1, 0],
    )
    np.testing.assert_allclose(action["arm"][0], [[4.64785, 3.19325]], atol=1e-4)


def train(env, kind, steps, **algo):
    settings = {"env": {"kwargs": {"kind": kind}}, "algo": algo, "run": {"lockstep": True}}
    onstage.train(f"nested_envs:{env}", steps=steps, run_dir="run", actors=1, **settings)


def onnx_actions(feed):
    onstage.export("run", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


@pytest.mark.long
def test_ppo_learns_a_masked_mix_resumes_and_exports():
    train("Guarded", "mixed", 2000, **PPO)
    train("Guarded", "mixed", 7000, **PPO)
    assert onstage.evaluate("run", episodes=10)["return_mean"] > 0.95

    policy, env = onstage.load_policy("run"), Guarded()
    cue = env.reset(seed=0)[0]
    action = policy(cue, action_mask=env.action_masks())
    assert env.action_space.contains(action)
    assert max(misses(env.action_space, action, env.answers[cue])) < 0.15
    assert onstage.gymnasium_env("run").action_space == env.action_space

    cues, masks = np.array([0, 1]), np.array([[0, 1, 0, 1, 1, 1, 1], [1, 1, 1, 1, 0, 1, 1]], bool)
    batch = policy(cues, action_mask=masks)
    assert (batch["arm"][1].tolist(), batch["lights"].tolist()) == ([0, 1], [[0, 1], [0, 0]])
    exported = onnx_actions({"observation": cues, "action_mask": masks})
    assert list(exported) == ["action.arm.0", "action.arm.1", "action.gear", "action.lights"]
    for theirs, ours in zip(
        exported.values(), [*batch["arm"], batch["gear"], batch["lights"]], strict=True
    ):
        np.testing.assert_allclose(theirs, ours, atol=1e-5, strict=False)
    with pytest.raises(onstage.InputError, match="can't take a Dict or Tuple"):
        onstage.load_policy("run", limits={"slew": [1.0]})


@pytest.mark.long
def test_sac_learns_a_tuple_of_boxes():
    small = {"hidden": [32], "batch_size": 64, "replay_ratio": 16, "lr": 1e-2, "gamma": 0}
    train("Cockpit", "boxes", 4000, name="sac", warm_up=500, **small)
    assert onstage.evaluate("run", episodes=10)["return_mean"] > 0.93
    exported = onnx_actions({"observation": np.array([1])})
    ours = onstage.load_policy("run")(np.array([1]))
    np.testing.assert_allclose(exported["action.0"], ours[0], atol=1e-4)
    np.testing.assert_allclose(exported["action.1"], ours[1], atol=1e-4)
