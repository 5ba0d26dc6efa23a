"""Rejax's PPO on a Gymnax or Brax env, on the CPU, with the env and the update in one XLA program.

Its published settings are configs/gymnax/cartpole.yaml's. It has none for Brax's pendulum, which
gets those of configs/brax/hopper.yaml, the nearest task. With Onstage's settings, the learning rate
is constant.

Rejax's own `train` reports nothing but evaluations. So this calls its iteration from Python, and
keeps the returns of training episodes in the env's state.

rejax.txt pins MuJoCo 3, since Brax can't read MuJoCo 4's models. Brax's physics are its own.
"""

import math
from typing import Any, NamedTuple

from curve import Curve, recording

# isort: split
import jax
import numpy as np
from jax import numpy as jnp
from rejax import PPO
from rejax.compat import create

STEPS_PER_CALL = 4096
KEPT_EPISODES = 128
"""For each env. No env ends more episodes than this between two readings."""


class Scored(NamedTuple):
    """One env's state, and its returns."""

    inner: Any
    running: jax.Array
    episodes: jax.Array
    returns: jax.Array
    """[KEPT_EPISODES], a ring."""


class ScoredEnv:
    def __init__(self, env) -> None:
        self._env = env
        self.action_space, self.observation_space = env.action_space, env.observation_space
        self.default_params = env.default_params

    def __deepcopy__(self, _memo) -> "ScoredEnv":
        return self  # Rejax copies its config, and a Brax env can't be copied.

    def reset(self, key, params) -> tuple:
        obs, inner = self._env.reset(key, params)
        return obs, Scored(inner, jnp.zeros(()), jnp.zeros((), int), jnp.zeros(KEPT_EPISODES))

    def step(self, key, state: Scored, action, params) -> tuple:
        obs, inner, reward, done, info = self._env.step(key, state.inner, action, params)
        total = state.running + reward
        returns = state.returns.at[state.episodes % KEPT_EPISODES].set(total)
        state = Scored(inner, jnp.where(done, 0, total), state.episodes + done, returns)
        return obs, state, reward, done, info


def settings(task: str, s) -> dict:
    if s.recipe == "ours":
        return {
            "agent_kwargs": {"activation": s.activation, "hidden_layer_sizes": s.hidden},
            "num_envs": s.envs,
            "num_steps": s.batch_steps // s.envs,
            "num_epochs": s.epochs,
            "num_minibatches": s.batch_steps // s.minibatch_steps,
            "learning_rate": s.lr * s.lr_factor,
            "max_grad_norm": s.max_grad_norm,
            "gamma": s.gamma,
            "gae_lambda": s.gae_lambda,
            "clip_eps": s.clip,
            "ent_coef": s.entropy_weight,
            "vf_coef": s.value_weight,
            "normalize_observations": True,
            "normalize_rewards": True,
        }
    if task.startswith("brax/"):
        return {
            "agent_kwargs": {"activation": "tanh"},
            "num_envs": 32,
            "num_steps": 32,
            "num_epochs": 9,
            "num_minibatches": 2,
            "learning_rate": 2.567e-4 * s.lr_factor,
            "max_grad_norm": 1,
            "gamma": 0.995,
            "normalize_observations": True,
        }
    return {
        "agent_kwargs": {"activation": "tanh"},
        "num_envs": 5,
        "num_steps": 100,
        "num_epochs": 5,
        "num_minibatches": 5,
        "learning_rate": 7.5e-4 * s.lr_factor,
        "max_grad_norm": 0.5,
    }


def train(curve: Curve) -> None:
    env, params = create(curve.task)
    ppo = PPO.create(env=ScoredEnv(env), env_params=params, **settings(curve.task, curve.preset))
    iterations = math.ceil(STEPS_PER_CALL / ppo.iteration_size)

    @jax.jit
    def advance(state):
        def iterate(state, _):
            state = ppo.train_iteration(state)
            return state, (state.env_state.episodes, state.env_state.returns)

        return jax.lax.scan(iterate, state, length=iterations)

    state = jax.jit(ppo.init_state)(jax.random.PRNGKey(curve.seed))
    # Weak types would turn strong in the first call, and the second would then compile again.
    rewards = jax.tree.map(np.float32, state.rew_rms_state)
    state = jax.tree.map(np.asarray, state.replace(rew_rms_state=rewards))
    seen = np.zeros(ppo.num_envs, int)
    while not curve.expired():
        state, readings = advance(state)
        for episodes, returns in zip(*jax.device_get(readings), strict=True):
            for ring, first, end in zip(returns, seen, episodes, strict=True):
                curve.add_returns(ring[np.arange(first, end) % KEPT_EPISODES])
            seen = episodes
        curve.env_steps += iterations * ppo.iteration_size
        curve.updates += iterations


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
