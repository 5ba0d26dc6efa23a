"""A factory that returns a JAX env: Brax's pendulum, with a wrapper that charges for force.

Train on it with:

    onstage train examples/own_jax_env.py:make --steps 200000
"""

import jax.numpy as jnp
from brax import envs
from brax.envs.wrappers import training


class ForceCost(envs.Wrapper):
    def __init__(self, env, cost):
        super().__init__(env)
        self.cost = cost

    def step(self, state, action):
        state = self.env.step(state, action)
        return state.replace(reward=state.reward - self.cost * jnp.square(action).sum())


def make(cost=0.1):
    env = ForceCost(envs.get_environment("inverted_pendulum"), cost)
    return training.wrap(env, episode_length=500)
