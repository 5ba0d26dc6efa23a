"""A policy that is called wrongly says what to write."""

import inspect

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from harness import make_plan
from nested_envs import SPACES
from onstage_actors.policy.trained_policy import Policy
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.training.trainer import Trainer
from onstage_protos.runtime.errors import InputError


@pytest.fixture(scope="module")
def policy():
    spec = to_spec(Discrete(2), SPACES["choices"]).model_copy(update={"masked": True})
    return Policy(Trainer(make_plan("algo.hidden=[]"), spec, torch.device("cpu"), 1).policy)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"action_mask": [0, -np.inf] + [0] * 7}, "a negative number"),
        ({"action_mask": {"a": [1, 0, 1]}}, "no key 'b'"),
        ({}, "if the env has no masks"),
        ({"action_mask": True, "rng": True}, r"default_rng\(\)"),
        ({"deterministic": True}, r"`policy\(obs\)` gives the deterministic action"),
        ({"action_masks": True}, "goes in `action_mask=`"),
    ],
)
def test_wrong_arguments_are_explained(policy, given, cause):
    with pytest.raises(InputError, match=cause):
        policy(0, **given)
    with pytest.raises(InputError, match=cause):
        policy.step(0, None, **given)


def test_a_mask_that_allows_nothing_allows_anything(policy):
    def draws(mask):
        rng = np.random.default_rng(0)
        return [repr(policy(0, rng, action_mask=mask)) for _ in range(10)]

    assert draws([0] * 9) == draws(True)
    assert policy(0, action_mask=[0] * 9)["a"] == policy(0, action_mask=True)["a"]


def test_predict_is_explained_and_the_signature_is_plain(policy):
    with pytest.raises(AttributeError, match="Call the policy itself"):
        policy.predict(0)
    assert list(inspect.signature(policy).parameters) == ["observation", "rng", "action_mask"]
