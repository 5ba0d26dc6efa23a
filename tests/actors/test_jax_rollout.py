"""Any model acts in a JAX env: inside the scan where it can, and otherwise between the steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn

from harness import SPEC
from onstage_actors.collect.jax_rollout import JaxCollector
from onstage_actors.collect.rollout import Published
from onstage_actors.policy import jax_graph
from onstage_actors.policy.inference import Network, forget
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import JaxEnv, Step
from onstage_learner.models.networks import PolicyNetwork
from onstage_learner.models.settings import CLASSES_GIVEN, ModelSettings
from onstage_protos.data.snippets import snippet_dtype, state_column
from onstage_protos.data.spaces import Space
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders

CHOICE = Space(kind="discrete", dtype="int32", counts=(3,), starts=(0,))
MASKED = EnvSpec(observations=SPEC.observations, action=CHOICE, masked=True)


class Drift(JaxEnv):
    """Each action moves the observation. Every third step is a reset, and any mask moves on."""

    count, backend = 4, "mjx"
    reset = step = render = close = None

    def __init__(self, spec=SPEC):
        self.spec = spec

    def _observe(self, place, clock):
        mask = {"action_mask": jnp.arange(3) != clock[:, None]} if self.spec.masked else {}
        return {"policy": place, **mask}

    def initial(self, seed):
        state = jnp.arange(12.0).reshape(4, 3) / 6, jnp.arange(4) % 3
        return state, self._observe(*state)

    def advance(self, state, action, key):
        push = action.reshape(4, -1).astype(float)
        place, clock, no = state[0] + push, (state[1] + 1) % 3, jnp.zeros(4, bool)
        step = Step(self._observe(place, clock), push[:, 0], no, clock == 2, clock != 0, no, {})
        return (place, clock), step


class Plain(nn.Sequential):
    def __init__(self, observation_space):
        super().__init__(nn.Linear(3, 8), nn.ELU(), nn.Linear(8, 8), nn.ReLU())


class Unusual(nn.Sequential):
    def __init__(self, observation_space):
        super().__init__(nn.Linear(3, 8), nn.Softsign())


def make_policy(spec, seed=0, kind=None, **settings):
    CLASSES_GIVEN["__main__:Given"] = kind
    model = ModelSettings(model="__main__:Given" if kind else "auto", hidden=[8], **settings)
    policy = PolicyNetwork.from_settings(model, spec, torch.manual_seed(seed))
    policy.body.layers()[-1][0].data.normal_()
    return policy


def started(spec=SPEC):
    collector = JaxCollector(Drift(spec), Watchdog(None))
    collector.reset(0)
    return collector


def collect(collector, policy, length=5, **guidance):
    published = Published(0, policy, Guidance(**guidance))
    return collector.collect(lambda: published, length, Stopwatch(ACTOR_PHASES))


def replay(policy, rollout):
    """The log-probabilities that ONNX Runtime gives the rollout's actions, and its last state."""
    network, obs, state, log_probs = Network(policy), rollout.first_obs, rollout.first_state, []
    for t, action in enumerate(rollout.action):
        out, state = network.step(policy.weights, obs, state)
        log_probs.append(network.head.log_prob(policy.weights, out, action))
        obs = {name: column[t] for name, column in rollout.steps.obs.items()}
        state = forget(state, ~rollout.steps.valid[t])
    return np.array(log_probs), state


@pytest.mark.parametrize(("kind", "in_scan"), [(None, True), (Plain, True), (Unusual, False)])
def test_it_reports_the_probabilities_that_torch_gives_with_each_new_policy(kind, in_scan):
    collector = started()
    for seed in (0, 1):
        policy = make_policy(SPEC, seed, kind)
        policy.observe(torch.randn(50, 3) * 3 + 1)
        exported = policy.export()
        assert jax_graph.runs_in_jax(exported.graph) == in_scan

        rollout = collect(collector, exported)
        obs = np.concatenate([rollout.first_obs["policy"][None], rollout.steps.obs["policy"]])
        np.testing.assert_allclose(np.diff(obs, axis=0)[..., 0], rollout.steps.reward, atol=1e-5)
        normalized = policy.normalizer(torch.tensor(obs[:-1])).flatten(0, 1)
        expected = policy.log_prob(normalized, torch.tensor(rollout.action).flatten(0, 1))
        np.testing.assert_allclose(rollout.log_prob.ravel(), expected.detach(), atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(("memory", "kind"), [("gru", None), ("lstm", None), ("lstm", Unusual)])
def test_memory_goes_from_rollout_to_rollout_and_is_cleared_at_each_episode(memory, kind):
    policy = make_policy(MASKED, kind=kind, memory=memory, memory_size=4).export()
    assert jax_graph.runs_in_jax(policy.graph) == (kind is None)
    collector = started(MASKED)
    first, second = collect(collector, policy), collect(collector, policy)

    assert not first.first_state.any()
    assert second.first_state.any(axis=1).tolist() == first.steps.valid[-1].tolist()
    np.testing.assert_allclose(second.first_state, replay(policy, first)[1], atol=1e-5)
    for rollout in (first, second):
        np.testing.assert_allclose(rollout.log_prob, replay(policy, rollout)[0], atol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize("spec", [SPEC, MASKED], ids=["box", "masked"])
def test_actions_are_random_for_as_long_as_the_guidance_asks(spec):
    policy, collector = make_policy(spec).export(), started(spec)
    warm_up = collect(collector, policy, 60, random=50, random_hold=8)
    assert warm_up.forced.all()
    np.testing.assert_allclose(warm_up.log_prob, replay(policy, warm_up)[0], rtol=1e-3, atol=1e-4)
    if spec.masked:
        chosen = np.take_along_axis(warm_up.steps.obs["action_mask"][:-1], warm_up.action[1:], 2)
        assert chosen.all()
        assert set(warm_up.action.ravel()) == {0, 1, 2}
    else:
        assert -1 <= warm_up.action.min() < -0.9 < 0.9 < warm_up.action.max() <= 1
        held = (warm_up.action[1:] == warm_up.action[:-1]).all(axis=2)
        assert held.any()
        assert not held[~warm_up.steps.valid[:-1]].any()
    assert not collect(collector, policy, 60).forced.any()


@pytest.mark.long
def test_jax_computes_what_onnx_runtime_does_from_every_kind_of_observation():
    random = np.random.default_rng(0)
    parts = {
        "camera": Space(kind="box", shape=(36, 36, 3), dtype="uint8", least=(0,), greatest=(255,)),
        "grid": Space(kind="box", shape=(10, 10, 4), least=(0,), greatest=(1,)),
        "codes": Space(kind="box", shape=(7, 7, 3), dtype="uint8", least=(0,), greatest=(255,)),
        "room": CHOICE,
        "cell": Space(kind="box", shape=(2, 2), dtype="int32"),
    }
    seen = Space(kind="dict", keys=tuple(parts), parts=tuple(parts.values()))
    obs = {
        "policy.camera": random.integers(256, size=(5, 36, 36, 3), dtype=np.uint8),
        "policy.grid": random.random((5, 10, 10, 4), np.float32),
        "policy.codes": random.integers(11, size=(5, 7, 7, 3), dtype=np.uint8),
        "policy.room": random.integers(3, size=5, dtype=np.int32),
        "policy.cell": random.integers(100, size=(5, 2, 2), dtype=np.int32),
    }
    model = make_policy(EnvSpec(observations={"policy": seen}, action=CHOICE), precision="float32")
    model.observe({name: torch.tensor(part) for name, part in obs.items()})
    policy = model.export()
    assert {"Conv", "ReduceMax"} <= {node.op_type for node in policy.graph.proto.node}
    assert jax_graph.runs_in_jax(policy.graph)
    outputs = jax.jit(jax_graph.forward, static_argnums=0)(policy.graph, policy.weights | obs)
    expected = Network(policy).forward(policy.weights, obs)
    assert expected.std(axis=0).min() > 0.01
    np.testing.assert_allclose(outputs["output"], expected, atol=1e-4)


@pytest.mark.parametrize(("spec", "memory"), [(SPEC, "none"), (MASKED, "gru")])
def test_snippets_laid_out_on_the_device_are_those_that_the_host_would_make(spec, memory):
    policy = make_policy(spec, memory=memory).export()
    columns = [state_column(policy.state_size)] if policy.state_size else []
    dtype = snippet_dtype(spec, Orders(snippet_length=5, columns=columns))
    on_host, on_device = started(spec), started(spec)
    on_device.snippet_dtype = dtype
    published = Published(7_000_000_003, policy, Guidance())
    for _ in range(2):
        expected, rollout = (
            each.collect(lambda: published, 5, Stopwatch(ACTOR_PHASES))
            for each in (on_host, on_device)
        )
        assert rollout.to_snippets(dtype) is rollout.snippets
        assert np.shares_memory(rollout.steps.obs["policy"], rollout.snippets)
        assert rollout.snippets.tobytes() == expected.to_snippets(dtype).tobytes()
        remade = rollout._replace(snippets=None).to_snippets(dtype)
        assert remade.tobytes() == rollout.snippets.tobytes()
