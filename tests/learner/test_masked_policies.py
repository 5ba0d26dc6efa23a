"""An action mask holds in sampling, the loss, evaluation and export."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from harness import make_plan
from onstage import InputError
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.evaluation.play import play, summarize
from onstage_actors.policy.onnx_export import to_onnx
from onstage_actors.policy.trained_policy import Policy
from onstage_actors.process.watchdog import Watchdog
from onstage_learner.models.trained_model import TrainedModel
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance

SHELF = "memory_envs:Shelf"  # It raises on a forbidden action.
PLAN = "algo.hidden=[]", "algo.lr=0.05", "algo.batch_steps=512", "algo.minibatch_steps=256"


def shelves(*words):
    return resolve(SHELF, read_words(words)).env.build(16)


def new_trainer(env):
    return Trainer(
        make_plan(*PLAN, "algo.normalize_observations=false", what=SHELF),
        env.spec,
        torch.device("cpu"),
        1,
    )


def collect(env, trainer, **guidance):
    collector = NumpyCollector(env, Watchdog(None))
    collector.reset(0)
    published = Published(0, trainer.policy, Guidance(**guidance))
    rollout = collector.collect(lambda: published, 32, Stopwatch(ACTOR_PHASES))
    return rollout.to_snippets(snippet_dtype(env.spec, make_plan(what=SHELF).orders))


@pytest.fixture(scope="module")
def trained():
    trainer = new_trainer(env := shelves())
    feed = SimpleNamespace(
        batch_size=min, sample=lambda *_: collect(env, trainer), attend=int, curriculum=None
    )
    for _ in range(15):
        assert trainer.update(feed, 0)
    return trainer


def test_the_loss_has_the_probabilities_among_the_allowed_actions():
    trainer = new_trainer(env := shelves())
    steps, metrics = trainer.algorithm.prepare(collect(env, trainer))
    assert steps.start_log_prob.exp().numpy() == pytest.approx(1 / 4, abs=0.01)
    assert metrics["drift"] < 1e-5
    _, now = trainer.algorithm.loss(steps, trainer.algorithm.policy.head, 0)
    assert trainer.algorithm.policy.head.entropy(now.out).item() == pytest.approx(np.log(4), 1e-3)


def test_random_and_held_actions_keep_to_the_mask():
    snippets = collect(env := shelves(), new_trainer(env), sticky=0.5, random=5, random_hold=8)
    assert snippets["log_prob"].min() > -2


def test_evaluation_takes_the_best_allowed_action_and_needs_the_mask(trained):
    assert summarize(play(shelves(), trained.policy, 32, seed=0))["return_mean"] == 5
    with pytest.raises(InputError, match="gives no mask"):
        play(shelves("env.action_mask=false"), trained.policy, 1, seed=0)


def test_onnx_too_allows_every_value_of_an_element_whose_mask_allows_none(trained):
    masks = np.array([[0, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0]], bool)
    expected, nothing = [[3, 0], [1, 1], [3, 1]], np.zeros(3, np.int64)
    assert Policy(trained.policy)({"nothing": nothing}, action_mask=masks).tolist() == expected
    session = onnxruntime.InferenceSession(to_onnx(trained.policy))
    (action,) = session.run(None, {"observation.nothing": nothing, "action_mask": masks})
    assert action.tolist() == expected


def test_load_policy_onnx_and_torch_take_the_mask(trained):
    policy, obs = Policy(trained.policy), {"nothing": 0}
    masks = np.array([[1, 1, 0, 0, 1, 1], [1, 0, 1, 0, 1, 0], [1, 1, 1, 1, 1, 1]])
    expected = [[1, 1], [2, 0], [3, 1]]
    assert [policy(obs, action_mask=mask).tolist() for mask in masks] == expected
    assert policy(obs, action_mask=(masks[1, :4], masks[1, 4:])).tolist() == expected[1]
    assert policy(obs | {"action_mask": masks[0]}).tolist() == expected[0]
    assert policy(obs, action_mask=True).tolist() == expected[2]
    batch, rng = {"nothing": np.zeros(3, np.int64)}, np.random.default_rng(0)
    assert policy(batch, action_mask=masks).tolist() == expected
    assert {policy(obs, rng, action_mask=[1, 0, 0, 0, 1, 1])[0] for _ in range(20)} == {0}

    inputs = {"observation.nothing": batch["nothing"], "action_mask": masks.astype(bool)}
    session = onnxruntime.InferenceSession(to_onnx(trained.policy))
    assert session.run(None, inputs)[0].tolist() == expected
    logits = TrainedModel(trained.algorithm.policy)(batch, action_mask=masks)
    assert logits[:, :4].argmax(dim=1).tolist() == [1, 2, 3]

    with pytest.raises(InputError, match="give it action_mask="):
        policy(obs)
    with pytest.raises(InputError, match="must have 6 numbers"):
        policy(obs, action_mask=[1, 1])
