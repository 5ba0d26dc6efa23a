"""The actions of the furthest attempt, for devices that can only get back there by repeating them.

The policy would not do: it is never taught that attempt's last steps, and they hold the luck that
the next attempt should build on.
"""

import numpy as np

from onstage_protos.data.spaces import Array


class Trail:
    """Shared by one actor's devices, where the same actions always give the same attempt."""

    def __init__(self) -> None:
        self._progress = np.float32(0)
        self._actions: list[bytes] = []

    def offer(self, actions: list[bytes], progress: float) -> None:
        if np.float32(progress) > self._progress:
            self._progress, self._actions = np.float32(progress), list(actions)

    def next_action(self, taken: list[bytes], route: float, like: Array) -> Array | None:
        """None off the trail, or if the learner's `route` is a better one, or clears."""
        step, actions = len(taken), self._actions
        if route <= self._progress < 1 and step < len(actions) and taken == actions[:step]:
            return np.frombuffer(actions[step], like.dtype).reshape(like.shape)
        return None
