"""Small envs on the real base classes of Brax and Gymnax, and factories of them."""

import gymnax
import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.wrappers import training
from gymnax.environments import environment, spaces
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper

RESETS = []
"""Gains an entry whenever a Counter's reset is really computed, for each env."""


class Counter(envs.Env):
    """Shows a random start and its own steps. It ends on an action over 0.5, and breaks under -0.5.

    Only the critic sees the sum of its actions.
    """

    observation_size, action_size, backend = None, 1, "none"

    def __init__(self, counts_resets=False):
        self._counts_resets = counts_resets

    def reset(self, rng):
        start = jax.random.uniform(rng)
        if self._counts_resets:
            jax.debug.callback(RESETS.append, start)
        obs = {"state": jnp.array([start, 0.0]), "privileged_state": jnp.zeros(1)}
        metrics = {"reward/effort": 0, "success": 0.0, "progress": 0.0}
        return envs.State(None, obs, jnp.zeros(()), jnp.zeros(()), metrics)

    def step(self, state, action):
        push = action[0]
        obs = {
            "state": state.obs["state"] + jnp.array([0, jnp.where(push < -0.5, jnp.nan, 1)]),
            "privileged_state": state.obs["privileged_state"] + push,
        }
        metrics = {"reward/effort": push, "success": 1.0, "progress": 1.0}
        return state.replace(obs=obs, reward=1.0, done=(push > 0.5) * 1.0, metrics=metrics)


class Doubled(envs.Wrapper):
    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(reward=2 * state.reward)


def wrapped_counter(**kwargs):
    return training.wrap(Doubled(Counter()), **kwargs)


def wrapper_outside():
    return Doubled(training.wrap(Counter()))


def wrapped_breakout(limit):
    env, params = gymnax.make("Breakout-MinAtar")
    return LogWrapper(FlattenObservationWrapper(env)), params.replace(max_steps_in_episode=limit)


class Doors(environment.Environment):
    """One more door is shut at each step, until none is open."""

    def reset_env(self, key, params):
        return self._observe(0), gymnax.EnvState(time=0)

    def step_env(self, key, state, action, params):
        time = state.time + 1
        return self._observe(time), gymnax.EnvState(time), 0.0, time == 2, {}

    def _observe(self, time):
        return {"time": jnp.asarray(time, float), "action_mask": jnp.arange(3) > time}

    def action_space(self, params):
        return spaces.Discrete(3)


class AdditiveDoors(Doors):
    """Its mask is meant to be added to logits."""

    def _observe(self, time):
        return super()._observe(time) | {"action_mask": jnp.where(jnp.arange(3) > time, 0, -1e9)}
