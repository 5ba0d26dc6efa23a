"""How the head `epsilon_greedy` explores."""

import numpy as np
import pytest

from onstage_protos.data.heads import FORBIDDEN, make_head
from onstage_protos.data.spaces import Space

FOUR = Space(kind="discrete", counts=(4,), starts=(0,), dtype="int64")
RANGE = {"epsilon": np.float32([0.8, 0.008])}
VALUES = np.float32([1, 3, FORBIDDEN, 2])


def test_each_env_explores_at_its_own_rate_among_the_allowed_actions():
    head, random = make_head("epsilon_greedy", FOUR), np.random.default_rng(0)
    out, rates = np.tile(VALUES, (2, 1)), 0.8 * 0.01 ** np.array([0.25, 0.75])
    actions, log_probs = zip(
        *(head.sample(np, RANGE, out, random) for _ in range(4000)), strict=True
    )
    chances = np.outer(rates / 3, [1, 1, 0, 1]) + np.outer(1 - rates, [0, 1, 0, 0])
    shares = (np.array(actions) == np.arange(4)).mean(axis=0)
    np.testing.assert_allclose(shares, chances, atol=0.015)
    assert not shares[:, 2].any()
    for action, log_prob in list(zip(actions, log_probs, strict=True))[:50]:
        np.testing.assert_allclose(np.exp(log_prob), chances[[0, 1], action[:, 0]], rtol=1e-5)
        np.testing.assert_allclose(head.log_prob(RANGE, out, action), log_prob, rtol=1e-5)


@pytest.mark.parametrize(("fresh", "least", "most"), [(True, 5000, 5000), (False, 2, 15)])
def test_a_single_env_takes_a_new_rate_for_each_episode_and_now_and_then(fresh, least, most):
    head, random, rates = make_head("epsilon_greedy", FOUR), np.random.default_rng(0), []
    for _ in range(5000):
        head.on_step(np.array([fresh]), random)
        rates.append(head.rates(RANGE, 1).item())
    assert least <= len(set(rates)) <= most
    if fresh:
        np.testing.assert_allclose(np.quantile(rates, [0, 0.5, 1]), [0.008, 0.08, 0.8], rtol=0.1)


@pytest.mark.long
def test_it_explores_alike_in_a_jitted_rollout():
    import jax

    from onstage_envs.physics.jax_random import JaxRandom

    head, out = make_head("epsilon_greedy", FOUR), np.tile(VALUES, (8000, 1))
    sample = jax.jit(lambda weights, out, key: head.sample(jax.numpy, weights, out, JaxRandom(key)))
    action = np.array(sample(RANGE, out, jax.random.key(0))[0]).reshape(4, -1)
    expected = 2 / 3 * head.rates(RANGE, 8000).reshape(4, -1).mean(axis=1)
    np.testing.assert_allclose((action != 1).mean(axis=1), expected, atol=0.025)
    assert set(action.flat) == {0, 1, 3}
