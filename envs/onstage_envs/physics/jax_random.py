"""JAX's random numbers behind NumPy's interface, so that code over `xp` can draw from either."""

import jax

from onstage_protos.data.spaces import Array


class JaxRandom:
    """Make one from a key inside the traced function that uses it."""

    def __init__(self, key: Array) -> None:
        self._key = key

    def _next(self) -> Array:
        self._key, key = jax.random.split(self._key)
        return key

    def uniform(self, low: float, high: float, size: tuple[int, ...]) -> Array:
        return jax.random.uniform(self._next(), size, minval=low, maxval=high)

    def standard_normal(self, size: tuple[int, ...]) -> Array:
        return jax.random.normal(self._next(), size)


def key_from(seed: int) -> Array:
    """A key from all 64 bits of a seed. `jax.random.key` keeps only 32."""
    return jax.random.fold_in(jax.random.key(seed & 0xFFFFFFFF), seed >> 32 & 0xFFFFFFFF)
