"""Tells an update that has blown up from state that is meant to hold an infinity."""

import numpy as np

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.models.normalizer import Normalizer
from onstage_protos.data.spaces import Array
from onstage_protos.data.tensor_file import Tensors


class BlowUpCheck:
    """State must be finite, but for what the algorithm put there on purpose.

    A parameter may keep an infinity that it was built with. A buffer may hold -inf anywhere, as a
    mask or the log of zero does. It may hold inf or NaN if it was built with some, as a running
    minimum or an empty slot is.
    """

    def __init__(self, algorithm: Algorithm) -> None:
        self._weights = {name for name, _ in algorithm.named_parameters(remove_duplicate=False)}
        for prefix, module in algorithm.named_modules():
            if isinstance(module, Normalizer):  # Its statistics go to actors with the weights.
                self._weights.update(name for name, _ in module.named_buffers(prefix))
        built = algorithm.snapshot()
        self._built = {name: x for name, x in built.items() if not np.isfinite(x).all()}

    def first_spoiled(self, state: Tensors) -> str | None:
        for name, values in state.items():
            if not np.isfinite(values).all() and not self._is_meant(name, values):
                return name
        return None

    def _is_meant(self, name: str, values: Array) -> bool:
        built = self._built.get(name, np.zeros(()))
        if name in self._weights:
            return bool((np.isfinite(values) | (values == built)).all())
        return all(kind(built).any() or not kind(values).any() for kind in (np.isnan, np.isposinf))
