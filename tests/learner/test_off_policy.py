import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

from harness import SPEC, make_plan, make_snippets, sample
from onstage_actors.policy.inference import Network
from onstage_envs.adapters.gymnasium_spaces import to_multi_agent_spec
from onstage_envs.registry import parse_env
from onstage_learner.algorithms.off_policy.fast_gradients import FastSAC, FastTD3
from onstage_learner.algorithms.off_policy.pool import Pool
from onstage_learner.algorithms.off_policy.sac import SAC
from onstage_learner.algorithms.off_policy.td3 import TD3
from onstage_learner.checkpoint.checkpoints import Checkpoint, Progress
from onstage_learner.models.distributions import Choices, squashed_sample
from onstage_learner.models.mlp import MLP
from onstage_learner.models.optimizer import Adam
from onstage_learner.ops.returns import n_step_returns
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.observations import parts_of, unflatten
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Space
from onstage_replay.tables import Drawn

ZOO = parse_env({"id": "multi_agent_envs:Zoo"}).build(1).spec
DISCRETE = to_multi_agent_spec(
    {"a": Box(-1, 1, (2,)), "b": Box(-1, 1, (4,))}, [Discrete(2), Discrete(3)]
)


def build(name, *words, spec=SPEC, by_autograd=False):
    settings = make_plan(f"algo.name={name}", "algo.hidden=[16,16]", *words).algo
    arguments = spec, torch.Generator().manual_seed(0), torch.device("cpu")
    if by_autograd:
        return (SAC if name == "sac" else TD3)(settings, *arguments)
    return settings.build(*arguments)


def joined(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


# Step 1 is cut off by a time limit and step 4 terminates. Steps 2 and 5 are the resets.
REWARDS, VALID = [1, 2, 0, 4, 8, 0, 16, 32], [0, 1, 3, 4, 6, 7]


@pytest.mark.parametrize(
    ("n", "rewards", "discounts", "reached"),
    [
        (1, [1, 2, 4, 8, 16, 32], [0.5, 0.5, 0.5, 0, 0.5, 0.5], [1, 2, 4, 5, 7, 8]),
        (3, [2, 2, 8, 8, 32, 32], [0.25, 0.5, 0, 0, 0.25, 0.5], [2, 2, 5, 5, 8, 8]),
    ],
)
def test_targets_across_a_time_limit_a_termination_and_a_snippets_edge(
    n, rewards, discounts, reached
):
    td3, snippets = build("td3", "algo.gamma=0.5", f"algo.n_steps={n}"), make_snippets(1, 8)
    snippets["reward"], snippets["valid"] = REWARDS, np.isin(range(8), VALID)
    snippets["truncated"][0, 1] = snippets["terminated"][0, 4] = True
    batch = td3.transitions(snippets, torch.ones(1))
    obs = td3.policy.normalizer(torch.tensor(snippets["obs.policy"][0]))
    assert (batch.reward[:, 0].tolist(), batch.discount[:, 0].tolist()) == (rewards, discounts)
    torch.testing.assert_close((batch.obs, batch.next_obs), (obs[VALID], obs[reached]))


def test_an_agents_return_stops_where_it_goes_out_and_the_others_goes_on():
    rewards = torch.tensor([[[1.0, 1], [2, 2], [0, 4], [0, 8]]])
    discounts = torch.tensor([[[0.5, 0.5], [0, 0.5], [0, 0.5], [0, 0.5]]])
    reward, discount, reached = n_step_returns(rewards, discounts, torch.zeros(1, 4, dtype=bool), 3)
    assert (reward[0, 0].tolist(), discount[0, 0].tolist()) == ([2, 3], [0, 0.125])
    assert reached.tolist() == [[3, 4, 4, 4]]


def test_rivalry_takes_the_others_reward_from_ones_own():
    maddpg, snippets = build("maddpg", "algo.rivalry=0.5", spec=ZOO), make_snippets(1, 2, ZOO)
    snippets["obs.critic"], snippets["reward"] = 1, [[1, 0], [2, 6]]
    assert maddpg.transitions(snippets, torch.ones(1)).reward.tolist() == [[1, -0.5], [-1, 5]]


def fix_output(stack, values):
    weight, bias = stack.layers()[-1]
    weight.data.zero_()
    bias.data[:] = torch.tensor(values).view(len(bias), 1, -1)


@pytest.mark.parametrize(("name", "next_value"), [("td3", 3), ("sac", 3 - 0.2 * 1.5)])
def test_the_target_takes_the_lower_twin_and_in_sac_the_entropy(name, next_value, monkeypatch):
    algorithm, snippets = build(name, "algo.gamma=0.5", by_autograd=True), make_snippets(1, 2)
    snippets["reward"], snippets["terminated"] = [1, 2], [False, True]
    fix_output(algorithm.target_critics.network.body, [7.0, 3.0])
    fix_output(algorithm.critics.body, [0.0, 0.0])
    if name == "sac":  # A Gaussian whose density at its mean is e^1.5.
        fix_output(algorithm.policy.body, [0, -1.5 - 0.5 * np.log(2 * np.pi)])
        monkeypatch.setattr(algorithm, "normal", lambda *shape: torch.zeros(shape))
    error, _ = algorithm.learn(algorithm.transitions(snippets, torch.ones(1)), 0.0)
    assert error.flatten().tolist() == pytest.approx([-1 - 0.5 * next_value, -2] * 2)


@pytest.mark.parametrize(
    "words", [["td3"], ["sac", "algo.initial_temperature=1e-9"], ["maddpg"]], ids=lambda w: w[0]
)
def test_an_env_that_pays_one_for_ever_under_a_time_limit_learns_the_endless_value(words):
    spec = ZOO if words == ["maddpg"] else SPEC
    algorithm = build(*words, "algo.gamma=0.8", "algo.tau=0.2", spec=spec)
    snippets = make_snippets(256, 4, spec)  # From few, critics guess at other actions.
    snippets["reward"], snippets["truncated"][:, -1] = 1, True
    snippets["action"] = np.random.default_rng(0).uniform(-1, 1, snippets["action"].shape)
    if spec.agents:
        snippets["obs.critic"] = 1
    batch = algorithm.transitions(snippets, torch.ones(256))
    for _ in range(400):
        algorithm.learn(batch, 0.01)
    values = algorithm.critics(batch.state, batch.action)
    assert values.mean().item() == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_actors_begin_at_random_unless_a_trained_policy_is_taken_up_beside_a_new_critic(name):
    groups = {**SPEC.observations, "critic": Space(kind="box", shape=(5,))}
    plan, privileged = (
        make_plan(f"algo.name={name}"),
        SPEC.model_copy(update={"observations": groups}),
    )
    old, new = (
        Trainer(plan, spec, torch.device("cpu"), i) for i, spec in enumerate((privileged, SPEC))
    )
    assert new.algorithm.guidance(None).random > 1
    old.algorithm.gradient_steps = 9
    state = old.algorithm.snapshot()
    new.load(Checkpoint(privileged, {}, Progress(), state, old.policy, {}, None))
    assert not new.algorithm.guidance(None).random
    policies = [key for key in state if "policy." in key]
    np.testing.assert_equal([new.state[key] for key in policies], [state[key] for key in policies])


def test_each_agent_acts_on_its_own_observation_alone_in_the_learner_and_in_actors():
    policies = build("maddpg", spec=ZOO).policy
    data = PolicyData.from_bytes(policies.export().to_bytes(), "a test")
    obs = torch.rand(1, 6, generator=torch.manual_seed(0))
    depends = torch.autograd.functional.jacobian(policies, obs)[0, :, 0] != 0
    assert depends.tolist() == [[1, 1, 0, 0, 0, 0], *[[0, 0, 1, 1, 1, 1]] * 3]

    def act(policy, x):
        parts = unflatten(parts_of(policy.observation), x.numpy())
        return Network(policy).forward(policy.weights, parts)

    expected = policies(policies.normalizer(obs)).tanh().detach()
    alone = act(data.of_agent("small"), obs[:, :2]), act(data.of_agent("large"), obs[:, 2:])
    np.testing.assert_allclose(act(data, obs), expected, atol=1e-6)
    np.testing.assert_allclose(np.hstack(alone), expected, atol=1e-6)


def test_each_critic_uses_every_agents_observation_and_action():
    critics = build("maddpg", spec=ZOO).critics
    slopes = torch.autograd.functional.jacobian(critics, (torch.ones(1, 8), torch.ones(1, 4)))
    assert [slope.squeeze().shape for slope in slopes] == [(2, 2, 8), (2, 2, 4)]
    assert all(slope.all() for slope in slopes)


def test_an_agent_that_is_out_learns_nothing_while_the_other_does():
    maddpg, snippets = build("maddpg", spec=ZOO), make_snippets(4, spec=ZOO)
    snippets["obs.critic"] = [0, 1]
    layers = maddpg.policy.body.layers() + maddpg.critics.body.layers()
    before = [weight.clone() for weight, _ in layers]
    maddpg.learn(maddpg.transitions(snippets, torch.ones(4)), 0.1)
    for (weight, _), old in zip(layers, before, strict=True):
        assert (weight != old).flatten(1).any(dim=1).tolist() == [False, True] * (len(old) // 2)


def test_the_squashed_gaussian_is_torchs_and_actors_play_the_same():
    sac, obs = build("sac"), torch.rand(5, 3, generator=torch.manual_seed(0))
    out, data = sac.policy(sac.policy.normalizer(obs)).detach(), sac.policy.export()
    noise = torch.tensor(np.random.default_rng(0).standard_normal((5, 1))).float()
    action, log_prob = squashed_sample(out, noise)
    normal = torch.distributions.Normal(out[:, :1], out[:, 1:].exp())
    tanh = torch.distributions.TransformedDistribution(normal, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_prob, tanh.log_prob(action)[:, 0], atol=1e-3, rtol=0)
    acted = sample(data, obs.numpy(), np.random.default_rng(0))
    np.testing.assert_allclose(acted[0], action, atol=1e-5)
    np.testing.assert_allclose(acted[1], log_prob, atol=1e-3)


def test_gumbel_softmax_draws_one_hots_at_the_policys_odds():
    chances = torch.tensor([0.2, 0.8, 0.5, 0.3, 0.2])
    torch.manual_seed(0)
    hot = Choices([2, 3]).gumbel_softmax(chances.log().expand(4000, -1), torch.rand)
    assert set(hot.unique().tolist()) == {0, 1}
    torch.testing.assert_close(hot.mean(dim=0), chances, atol=0.03, rtol=0)


@pytest.mark.parametrize("sizes", [[5, 8, 8, 1], [4, 2]])
def test_each_member_of_a_stack_is_a_network_of_its_own(sizes):
    stack = MLP(sizes, "elu", None, torch.manual_seed(0), members=3)
    expected = x = torch.randn(3, 6, sizes[0])
    for i, (weight, bias) in enumerate(stack.layers()):
        expected = (torch.nn.functional.elu(expected) if i else expected) @ weight + bias
    torch.testing.assert_close(stack(x), expected)
    torch.testing.assert_close(stack(x[:2]), expected[:2])
    torch.testing.assert_close(stack.forward_parts(x[..., :3], x[..., 3:]), expected)


def test_bfloat16_between_layers_is_close_and_leaves_the_outputs_float32():
    x = torch.rand(2, 8, 5, generator=torch.manual_seed(1), requires_grad=True)

    def run(inner):
        stack = MLP([5, 32, 32, 1], "tanh", None, torch.manual_seed(0), members=2, inner=inner)
        out = stack(x)
        return out, *torch.autograd.grad(0.1 * out.sum(), [x, *stack.parameters()])

    exact, quick = run(torch.float32), run(torch.bfloat16)
    assert not torch.equal(exact[0], quick[0])
    torch.testing.assert_close(exact, quick, atol=0.005, rtol=0)


def gradients_of_a_step(algorithm, batch):
    """The step's results, and the gradient that each optimizer was given. No weight moves."""
    algorithm.noise.manual_seed(1)
    learned = algorithm.learn(batch, 0.0)
    # After its first step, Adam's running mean is a tenth of the gradient.
    parts = algorithm.named_children()
    return learned, {name: 10 * part.mean for name, part in parts if isinstance(part, Adam)}


def a_batch(algorithm, spec):
    """With uneven weights, and for one snippet an agent that is out."""
    snippets = make_snippets(4, spec=spec)
    if spec.agents:
        snippets["obs.critic"], snippets["obs.critic"][0] = 1, [0, 1]
    return algorithm.transitions(snippets, torch.tensor([0.5, 1, 2, 0.25]))


def test_sacs_gradients_are_those_of_the_papers_losses():
    sac = build("sac", by_autograd=True)
    batch = a_batch(sac, SPEC)
    (error, metrics), found = gradients_of_a_step(sac, batch)
    q = sac.critics(batch.state, batch.action)
    critic_loss = (batch.weight.T * (q - (q - error).detach()).square()).mean()
    noise = torch.randn(2, *batch.action.shape, generator=torch.manual_seed(1))[0]
    action, log_prob = squashed_sample(sac.policy(batch.obs), noise)
    policy_loss = (0.2 * log_prob - sac.critics(batch.state, action).amin(dim=0)).mean()
    assert_same_losses(sac, critic_loss, policy_loss, metrics, found)
    assert found["temperature_optimizer"].item() == pytest.approx(1 - log_prob.mean().item())


@pytest.mark.parametrize("spec", [ZOO, DISCRETE], ids=["box", "discrete"])
def test_maddpgs_gradients_are_those_of_the_papers_losses(spec):
    maddpg = build("maddpg", "algo.output_penalty=0.1", spec=spec, by_autograd=True)
    batch = a_batch(maddpg, spec)
    (error, metrics), found = gradients_of_a_step(maddpg, batch)
    q = maddpg.critics(batch.state, batch.action)
    critic_loss = (batch.weight.T * (q - (q - error).detach()).square()).mean()
    out, owner, plays = maddpg.policy(batch.obs), maddpg.policy.owner, batch.weight > 0
    action = out.tanh()
    if spec is DISCRETE:  # The first draw was for the target.
        draws = torch.rand(2, len(out), 2, 3, generator=torch.manual_seed(1))
        noisy = (out - (-draws[1].log()).log().flatten(1)[:, [0, 1, 3, 4, 5]]).split([2, 3], dim=1)
        soft = torch.cat([part.softmax(dim=1) for part in noisy], dim=1)
        hard = torch.cat([part == part.amax(dim=1, keepdim=True) for part in noisy], dim=1)
        action = hard + (soft - soft.detach())
    own = [torch.where(owner == agent, action, batch.action) for agent in (0, 1)]
    q = torch.stack([maddpg.critics(batch.state, own[agent])[0, agent] for agent in (0, 1)])
    policy_loss = 0.1 * (out.square() * plays[:, owner]).mean() - (q * plays.T).mean()
    assert_same_losses(maddpg, critic_loss, policy_loss, metrics, found)


def assert_same_losses(algorithm, critic_loss, policy_loss, metrics, gradients):
    for name, loss, network in (
        ("critic", critic_loss, algorithm.critics),
        ("policy", policy_loss, algorithm.policy),
    ):
        expected = joined(torch.autograd.grad(loss, list(network.parameters())))
        torch.testing.assert_close(gradients[f"{name}_optimizer"], expected, atol=1e-6, rtol=1e-4)
        torch.testing.assert_close(metrics[f"{name}_loss"], loss)


@pytest.mark.parametrize(
    "setting",
    [
        "algo.activation=relu",
        "algo.activation=tanh",
        "algo.activation=elu",
        "algo.hidden=[]",
        "algo.hidden=[1,8,8]",
        "algo.max_grad_norm=0.001",
        "algo.precision=bfloat16",
        "algo.model=encoders:Regularized",
        "algo.model=encoders:Tied algo.hidden=[]",
        "algo.model=encoders:Small algo.precision=bfloat16",
    ],
)
@pytest.mark.parametrize(
    ("name", "spec"),
    [("sac", SPEC), ("td3", SPEC), ("maddpg", ZOO), ("maddpg", DISCRETE)],
    ids=["sac", "td3", "maddpg", "discrete-maddpg"],
)
def test_the_hand_written_gradients_are_autograds(name, spec, setting):
    words = setting.split()
    fast, definition = (build(name, *words, spec=spec, by_autograd=by) for by in (False, True))
    assert type(fast) in (FastSAC, FastTD3)
    results = []
    for algorithm in (fast, definition):
        torch.manual_seed(0)  # For dropout.
        (error, metrics), gradients = gradients_of_a_step(algorithm, a_batch(algorithm, spec))
        results.append((gradients, error, {key: value.mean() for key, value in metrics.items()}))
    tolerance = 2e-3 if "bfloat16" in setting else 1e-6
    torch.testing.assert_close(*results, atol=tolerance, rtol=1e-4)


@pytest.mark.parametrize("name", ["sac", "td3"])
def test_both_kinds_of_step_leave_the_same_state_and_resume_from_each_others(name):
    fast, definition = build(name), build(name, by_autograd=True)
    for _ in range(2):
        for algorithm in (fast, definition):
            batch = a_batch(algorithm, SPEC)
            for algorithm.gradient_steps in range(1, 5):
                algorithm.learn(batch, 0.01)
        torch.testing.assert_close(fast.state_dict(), definition.state_dict(), atol=1e-4, rtol=0)
        states = fast.snapshot(), definition.snapshot()
        definition.restore(states[0])
        fast.restore(states[1])


def test_a_pool_gives_each_snippet_the_priority_of_its_mean_error_in_its_own_table():
    class Replay:
        def __init__(self):
            self.dtype, self.priorities = make_snippets(1).dtype, {}

        def draw_ahead(self, table, count):
            return Drawn(make_snippets(count), np.arange(count) + 10, np.arange(count) * 3.0 + 1)

        def prioritize(self, table, keys, priorities):
            self.priorities[table] = dict(zip(keys, priorities, strict=True))

    replay, settings = Replay(), make_plan("algo.name=sac", "algo.priority_exponent=0.5").algo
    pool = Pool(replay, settings, {"transitions": 0.5, "real": 0.5}, 4)
    assert pool.importance_weights().tolist() == pytest.approx([4 / 3, 2 / 3] * 2)
    pool.prioritize(snippet=torch.tensor([0, 3, 0, 2]), error=torch.tensor([2.0, 9, 6, 1]))
    assert replay.priorities == {
        "transitions": pytest.approx({10: 2}),
        "real": pytest.approx({10: 1, 11: 3}),
    }
