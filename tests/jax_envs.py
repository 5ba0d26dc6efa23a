"""Small envs on the real base classes of Brax, Playground and Gymnax, and factories of them."""

import gymnax
import jax
import jax.numpy as jnp
from brax import envs
from brax.envs.wrappers import training
from gymnax.wrappers import FlattenObservationWrapper, LogWrapper
from mujoco_playground import registry, wrapper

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


def random_gravity(model, rng):
    gravity = jax.vmap(lambda key: model.opt.gravity * jax.random.uniform(key, minval=0.5))(rng)
    axes = jax.tree.map(lambda _: None, model).tree_replace({"opt.gravity": 0})
    return model.tree_replace({"opt.gravity": gravity}), axes


class ShowsGravity(wrapper.Wrapper):
    """Its step does no physics, so that it compiles quickly."""

    def step(self, state, action):
        return state.replace(reward=self.mjx_model.opt.gravity[2])


def randomized_pendulum(models):
    env = ShowsGravity(registry.load("PendulumSwingup", config_overrides={"impl": "jax"}))
    keys = jax.random.split(jax.random.PRNGKey(0), models)
    return wrapper.wrap_for_brax_training(env, 2, 1, lambda model: random_gravity(model, keys))


def wrapped_breakout(limit):
    env, params = gymnax.make("Breakout-MinAtar")
    return LogWrapper(FlattenObservationWrapper(env)), params.replace(max_steps_in_episode=limit)
