"""The guidance's random actions, as `Explorer` takes them, in a form that can be jitted."""

from typing import NamedTuple, Self

import jax.numpy as jnp

from onstage_actors.policy.exploration import RANDOM_RATE_RANGE
from onstage_envs.physics.jax_random import JaxRandom
from onstage_protos.data.heads import Head
from onstage_protos.data.spaces import Array, Space


class RandomActions(NamedTuple):
    """Every field has a leading env axis."""

    rate_scale: Array
    """This episode's share of the guidance's `random`. Zero until it has been drawn."""
    steps_to_hold: Array
    """For how many steps `action` takes the place of the policy's, with the present one."""
    action: Array

    @classmethod
    def none_yet(cls, space: Space, envs: int) -> Self:
        action = jnp.zeros((envs, space.elements), int if space.choices else float)
        return cls(jnp.zeros(envs), jnp.zeros(envs, int), action)

    def advance(
        self, head: Head, out: Array, fresh: Array, rate: Array, hold: Array, random: JaxRandom
    ) -> "RandomActions":
        """`rate` and `hold` are the guidance's `random` and `random_hold`."""
        scale_draw, begin_draw, length_draw = random.uniform(0, 1, (3, len(fresh)))
        draws_anew = fresh | (self.rate_scale == 0)
        rate_scale = jnp.where(draws_anew, RANDOM_RATE_RANGE**-scale_draw, self.rate_scale)
        steps_left = jnp.where(fresh | (rate == 0), 0, self.steps_to_hold - 1)
        begins = (begin_draw < rate * rate_scale) & (steps_left <= 0)
        lengths = ((1 + hold) ** length_draw).astype(int)
        action = jnp.where(begins[:, None], head.uniform(out, random), self.action)
        return RandomActions(rate_scale, jnp.where(begins, lengths, steps_left), action)
