"""DQN and PQN: their targets, their gradients, and the policy that actors get."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from torch.nn.utils import parameters_to_vector

from harness import make_plan, make_snippets
from onstage_actors.policy.inference import Network
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.algorithms.q_learning.dqn import DQN
from onstage_learner.algorithms.q_learning.fast_dqn import FastDQN
from onstage_protos.data.policy import PolicyData
from onstage_replay.tables import Drawn

PLAIN = to_spec(Box(-1, 1, (3,)), Discrete(3))
MASKED = PLAIN.model_copy(update={"masked": True})
PIXELS = to_spec(Box(0, 255, (2, 36, 36), np.uint8), Discrete(3))


def settings_of(name, *words):
    return make_plan(f"algo.name={name}", "algo.hidden=[16,16]", *words).algo


def build(name, *words, spec=PLAIN, by_autograd=False):
    settings = settings_of(name, *words)
    arguments = spec, torch.Generator().manual_seed(0), torch.device("cpu")
    return DQN(settings, *arguments) if by_autograd else settings.build(*arguments)


def some_snippets(count, length, spec=PLAIN):
    snippets, random = make_snippets(count, length, spec), np.random.default_rng(0)
    snippets["action"] = random.integers(3, size=snippets["action"].shape)
    if spec.masked:
        forbidden = random.integers(3, size=(count, length + 1, 1))
        snippets["obs.action_mask"] = np.arange(3) != forbidden
    if spec is PIXELS:
        snippets["obs.policy"] = random.integers(256, size=snippets["obs.policy"].shape)
    return snippets


def one_batch(dqn, snippets, weights=None):
    """Of all the valid steps, in order."""
    rows = torch.arange(snippets["valid"].sum())[None]
    (batch,) = dqn.batches(snippets, torch.tensor(weights or [1.0] * len(snippets)), rows)
    return batch


def fix_values(network, values):
    weight, bias = network.body.layers()[-1]
    weight.data.zero_()
    bias.data[:] = torch.tensor([*values, np.mean(values)])


class Replay:
    """Gives the same snippets for every update."""

    def __init__(self, snippets):
        self.snippets, self.dtype = snippets, snippets.dtype

    def sample(self, *_):
        return self.snippets

    def draw_ahead(self, table, count):
        return Drawn(self.snippets, np.arange(len(self.snippets)), np.ones(len(self.snippets)))

    def prioritize(self, table, keys, priorities):
        self.priorities = priorities

    def sizes(self):
        return {"transitions": 10**6, "real": 0, "demos": 0}

    def attend(self, *_):
        return 0

    await_new = note_lag = batch_size = attend


def test_dqns_n_step_targets_stop_at_a_time_limit_a_termination_and_a_snippets_edge():
    dqn, snippets = build("dqn", "algo.gamma=0.5", spec=MASKED), some_snippets(1, 8, MASKED)
    valid, reached = [0, 1, 3, 4, 6, 7], [2, 2, 5, 5, 8, 8]
    snippets["reward"], snippets["valid"] = [1, 2, 0, 4, 8, 0, 16, 32], np.isin(range(8), valid)
    snippets["truncated"][0, 1] = snippets["terminated"][0, 4] = True
    batch = one_batch(dqn, snippets)
    assert batch.reward.tolist() == [2, 2, 8, 8, 32, 32]
    assert batch.discount.tolist() == [0.25, 0.5, 0, 0, 0.25, 0.5]
    obs = dqn.policy.normalizer(torch.tensor(snippets["obs.policy"][0]))
    torch.testing.assert_close((batch.obs, batch.next_obs), (obs[valid], obs[reached]))
    np.testing.assert_array_equal(batch.action, snippets["action"][0, valid])
    np.testing.assert_array_equal(batch.next_allowed, snippets["obs.action_mask"][0, reached])


@pytest.mark.parametrize(
    ("double", "allowed", "next_value"),
    [(True, [1, 1, 1], 2), (False, [1, 1, 1], 8), (True, [0, 1, 1], 4), (False, [1, 1, 0], 4)],
)
def test_the_target_network_values_the_best_allowed_action(double, allowed, next_value):
    dqn = build("dqn", "algo.gamma=0.5", f"algo.double={double}", spec=MASKED, by_autograd=True)
    snippets = some_snippets(1, 1, MASKED)
    snippets["reward"], snippets["action"], snippets["obs.action_mask"][0, 1] = 1, 2, allowed
    fix_values(dqn.policy.network, [6, 3, 0])
    fix_values(dqn.target.network, [2, 4, 8])
    td_error, _ = dqn.learn(one_batch(dqn, snippets), 0.0)
    assert td_error.item() == pytest.approx(-1 - 0.5 * next_value)


def test_pqns_target_mixes_the_best_allowed_value_with_the_return_that_follows():
    pqn = build("pqn", "algo.gamma=0.5", "algo.q_lambda=0.25", spec=MASKED)
    snippets = some_snippets(1, 5, MASKED)
    snippets["reward"], snippets["obs.action_mask"] = [1, 2, 0, 3, 4], [1, 1, 0]
    snippets["truncated"][0, 1] = snippets["terminated"][0, 4] = True
    snippets["valid"][0, 2] = False
    fix_values(pqn.policy.network, [1, 8, 30])
    expected = [1 + 0.5 * (0.75 * 8 + 0.25 * 6), 2 + 0.5 * 8, 3 + 0.5 * (0.75 * 8 + 0.25 * 4), 4]
    assert pqn.prepare(snippets).target.tolist() == pytest.approx(expected)


@pytest.mark.parametrize("pay", [1, 1e6])
@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_an_env_that_pays_for_ever_under_a_time_limit_learns_the_endless_value(name, pay):
    own = "algo.target_period=4" if name == "dqn" else "algo.minibatch_steps=256"
    algorithm, snippets = build(name, "algo.gamma=0.8", "algo.lr=0.02", own), some_snippets(128, 4)
    snippets["reward"], snippets["truncated"][:, -1] = pay, True
    for _ in range(6 if name == "dqn" else 40):
        metrics = algorithm.update(Replay(snippets), 0)
    assert metrics["q"] * metrics["reward_unit"] == pytest.approx(5 * pay, rel=0.05)


def test_the_target_network_stands_still_between_its_moves():
    dqn = build("dqn", "algo.target_period=3")
    batch, same = one_batch(dqn, some_snippets(4, 8)), []
    for dqn.gradient_steps in range(1, 7):
        dqn.learn(batch, 0.01)
        same.append(torch.equal(dqn.policy(batch.obs), dqn.target.network(batch.obs)))
    assert same == [False, False, True] * 2


def test_a_snippets_priority_follows_its_errors():
    dqn = build("dqn", "algo.gamma=0", "algo.lr=1e-12", "algo.priority_exponent=0.5")
    replay = Replay(some_snippets(3, 4))
    replay.snippets["reward"], replay.snippets["valid"][0, 1] = [[1], [-4], [9]], False
    fix_values(dqn.policy.network, [0, 0, 0])
    dqn.update(replay, 0)
    np.testing.assert_allclose(replay.priorities, [1, 2, 3], rtol=1e-4)


@pytest.mark.parametrize(
    "setting",
    [
        "algo.dueling=true",
        "algo.dueling=false",
        "algo.double=false",
        "algo.hidden=[]",
        "algo.max_grad_norm=0.001",
        "algo.precision=bfloat16",
    ],
)
def test_the_hand_written_gradients_are_autograds(setting):
    fast, definition = (build("dqn", setting, spec=MASKED, by_autograd=by) for by in (False, True))
    assert type(fast) is FastDQN
    results = []
    for dqn in (fast, definition):
        dqn.target.network.body.layers()[-1][0].neg_()  # Or double Q-learning would not differ.
        batch = one_batch(dqn, some_snippets(4, 8, MASKED), [0.5, 1, 2, 0.25])
        td_error, metrics = dqn.learn(batch, 0.0)
        results.append((dqn.optimizer.mean, td_error, {k: v.mean() for k, v in metrics.items()}))
    torch.testing.assert_close(*results, atol=2e-3 if "bfloat" in setting else 1e-6, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "setting", "spec"),
    [
        ("dqn", "algo.dueling=true", MASKED),
        ("dqn", "algo.dueling=false", PLAIN),
        ("dqn", "algo.batch_size=256", PIXELS),
        pytest.param("dqn", "algo.model=encoders:Regularized", PLAIN, marks=pytest.mark.long),
        ("pqn", "algo.dueling=true", MASKED),
        ("pqn", "algo.hidden=[]", PIXELS),
    ],
)
def test_actors_get_the_values_that_were_learned_and_take_the_best_allowed(name, setting, spec):
    words = ["algo.replay_ratio=1"] if name == "dqn" else []
    algorithm, snippets = build(name, setting, *words, spec=spec), some_snippets(2, 8, spec)
    parts = [*algorithm.policy.encoders, algorithm.policy.network.body]
    before = [parameters_to_vector(part.parameters()) for part in parts]
    algorithm.update(Replay(snippets), 0)
    for old, part in zip(before, parts, strict=True):
        assert not torch.equal(old, parameters_to_vector(part.parameters()))

    policy, seen = algorithm.policy, algorithm.observations(snippets, 0)
    values = policy(policy.normalizer(seen)).detach().numpy()
    allowed = snippets["obs.action_mask"][0] if spec.masked else np.ones(values.shape, bool)
    data = PolicyData.from_bytes(policy.export().to_bytes(), "a test")
    obs, network = {name: part.numpy() for name, part in seen.items()}, Network(data)
    best = np.where(allowed, values, -np.inf).argmax(axis=1)
    np.testing.assert_array_equal(network.act(data.weights, obs)[0], best)
    out = network.forward(data.weights, obs)
    np.testing.assert_allclose(out[allowed], values[allowed], atol=1e-4)


def test_frames_stay_bytes_until_the_network():
    batch = one_batch(build("dqn", spec=PIXELS), some_snippets(2, 8, PIXELS))
    assert batch.obs.dtype == batch.next_obs.dtype == torch.uint8


@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_actors_begin_at_random_and_then_follow_the_schedule(name):
    algorithm = build(
        name, "algo.epsilon=0.5", "algo.min_epsilon=0.1", "algo.epsilon_decay_steps=100"
    )
    rates = [algorithm.policy.export().weights["epsilon"]]
    for env_steps in (50, 200):
        algorithm.update(Replay(some_snippets(2, 8)), env_steps)
        rates.append(algorithm.policy.export().weights["epsilon"])
    np.testing.assert_allclose(rates, [[1, 1], [0.75, 0.55], [0.5, 0.1]])


@pytest.mark.parametrize("action", [Box(-1, 1, (2,)), MultiDiscrete([2, 3]), MultiBinary(2)])
@pytest.mark.parametrize("name", ["dqn", "pqn"])
def test_other_actions_than_one_discrete_are_refused(name, action):
    misfit = settings_of(name).misfit(to_spec(Box(-1, 1, (3,)), action))
    assert misfit.startswith(f"{name} needs one Discrete action, and the env has")


def test_hindsight_gets_its_share_of_a_batch_and_needs_goals():
    settings = settings_of("dqn", "algo.hindsight=4")
    sizes = {"transitions": 9, "real": 0, "demos": 0, "hindsight": 0}
    assert settings.shares(sizes) == {"transitions": 1}
    shares = settings.shares(sizes | {"hindsight": 1})
    assert shares == pytest.approx({"transitions": 0.2, "hindsight": 0.8})
    assert "needs a Dict observation with the arrays achieved_goal and" in settings.misfit(PLAIN)
