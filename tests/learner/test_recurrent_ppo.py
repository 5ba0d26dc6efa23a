"""PPO with memory: the learner goes through the states that the actors went through."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

from harness import make_plan
from onstage import InputError
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.collect.pausing import PausingCollector
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.collect.rollout_length import pad
from onstage_actors.evaluation.play import play, summarize
from onstage_actors.policy.onnx_export import to_onnx
from onstage_actors.policy.trained_policy import Policy
from onstage_actors.process.watchdog import Watchdog
from onstage_learner.models.memory.layers import GRU, LSTM
from onstage_learner.models.trained_model import TrainedModel
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

LENGTH = 7
KINDS = pytest.mark.parametrize("kind", ["gru", "lstm"])


class Rig:
    """A trainer, and a feed of snippets from a policy that is `lag` updates old."""

    curriculum = None

    def __init__(self, what, kind, *words, envs=32, lag=0):
        sizes = f"algo.snippet_length={LENGTH}", "algo.batch_steps=224", "algo.minibatch_steps=112"
        words = *sizes, f"algo.memory={kind}", "algo.memory_size=16", "algo.hidden=[16]", *words
        plan = make_plan(*words, what=what)
        self.env = resolve(what, read_words(words)).env.build(envs)
        self.trainer = Trainer(plan, self.env.spec, torch.device("cpu"), 1)
        self.ppo, self._lag, self._policies = self.trainer.algorithm, lag, []
        collector = PausingCollector if self.env.pauses_to_reset else NumpyCollector
        self._collector = collector(self.env, Watchdog(None))
        self._collector.reset(0)
        self._dtype = snippet_dtype(self.env.spec, plan.orders)

    def shake(self):
        """Gives it weights with which the state matters."""
        torch.manual_seed(0)
        for parameter in self.ppo.policy.parameters():
            parameter.data.normal_(std=0.5)
        return self

    def sample(self, *_):
        self._policies = [*self._policies, self.ppo.policy.export()][-1 - self._lag :]
        published = Published(0, self._policies[0], Guidance())
        rollout = self._collector.collect(lambda: published, LENGTH, Stopwatch(ACTOR_PHASES))
        return pad(rollout, LENGTH).to_snippets(self._dtype)

    def attend(self):
        pass

    def batch_size(self, least, max_lag):
        return least


@pytest.mark.parametrize(("ours", "torchs"), [(GRU, torch.nn.GRU), (LSTM, torch.nn.LSTM)])
def test_a_layer_computes_what_torchs_own_does_and_starts_again_after_a_reset(ours, torchs):
    torch.manual_seed(0)
    memory, theirs = ours(3, 5, torch.Generator()), torchs(3, 5, batch_first=True)
    for own, other in zip(
        memory.parameters(), np.array(theirs._flat_weights_names)[[0, 2, 1, 3]], strict=True
    ):
        own.data.copy_(getattr(theirs, other))
    x, valid = torch.randn(2, 6, 3), torch.ones(2, 6, dtype=torch.bool)
    valid[1, 2] = False
    out = memory(x, torch.zeros(2, memory.state_size), valid)
    assert_close(out[0], theirs(x[:1])[0][0])
    assert_close(out[1], torch.cat([theirs(x[1:, :3])[0][0], theirs(x[1:, 3:])[0][0]]))


@pytest.mark.parametrize("kind", [GRU, LSTM])
@pytest.mark.parametrize("steps", [1, 9])
def test_its_gradients_through_time_are_autograds(kind, steps):
    torch.manual_seed(0)
    memory = kind(3, 5, torch.Generator()).double()
    for parameter in memory.parameters():
        parameter.data.normal_(std=0.5)
    x = torch.randn(4, steps, 3, dtype=torch.float64, requires_grad=True)
    state, valid = torch.randn(4, memory.state_size).double(), torch.rand(4, steps) < 0.8
    at_outputs, leaves = torch.randn(4, steps, 5).double(), [x, *memory.parameters()]
    ours, expected = memory(x, state, valid), memory.unroll_by_autograd(x, state, valid)
    assert_close(ours, expected)
    assert_close(*(torch.autograd.grad(out, leaves, at_outputs) for out in (ours, expected)))


@KINDS
@pytest.mark.parametrize(
    ("what", "words"),
    [
        ("memory_envs:Cue", ()),
        ("memory_envs:Shelf", ()),
        ("vector_envs:next_step", ()),
        ("vector_envs:same_step", ()),
        ("Pendulum-v1", ("env.episode_length=9", "algo.model=encoders:Small")),
    ],
)
def test_the_learner_finds_the_probabilities_with_which_actors_acted(kind, what, words):
    rig = Rig(what, kind, *words, "algo.normalize_observations=false", envs=3).shake()
    batches = [rig.sample() for _ in range(5)]
    assert any(batch["state"].any() for batch in batches)
    for batch in batches:
        steps, _ = rig.ppo.prepare(batch)
        assert steps.start_log_prob.numpy() == pytest.approx(
            batch["log_prob"][batch["valid"]], abs=2e-3
        )
        for minibatch in steps.minibatches(LENGTH, rig.ppo.generator):
            _, now = rig.ppo.loss(minibatch, rig.ppo.policy.head, 0)
            assert now.log_ratio.abs().max() < 2e-3


@pytest.mark.parametrize(("kind", "lag"), [("gru", 4), ("lstm", 0)])
def test_it_learns_to_remember_a_cue_across_snippets_and_under_lag(kind, lag):
    rig = Rig("memory_envs:Cue", kind, "algo.lr=5e-3", "algo.epochs=2", lag=lag)
    for _ in range(40):
        assert rig.trainer.update(rig, 0)
    assert summarize(play(rig.env, rig.trainer.policy, 64, seed=1))["return_mean"] == 1


@pytest.mark.parametrize("api", ["next_step", "same_step"])
def test_evaluation_starts_each_episode_afresh_and_remembers_nothing_of_a_pause(api):
    words = "env.kwargs.lengths=[1,2,9]", "algo.normalize_observations=false"
    rig = Rig(f"vector_envs:{api}", "gru", *words).shake()
    data = rig.ppo.policy.export()
    seen, policy, state, expected = [], Policy(data), None, []
    for age in range(9):
        action, state = policy.step({"age": [age], "length": 9}, state)
        expected.append(action)
    step = rig.env.step

    def noting_step(action):
        result = step(action)
        seen.extend(action[2:][result.valid[2:]])
        return result

    rig.env.step = noting_step
    play(rig.env, data, 9, seed=0)
    assert len(set(expected)) == 2
    assert seen[:27] == 3 * expected


@KINDS
def test_the_state_is_explicit_and_alike_in_load_policy_onnx_and_torch(kind):
    rig = Rig("Pendulum-v1", kind, "algo.initial_std=1e-4", envs=1).shake()
    rig.ppo.policy.head.log_std.data.fill_(-10)
    data, model = rig.ppo.policy.export(), TrainedModel(rig.ppo.policy)
    policy, session = Policy(data), onnxruntime.InferenceSession(to_onnx(data))
    assert policy.state_size == {"gru": 16, "lstm": 32}[kind]
    state = model_state = None
    onnx_state = np.zeros((1, policy.state_size), np.float32)
    for obs in np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32):
        action, state = policy.step(obs, state)
        inputs = {"observation": obs[None], "state": onnx_state}
        onnx_action, onnx_state = session.run(["action", "next_state"], inputs)
        out, model_state = model(obs[None], model_state)
        assert action == pytest.approx(onnx_action[0], abs=1e-4)
        assert action == pytest.approx(2 * out.clamp(-1, 1).item(), abs=1e-3)
        assert state == pytest.approx(onnx_state[0], abs=1e-5)
        assert state == pytest.approx(model_state[0].tolist(), abs=1e-5)
    with pytest.raises(InputError, match=r"has memory.*policy\.step"):
        policy(obs)
    with pytest.raises(InputError, match=f"state must have {policy.state_size} numbers"):
        policy.step(obs, state[1:])


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("algo.name=sac", "sac can't train a policy with memory"),
        ("algo.share_encoder=false", "critic"),
    ],
)
def test_what_cannot_go_with_memory_is_refused_at_once(word, cause):
    with pytest.raises(InputError, match=cause):
        resolve("Pendulum-v1", read_words(["algo.memory=gru", word]))
