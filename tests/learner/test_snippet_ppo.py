"""The algorithm, on windows that the actors' own code has cut, and on real Reverb tables."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from attempt_parts import SPEC, algo_settings, windows_of
from harness import constant_policy
from onstage.config.sources import resolve
from onstage_learner.algorithms.snippet_ppo.batches import count_deaths, draw_batch
from onstage_learner.algorithms.snippet_ppo.frontier import Frontier
from onstage_learner.algorithms.snippet_ppo.trials import TrialRecord
from onstage_learner.models.distributions import Choices, Gaussian
from onstage_learner.models.mlp import MLP
from onstage_learner.ops.losses import self_imitation_losses
from onstage_learner.replay_feed import ReplayFeed
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import LEARNER_PHASES, Stopwatch
from onstage_protos.v1.snippet_ppo_pb2 import Trial
from onstage_replay.store import Store

IDLE = SimpleNamespace(attend=lambda: None, bars=lambda table: [0])


def build(**changes):
    settings = algo_settings(**{"gamma": 0.5, "hidden": [16], **changes})
    return settings.build(SPEC, torch.Generator().manual_seed(0), torch.device("cpu"))


def expect(algorithm, value):
    weight, bias = algorithm.critic.body.layers()[-1]
    weight.data.zero_(), bias.data.fill_(value)
    return algorithm


def returns(algorithm, story):
    windows = windows_of(story, algorithm.settings)
    return algorithm.steps(windows[np.argsort(windows["obs.policy"][:, 0, 0])]).returns.tolist()


def test_a_new_policy_favours_idleness_as_much_as_it_is_told_to():
    policy = build(idle_logit=2).policy
    idle = policy.head.log_prob(policy.body(torch.zeros(1, 1)), torch.zeros(1, 1))
    assert idle.exp().item() == pytest.approx(1 / (1 + np.exp(-2)))


@pytest.mark.parametrize(
    ("td_lambda", "story", "expected"),
    [
        (0, ".....D", [-0.25] * 5 + [-1]),
        (1, ".....D", [-1 / 32, -1 / 16, -1 / 8, -1 / 4, -1 / 2, -1]),
        (0.5, "..D", [-0.125 - 0.375 / 4, -0.125 - 0.25, -1]),
        (0.5, ".F", [-0.125, 0]),
    ],
)
def test_td_returns_bootstrap_through_an_edge_and_not_through_an_end(td_lambda, story, expected):
    assert returns(expect(build(look_ahead=0, td_lambda=td_lambda), -0.5), story) == expected


def test_td_returns_refuse_the_rewards_that_they_would_ignore():
    with pytest.raises(InputError, match=r"need algo\.td_lambda=null"):
        resolve("dash", {"algo": {"finish_bonus": 1}})


@pytest.mark.parametrize("leave", [False, True])
def test_the_route_may_be_left_once_a_trial_has_cleared(tables, leave):
    algorithm = build(new_windows=1, warm_up_updates=0, leave_route=leave)
    feed, put = tables(algorithm.settings)
    put("." * 50 + "F", also="route")
    assert "route_loss" in algorithm.update(feed, 0)
    feed.has_selected_policy = lambda: True
    assert ("route_loss" in algorithm.update(feed, 0)) != leave


def test_logit_decay_loosens_a_policy_that_entropy_no_longer_reaches():
    def certainty_after(decay):
        algorithm = build(look_ahead=0, idle_logit=20, logit_decay=decay, epochs=50, lr=0.01)
        algorithm.improve(IDLE, algorithm.steps(windows_of("....D", algorithm.settings)), 0, True)
        return algorithm.policy.body(torch.zeros(1, 1))[0, 0].item()

    assert certainty_after(1e-3) < certainty_after(0) - 0.3


def test_a_first_layer_in_bfloat16_agrees_with_float32():
    network = MLP([400, 32, 2], "relu", 1.0, torch.Generator().manual_seed(0))
    x = torch.rand(64, 400, generator=torch.Generator().manual_seed(1))
    narrow = network(x.bfloat16())
    assert narrow.dtype == torch.float32
    torch.testing.assert_close(narrow, network(x), atol=0.02, rtol=0)


def test_window_returns_match_the_closed_forms():
    survived, died = [0.125, 0.25, 0.5, 1], [-0.25, -0.5, -1]
    assert returns(build(look_ahead=0), "......D") == survived + died


@pytest.mark.parametrize(
    ("changes", "story", "expected"),
    [
        ({"survival_reward": 2, "death_penalty": 8}, ".....D", [0.25, 0.5, 1, 2, -4, -8]),
        ({"finish_bonus": 3}, ".F", [2, 4]),
        ({"progress_reward": 100}, ".D", [-0.5 + 1.5, -1 + 1]),
        ({"bootstrap": True}, "....D", [0.75, 1.5, 3, 6, -1]),
        ({"look_ahead": 2, "finish_bonus": 4}, "..F", [1, 3, 5]),
    ],
)
def test_the_variants_match_theirs(changes, story, expected):
    algorithm = expect(build(**{"look_ahead": 0, **changes}), 10)
    assert returns(algorithm, story) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("look_ahead", [0, 6])
def test_where_an_attempt_dies_later_changes_no_early_return_whatever_the_value(look_ahead):
    soon = returns(expect(build(look_ahead=look_ahead), -50), "." * 14 + "D")
    late = returns(expect(build(look_ahead=look_ahead), 99), "." * 40 + "D")
    assert soon[:8] == late[:8]
    assert soon[14] == -1 != late[14]


def test_a_fatal_jump_at_a_windows_edge_is_graded_as_fatal():
    assert returns(build(look_ahead=0), "....D")[3] == 1  # The fault that look-ahead mends.
    assert returns(build(look_ahead=3), "....D") == [1, 1, -0.25, -0.5, -1]


@pytest.mark.parametrize(
    ("alive", "dead", "deaths"),
    [(240, 16, 10), (250, 3, 3), (256, 0, 0), (0, 5, 32), (1, 255, 32), (100, 100, 16), (1, 1, 16)],
)
def test_a_batch_keeps_the_death_floor_where_there_are_that_many(alive, dead, deaths):
    assert count_deaths(32, 0.3, alive, dead) == deaths


@pytest.fixture
def tables(tmp_path):
    """Gives a feed on Reverb at policy version 100, and a function that fills its tables."""
    stores = []

    def tables(settings):
        stores.append(store := Store(settings.tables(), tmp_path / "reverb.log"))
        dtype, clock = snippet_dtype(SPEC, settings.orders()), Stopwatch(LEARNER_PHASES)

        def put(story, version=100, also=None):
            windows = windows_of(story, settings)
            windows["version"], windows["sequence"] = version, np.arange(len(windows))
            for table, died in (("alive", False), ("death", True)):
                if (chosen := windows["died"] == died).any():
                    store.insert(table, windows[chosen]).result(10)
            if also:
                store.insert(also, windows).result(10)

        return ReplayFeed(
            store, None, dtype, clock, lambda: None, lambda: 100, ActorRegistry(1)
        ), put

    yield tables
    for store in stores:
        store.close()


def test_batches_from_reverb_keep_the_floor_and_fill_when_either_kind_is_scarce(tables):
    feed, put = tables(algo_settings(look_ahead=0))
    put(".Dr.Dr")
    assert draw_batch(feed, 1, 32, 0.3, 4)["died"].tolist() == [True] * 32
    put(("." * 80 + "Tr") * 10)
    assert draw_batch(feed, 1, 32, 0.3, 4)["died"].tolist() == [True] * 2 + [False] * 30
    put(".Dr" * 15)
    assert draw_batch(feed, 1, 32, 0.3, 4)["died"].tolist() == [True] * 10 + [False] * 22


def test_the_two_tables_are_one_buffer_so_deaths_keep_their_share(tables):
    feed, put = tables(algo_settings(look_ahead=0, buffer_windows=20))
    for _ in range(30):
        put("." * 39 + "D")
    assert [draw_batch(feed, 1, 50, floor, 4)["died"].sum() for floor in (0, 0.3)] == [5, 5]
    assert [feed._store.sizes()[table] for table in ("alive", "death")] == [18, 2]


def test_nothing_older_than_the_cap_is_drawn(tables):
    feed, put = tables(algo_settings(look_ahead=0))
    for version in (95, 96, 90, 100):
        put("........D", version)
    assert set(draw_batch(feed, 1, 200, 0.3, 4)["version"].ravel()) == {96, 100}
    assert feed._store.sizes()["alive"] == 4
    put("." * 80, 10)  # As if it came between the expiry and the draw.
    assert set(feed.draw("alive", 50, 4)["version"].ravel()) == {96, 100}
    assert feed.stale == 3 + 3 + 20


def weights(network):
    return [tensor.numpy().tobytes() for tensor in network.state_dict().values()]


def test_warm_up_after_cloning_leaves_the_action_head_untouched(tables):
    algorithm = build(demos="a.npz", clone_updates=20, clone_lr=0.01, new_windows=1)
    feed, put = tables(algorithm.settings)
    put("." * 50 + "D", also="demos")
    put("." * 50 + "D", also="best")
    put("." * 50 + "D", also="route")
    untrained = weights(algorithm.policy)
    for _ in range(20):
        assert list(algorithm.update(feed, 500_000)) == ["clone_loss"]
    assert weights(algorithm.policy) != untrained
    policy, critic = weights(algorithm.policy), weights(algorithm.critic)
    for _ in range(3):
        algorithm.update(feed, 0)
        assert weights(algorithm.policy) == policy
    assert weights(algorithm.critic) != critic
    kl_weights = [algorithm.update(feed, 100_000 * n)["kl_weight"] for n in (5, 6, 10)]
    assert kl_weights == pytest.approx([0.3, 0.175, 0.05])
    assert weights(algorithm.policy) != policy == weights(algorithm.cloned)


def test_the_runs_policy_is_an_average_unless_there_is_a_route(tables):
    algorithm = build(new_windows=1, warm_up_updates=0, averaged_updates=4)
    algorithm.ppo_updates += 100
    feed, put = tables(algorithm.settings)
    put("." * 50 + "D")
    before = algorithm.policy.body.bias1.clone()
    algorithm.update(feed, 0)
    moved = algorithm.policy.body.bias1 - before
    assert moved.abs().min() > 1e-4
    torch.testing.assert_close(algorithm.result().body.bias1, before + moved / 4)
    put("." * 50 + "D", also="route")
    algorithm.update(feed, 0)
    assert weights(algorithm.result()) == weights(algorithm.policy)


def test_the_kl_terms_match_torchs():
    kl, (ours, theirs) = torch.distributions.kl_divergence, torch.randn(2, 5, 3)
    choices, normals = torch.distributions.Categorical, torch.distributions.Normal
    expected = kl(choices(logits=ours), choices(logits=theirs)).mean()
    assert Choices([3]).kl(ours, Choices([3]), theirs).item() == pytest.approx(expected.item())
    expected = kl(normals(ours, 0.5), normals(theirs, 2.0)).sum(dim=1).mean()
    assert Gaussian(3, 0.5).kl(ours, Gaussian(3, 2), theirs).item() == pytest.approx(
        expected.item()
    )


def test_self_imitation_has_the_published_losses():
    log_prob = torch.tensor([-1.0, -2.0], requires_grad=True)
    advantage = torch.tensor([3.0, -5.0], requires_grad=True)
    policy_loss, value_loss = self_imitation_losses(log_prob, advantage)
    (policy_loss + value_loss).backward()
    assert (policy_loss.item(), value_loss.item()) == (1.5, 2.25)
    assert (log_prob.grad.tolist(), advantage.grad.tolist()) == ([-1.5, 0], [1.5, 0])


def test_self_imitation_with_no_positive_advantage_moves_nothing():
    algorithm = build(look_ahead=0)
    windows, before = windows_of("......D", algorithm.settings), weights(algorithm.policy)
    assert expect(algorithm, 0).imitate(IDLE, windows)["positive_share"] == pytest.approx(4 / 7)
    assert weights(algorithm.policy) != before  # And so Adam has momentum.
    before = weights(expect(algorithm, 1))
    assert algorithm.imitate(IDLE, windows)["positive_share"] == 0
    assert weights(algorithm) == before


def test_rehearsal_copies_the_route_but_not_the_steps_that_killed_it():
    algorithm = build(look_ahead=4, route_steps=100, lr=0.02, normalize_observations=False)
    windows = windows_of(".......D", algorithm.settings)
    windows["action"] = windows["obs.policy"][:, :-1] < 4
    algorithm.rehearse(IDLE, windows)
    assert algorithm.policy.body(torch.arange(8.0)[:, None]).argmax(dim=1).tolist() == [1] * 8


def attempts_under(frontier, rng):
    """A policy whose deterministic action dies at 0.3, where one sample in five gets through."""
    return [0.3 if frontier > 0.3 or rng.random() > 0.2 else 0.5 for _ in range(8)]


@pytest.mark.parametrize("adaptive", [False, True])
def test_only_the_adaptive_frontier_gets_out_of_a_lock_in(adaptive):
    frontier, rng = Frontier(algo_settings(adaptive_frontier=adaptive)), np.random.default_rng(0)
    for _ in range(4):
        frontier.follow([0.3] * 8)
        assert frontier.position == 0
    frontier.follow([0.3] * 7 + [0.9])  # One lucky run.
    passes = 0
    for _ in range(15):
        frontier.follow(reached := attempts_under(frontier.position, rng))
        passes += reached.count(0.5)
    assert frontier.position == pytest.approx(0.24 if adaptive else 0.72)
    assert passes > 10 if adaptive else passes == 0


@pytest.mark.parametrize("level_steps", [500, 5000])
def test_a_setback_in_steps_is_as_long_in_a_level_of_any_length(level_steps):
    frontier = Frontier(algo_settings(setback_steps=40, frontier_setback=0.3))
    frontier.pace = 1 / level_steps
    position, setback = frontier.for_actors(route=0.5)
    assert ((0.5 - position) * level_steps, setback * level_steps) == pytest.approx((10, 30))
    assert frontier.for_actors(route=0) == (0, 0.3)


def test_the_newest_policy_that_cleared_is_kept_through_relapses():
    record, policies = TrialRecord(), [constant_policy(SPEC, [i, 0.0]) for i in range(5)]
    for version, policy in enumerate(policies):
        record.on_publish(version, policy)

    def report(**fields):
        record.on_reports([b"\xff is not a trial", Trial(**fields).SerializeToString()])

    report(version=0, progress=0.5, repeatable=True)
    report(version=1, cleared=True)
    assert record.selected is None
    for version in (3, 2, 4):
        report(version=version, cleared=version != 4, progress=0.25, repeatable=True)
    assert record.selected is policies[3]
    assert record.status()["trials"] == {"played": 5, "cleared": 3, "relapses": 1, "progress": 0.25}
