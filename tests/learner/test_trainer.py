"""What the learner takes from a user's algorithm, and what it refuses."""

import copy
import json
import math
from decimal import Decimal
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import onstage
import own_algorithms
from harness import ROOT, SPEC, make_plan, make_snippets, sample
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError
from own_algorithms import AWR, AWRSettings, WithResidual

CPU = torch.device("cpu")
CHOICES = SPEC.model_copy(
    update={"action": Space(kind="discrete", shape=(2,), counts=(2, 3), starts=(0, 0))}
)


def feed_of(next_batch):
    return SimpleNamespace(
        sample=lambda *_, **__: next_batch(),
        batch_size=lambda least, *_, **__: least,
        attend=lambda: None,
        curriculum=None,
    )


def trainer_of(spec=SPEC, **classes):
    settings = AWRSettings(name="ppo", snippet_length=8, hidden=(8,))
    build = partial(own_algorithms.build, settings, **classes)
    algo = SimpleNamespace(build=build, has_own_encoder=False, MASKS=False, **dict(settings))
    return Trainer(SimpleNamespace(run=SimpleNamespace(seed=0), algo=algo), spec, CPU, 1)


def update(trainer, spec=SPEC):
    return trainer.update(feed_of(lambda: make_snippets(4, 8, spec)), 0)


class OwnModule(nn.Linear):
    def __init__(self, *_):
        super().__init__(3, 1)


class OtherBody(onstage.PolicyNetwork):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.body = nn.Linear(self.inputs, self.head.size)


class OtherInputs(onstage.PolicyNetwork):
    def observe(self, obs):
        return super().observe(obs).clamp(-5, 5)


class WithOffset(onstage.PolicyNetwork):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.register_buffer("offset", torch.zeros(self.inputs))

    def observe(self, obs):
        return super().observe(obs) - self.offset


class Hooked(onstage.PolicyNetwork):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.body.register_forward_hook(lambda _module, _inputs, out: out.tanh())


@pytest.mark.parametrize("spec", [SPEC, CHOICES], ids=["box", "choices"])
@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (WithResidual, "it adds `residual` and overrides `log_prob`"),
        (OwnModule, "OwnModule is not an onstage.PolicyNetwork"),
        (OtherBody, "it replaces `body`"),
        (OtherInputs, "it overrides `observe`"),
        (WithOffset, "it adds `offset`"),
        (Hooked, "other probabilities"),
    ],
)
def test_a_policy_that_actors_would_not_run_is_refused_before_it_acts(policy, cause, spec):
    with pytest.raises(InputError, match=cause):
        trainer_of(spec, policy=policy)


class WithValueHead(onstage.PolicyNetwork):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.value = nn.Linear(self.inputs, 1)


@pytest.mark.parametrize("spec", [SPEC, CHOICES], ids=["box", "choices"])
@pytest.mark.parametrize("policy", [onstage.PolicyNetwork, WithValueHead])
def test_a_policy_that_actors_do_run_trains_as_if_it_were_not_checked(policy, spec):
    torch.manual_seed(0)
    checked = trainer_of(spec, policy=policy)
    unchecked = copy.deepcopy(checked.algorithm)
    assert not checked.state["policy.normalizer.count"]
    assert not checked.state["policy.body.bias0"].any()
    for _ in range(3):
        assert update(checked, spec)
        unchecked.update(feed_of(lambda: make_snippets(4, 8, spec)), 0)
    np.testing.assert_allclose(
        checked.state["policy.body.weight0"], unchecked.snapshot()["policy.body.weight0"], atol=1e-5
    )


class Cloning(AWR):
    def update(self, feed, env_steps):
        batch = self.columns(feed.sample("queue", 4))
        log_prob = self.log_prob(batch["obs.policy"][:, 0], batch["action"][:, 0])
        self.optimizer.minimize(-log_prob.mean(), 1e-3, 1)


class EncoderInFront(Cloning):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.encoder = nn.Linear(3, 3)

    def log_prob(self, obs, action):
        return self.policy.log_prob(self.encoder(self.policy.observe(obs)), action)


class OwnScaling(Cloning):
    def log_prob(self, obs, action):
        return self.policy.log_prob(obs / 255, action)


class AroundLogProb(Cloning):
    def log_prob(self, obs, action):
        policy, normalized = self.policy, self.policy.observe(obs)
        return policy.head.log_prob(policy.body(normalized) + policy.value(normalized), action)


@pytest.mark.parametrize(
    ("algorithm", "cause"),
    [
        (EncoderInFront, "depends on the parameter `encoder.weight`"),
        (OwnScaling, "did not go through `policy.observe`"),
        (AroundLogProb, "not trained through `policy.log_prob`; it adds `value`"),
    ],
)
def test_an_update_that_trains_another_function_is_never_published(algorithm, cause):
    trainer = trainer_of(policy=WithValueHead, algorithm=algorithm)
    published = trainer.policy
    with pytest.raises(InputError, match=cause):
        update(trainer)
    assert trainer.policy is published


def test_an_encoder_that_parts_from_its_graph_later_is_refused_then():
    trainer = Trainer(make_plan("algo.model=encoders:Annealed"), SPEC, CPU, 1)
    feed = feed_of(lambda: make_snippets(4, 64))
    assert trainer.update(feed, 0)
    trainer.algorithm.policy.encoder.module.gain = 0.5
    with pytest.raises(InputError, match="other features in torch than in its ONNX graph"):
        trainer.update(feed, 0)


def test_an_own_algorithm_takes_algo_model_or_is_refused_if_it_would_ignore_it():
    model = "algo.model=encoders:Small"
    plan = make_plan(f"algo.name={ROOT}/examples/own_algorithm.py:AWRSettings", model)
    trainer = Trainer(plan, SPEC, CPU, 1)
    before = trainer.policy.weights["encoder.module.layers.0.weight"]
    assert update(trainer)
    assert (trainer.policy.weights["encoder.module.layers.0.weight"] != before).all()
    with pytest.raises(InputError, match=r"does not use algo\.model"):
        Trainer(make_plan("algo.name=first_release_algorithm:AWRSettings", model), SPEC, CPU, 1)


def test_a_checkpoint_of_another_encoder_is_refused_with_the_difference():
    words = "algo.model=encoders:Small", "algo.model_kwargs.width=5"
    narrow, wide = (Trainer(make_plan(*words[:n]), SPEC, CPU, 1) for n in (2, 1))
    with pytest.raises(InputError, match=r"algo\.model_kwargs.*size mismatch for policy\.encoder"):
        wide.load(SimpleNamespace(spec=SPEC, state=narrow.state))


def test_a_policy_that_parts_from_its_export_later_is_refused_then():
    class Annealed(onstage.PolicyNetwork):
        temperature = 1

        def log_prob(self, normalized, action):
            return self.head.log_prob(self.body(normalized) / self.temperature, action)

    trainer = trainer_of(policy=Annealed)
    assert update(trainer)
    trainer.algorithm.policy.temperature = 0.5
    with pytest.raises(InputError, match="overrides `log_prob`"):
        update(trainer)


def scripted(script):
    """A trainer whose update trains, and then returns `script(algorithm)`."""

    class Scripted(AWR):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.register_buffer("mask", torch.tensor([0, -math.inf]))
            self.register_buffer("least", torch.full((2,), math.inf))
            self.register_buffer("slots", torch.full((2,), math.nan))
            self.register_buffer("average", torch.zeros(2, dtype=torch.bfloat16))
            self.fixed = nn.Parameter(torch.tensor([0, -math.inf]), requires_grad=False)

        def update(self, feed, env_steps):
            super().update(feed, env_steps)
            with torch.no_grad():
                return script(self)

    return trainer_of(algorithm=Scripted)


def test_a_metric_of_any_scalar_type_is_kept_and_one_that_is_not_finite_undoes_nothing():
    halves = [np.float32(0.5), np.float16(0.5), np.array(0.5), Fraction(1, 2), Decimal("0.5")]
    halves += [torch.tensor([0.5], requires_grad=True), torch.tensor(0.5, dtype=torch.bfloat16)]
    ones = [np.int64(1), np.uint8(1), np.True_, True]
    nulls = [math.nan, -math.inf, np.float32("inf"), torch.tensor(math.nan), None]
    trainer = scripted(lambda _: dict(enumerate([*halves, *ones, *nulls])))
    assert update(trainer)
    written = json.loads(json.dumps(trainer.metrics, allow_nan=False))
    assert list(written.values()) == [0.5] * 7 + [1] * 4 + [None] * 5


@pytest.mark.parametrize("value", ["high", np.ones(3), torch.ones(3), {"a": 1}, 1j])
def test_a_metric_that_is_not_a_number_is_refused_by_name(value):
    with pytest.raises(InputError, match="metric 'odd' must be one number"):
        update(scripted(lambda _: {"odd": value}))


@pytest.mark.parametrize(
    ("name", "value", "counts"),
    [
        ("mask", -math.inf, True),
        ("average", -math.inf, True),
        ("least", 3, True),
        ("slots", 3, True),
        ("mask", math.nan, False),
        ("average", math.inf, False),
        ("fixed", -math.inf, False),
        ("critic.bias0", -math.inf, False),
        ("policy.normalizer.mean", -math.inf, False),
        ("optimizer.square", math.inf, False),
    ],
)
def test_an_update_is_undone_only_for_what_was_not_meant_to_be_infinite(name, value, counts):
    def write(algorithm):
        algorithm.state_dict()[name][0] = value

    trainer = scripted(write)
    before = trainer.state["policy.body.weight0"]
    assert update(trainer) == counts
    assert np.array_equal(trainer.algorithm.snapshot()["policy.body.weight0"], before) != counts


def test_a_buffer_that_is_made_in_inference_mode_is_checked_and_restored_like_any_other():
    @torch.inference_mode()
    def replace(algorithm):
        algorithm.average = algorithm.average + 1

    trainer = scripted(replace)
    assert update(trainer)
    assert trainer.algorithm.average.tolist() == [1, 1]


def chance_of_gambling(pay, updates):
    """PPO on a bandit, where action 0 pays 1, and action 1 pays `pay(update)`, a [512]."""
    action = Space(kind="discrete", shape=(), counts=(2,), starts=(0,))
    spec, random = SPEC.model_copy(update={"action": action}), np.random.default_rng(0)
    trainer = Trainer(make_plan("algo.hidden=[8]", "algo.minibatch_steps=128"), spec, CPU, 1)
    snippets, obs = make_snippets(16, spec=spec), np.zeros((512, 3), np.float32)
    snippets["obs.policy"], snippets["terminated"] = 0, True
    for i in range(updates):
        policy = trainer.policy
        taken, log_prob = sample(policy, obs, random)
        snippets["action"], snippets["log_prob"] = (
            taken.reshape(16, 32, 1),
            log_prob.reshape(16, 32),
        )
        snippets["reward"] = np.where(taken[:, 0], pay(i), 1).reshape(16, 32)
        assert trainer.update(feed_of(lambda: snippets), 0)
    return taken.mean()


@pytest.mark.parametrize("prize", [2e6, 1e12, 1e30])
def test_ppo_learns_a_large_reward_as_it_does_a_small_one(prize):
    expected = chance_of_gambling(lambda _: 2, updates=14)
    assert expected > 0.8
    assert chance_of_gambling(lambda _: prize, updates=14) == pytest.approx(expected, abs=0.03)


def test_ppo_does_not_give_up_a_rare_jackpot_for_a_small_sure_reward():
    def pay(update):
        return 2e6 * (update % 10 == 1) * (np.arange(512) < 4)

    assert chance_of_gambling(pay, updates=30) > 0.4


def test_an_algorithm_that_knows_no_masks_trains_without_them_and_says_so(caplog):
    masked = CHOICES.model_copy(update={"masked": True})
    trainer = trainer_of(masked)
    assert update(trainer, masked)
    assert not trainer.policy.masked
    assert "does not use the env's action masks" in caplog.text


@pytest.mark.parametrize("was_masked", [False, True])
def test_a_checkpoint_starts_a_run_whose_env_has_gained_or_lost_its_masks(was_masked, caplog):
    plan = make_plan("algo.model=encoders:Small", "algo.memory=gru", "algo.hidden=[8]")
    before, now = (CHOICES.model_copy(update={"masked": m}) for m in (was_masked, not was_masked))
    old, new = Trainer(plan, before, CPU, 1), Trainer(plan, now, CPU, 2)
    new.load(SimpleNamespace(spec=before, state=old.state, policy=old.policy))
    assert new.policy.masked == now.masked
    np.testing.assert_equal(new.policy.weights, old.policy.weights)
    assert "another function" not in caplog.text
