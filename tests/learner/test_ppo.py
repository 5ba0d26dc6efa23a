"""PPO on batches made by the actors' own code, with no network in between."""

from collections import deque

import numpy as np
import pytest
import torch

from harness import SPEC, make_plan, make_snippets
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.adders.adder import RolloutAdder
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.evaluation.play import play, summarize
from onstage_actors.policy.trained_policy import Policy
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.realtime.contract import Device, Devices, Reading
from onstage_envs.realtime.limits import Limits
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.spaces import ActionMap, Space
from onstage_protos.runtime.errors import OnstageError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders

CPU = torch.device("cpu")
SMALL = ("algo.snippet_length=32", "algo.batch_steps=512", "algo.minibatch_steps=128")


class Batches:
    curriculum = None

    def __init__(self, next_batch):
        self.sample = lambda *_, **__: next_batch()
        self.attend = lambda: None

    def batch_size(self, least, max_lag):
        return least


def learn(what, *words, updates, lag=0, sizes=SMALL):
    """Returns the trainer and the env. The acting policy is `lag` updates old."""
    env = resolve(what, read_words(words)).env.build(16)
    trainer = Trainer(make_plan(*sizes, *words, what=what), env.spec, CPU, 1)
    collector, history = NumpyCollector(env, Watchdog(None)), deque(maxlen=lag + 1)
    collector.reset(0)

    def next_batch():
        history.append(Published(0, trainer.policy, Guidance()))
        rollout = collector.collect(lambda: history[0], 32, Stopwatch(ACTOR_PHASES))
        return rollout.to_snippets(snippet_dtype(env.spec, Orders(snippet_length=32)))

    for _ in range(updates):
        assert trainer.update(Batches(next_batch), 0)
    return trainer, env


def test_an_env_that_pays_one_for_ever_under_a_time_limit_learns_the_endless_value():
    trainer, _ = learn("toy_envs:Forever", "env.episode_length=5", "algo.gamma=0.9", updates=60)
    critic = trainer.algorithm.critic
    values = critic.value(critic.normalizer(torch.linspace(0, 1, 9)[:, None]))
    assert values.tolist() == pytest.approx([10] * 9, abs=0.1)


def test_an_env_that_dies_learns_only_what_is_left():
    trainer, _ = learn("toy_envs:Counter", "env.kwargs.dies_at=3", "algo.gamma=0.5", updates=25)
    critic = trainer.algorithm.critic
    values = critic.value(critic.normalizer(torch.tensor([[0.0], [1], [2]])))
    assert values.tolist() == pytest.approx([1.75, 1.5, 1], abs=0.03)


@pytest.mark.parametrize("action", ["box", "discrete", "multi_discrete", "multi_binary", "int_box"])
def test_ppo_learns_each_kind_of_action_from_data_four_versions_old(action):
    trainer, env = learn(
        "toy_envs:Quiz", f"env.kwargs.action={action}", "algo.gamma=0.5", updates=50, lag=4
    )
    result = summarize(play(env, trainer.policy, 32, seed=1))
    assert result["return_mean"] > 9.3
    assert result["success_rate"] == 1


def test_an_algorithm_written_for_the_first_release_learns():
    words = "algo.name=first_release_algorithm:AWRSettings", "algo.gamma=0.5", "algo.lr=5e-3"
    trainer, env = learn(
        "toy_envs:Quiz", "env.kwargs.action=discrete", *words, updates=20, sizes=()
    )
    assert summarize(play(env, trainer.policy, 32, seed=1))["return_mean"] > 9.3


def test_the_critic_uses_what_only_it_is_shown():
    explained = {}
    for shown in (True, False):
        trainer, _ = learn("toy_envs:Secret", f"env.kwargs.shown={shown}", updates=8)
        assert trainer.policy.observation.size == 1
        explained[shown] = trainer.metrics["explained_variance"]
    assert explained[True] > 0.95 > 0.1 > explained[False]


def one_update(snippets, *words):
    trainer = Trainer(make_plan(*SMALL, *words), SPEC, CPU, 1)
    trainer.update(Batches(lambda: snippets), 0)
    return trainer


def bandit_batch(behaviour_mean):
    """One-step episodes that pay most for an action of 0.5, taken by a policy with another mean."""
    snippets = make_snippets(512)
    noise = np.random.default_rng(0).standard_normal(snippets["reward"].shape)
    action = behaviour_mean + 0.5 * noise
    snippets["action"][..., 0], snippets["terminated"] = action, True
    snippets["log_prob"] = -0.5 * noise**2 - np.log(0.5 * np.sqrt(2 * np.pi))
    snippets["reward"] = -np.abs(action - 0.5)
    return snippets


def test_stale_data_moves_the_policy_from_where_it_is_now_towards_the_reward():
    """The data's policy was past the best action. Learning as if it were ours would go wrong."""
    words = ("algo.initial_std=0.5", "algo.epochs=2", "algo.minibatch_steps=512")
    trainer = one_update(bandit_batch(behaviour_mean=0.8), *words)
    policy = trainer.algorithm.policy
    mean = policy(torch.randn(100, 3, generator=torch.manual_seed(0))).mean().item()
    assert 0.03 < mean < 0.3  # Towards 0.5, but by no more than the clip allows around 0.


def test_the_further_the_policy_is_from_its_data_the_more_the_penalty_holds_it():
    def moved(behaviour_mean, penalty):
        words = ("algo.initial_std=0.5", f"algo.drift_penalty={penalty}")
        trainer = one_update(bandit_batch(behaviour_mean), *words)
        return trainer.metrics["kl"], trainer.metrics["drift"]

    (free, drift), (held, _) = moved(0.8, 0), moved(0.8, 100)
    assert drift == pytest.approx(0.576, abs=0.02)  # Of two normals 1.6 deviations apart.
    assert held < free / 2
    assert moved(0, 100)[1] < 0.01


def test_a_step_that_was_taken_over_does_not_draw_the_policy_to_its_action():
    a = bandit_batch(0)
    a["taken_over"][:, ::2] = True
    b = a.copy()
    b["action"][:, ::2], b["log_prob"][:, ::2] = 0.9, -3
    first, second = (one_update(each, "algo.epochs=1") for each in (a, b))
    assert first.policy.to_bytes() == second.policy.to_bytes()


class Valve(Device):
    """An episode is one step from a random opening, which the slew lets change by only 0.1.

    It pays for the opening that it began with, and for closing. So the best action is to close,
    though the actions that take effect are the more open the more it pays.
    """

    def __init__(self):
        super().__init__()
        self._limits = Limits(DeviceLimits(slew=0.1), SPEC.observations["policy"], SPEC.action, 1)
        self._random = np.random.default_rng(0)

    def restart(self):
        pass

    close = restart

    def wait(self, seconds):
        pass

    def poll(self):
        self.ticks += 1
        obs = {"policy": np.zeros(3, np.float32)}
        if self.ticks % 2:
            self._start = self._random.uniform(-1, 1, 1)
            return [Reading(obs, 0.0, False, False, False, {})]
        reward = self._start + 3 * (self._start - self._opening)
        applied = ActionMap(SPEC.action).inverse(self._opening)
        return [Reading(obs, reward.item(), True, False, True, {}, applied)]

    def write(self, action):
        self._opening = self._limits.nearest(action, self._start)
        return True


def test_ppo_finds_the_best_action_under_a_slew_that_changes_nearly_all_of_them():
    plan, devices = make_plan(*SMALL), Devices(SPEC, [Valve()], 0.0)
    trainer, adder = Trainer(plan, SPEC, CPU, 1), RolloutAdder(devices.spec, plan.orders)
    collector = RealTimeCollector(devices, Watchdog(None))
    collector.reset(0)

    def next_snippet():
        published = Published(0, trainer.policy, Guidance())
        rollout = collector.collect(lambda: published, 32, Stopwatch(ACTOR_PHASES))
        return adder.add(rollout, published.guidance)[0].snippets

    def next_batch():
        snippets = [next_snippet() for _ in range(16)]
        return np.concatenate(snippets, dtype=snippets[0].dtype)

    for _ in range(6):
        trainer.update(Batches(next_batch), 0)
    assert Policy(trainer.policy)(np.zeros(3)).item() < -0.5


def test_what_an_invalid_step_holds_changes_nothing():
    a = make_snippets(16)
    a["truncated"][:, 9], a["valid"][:, 10] = True, False
    b = a.copy()
    b["reward"][:, 10], b["action"][:, 10], b["log_prob"][:, 10] = 1e5, 9, -1e4
    np.testing.assert_equal(one_update(a).state, one_update(b).state)


def test_the_standard_deviation_stays_positive_and_finite_under_a_wild_learning_rate():
    trainer = Trainer(make_plan(*SMALL, "algo.lr=3"), SPEC, CPU, 1)
    for seed in range(5):
        trainer.update(Batches(lambda seed=seed: make_snippets(16, seed=seed)), 0)
        assert 1e-4 < np.exp(trainer.policy.weights["log_std"]).item() < 100


def test_a_non_finite_update_is_undone_and_many_in_a_row_stop_the_run():
    trainer = one_update(make_snippets(16))
    good, policy = trainer.state, trainer.policy
    poisoned = make_snippets(16)
    poisoned["obs.policy"][3, 3] = np.nan
    assert not trainer.update(Batches(lambda: poisoned), 0)
    assert (trainer.skipped, trainer.policy) == (1, policy)
    np.testing.assert_equal(trainer.algorithm.snapshot(), good)
    assert trainer.update(Batches(lambda: make_snippets(16)), 0)
    with pytest.raises(OnstageError, match="20 updates in a row"):
        for _ in range(20):
            trainer.update(Batches(lambda: poisoned), 0)


def test_the_default_discount_rises_with_the_steps_and_a_given_one_stays():
    rising, given = make_plan().algo, make_plan("algo.gamma=0.9").algo
    steps = (0, 300_000, 750_000, 10**9)
    assert [rising.gamma_at(n) for n in steps] == pytest.approx([0.99, 0.99, 0.996, 0.9975])
    assert {given.gamma_at(n) for n in steps} == {0.9}
    trainer = Trainer(make_plan(), SPEC, CPU, 1)
    trainer.update(Batches(lambda: make_snippets(4)), 750_000)
    assert trainer.metrics["gamma"] == pytest.approx(0.996)


def test_the_default_entropy_bonus_is_for_boxes_and_shrinks_with_their_size():
    many = SPEC.action.model_copy(update={"shape": (10,)})
    choices = Space(kind="binary", shape=(2,))
    weights = map(make_plan().algo.entropy_weight_for, (SPEC.action, many, choices))
    assert list(weights) == pytest.approx([0.01, 0.003, 0])
