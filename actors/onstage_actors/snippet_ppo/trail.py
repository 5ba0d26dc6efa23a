"""Remembers the furthest attempt's actions, so that a device can get back there by repeating them.

The policy alone would not get there. It is never taught that attempt's last steps, and those hold
the luck that the next attempt should build on.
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
            self._progress = np.float32(progress)
            self._actions = list(actions)

    def next_action(self, taken: list[bytes], route_rank: float, like: Array) -> Array | None:
        """The action that follows those `taken`, with the shape and dtype of `like`.

        Returns None if the attempt has left the trail, if the learner's route goes further, or if
        the trail clears the level, which the policy must then learn to do alone.
        """
        step = len(taken)
        worth_following = route_rank <= self._progress < 1
        if worth_following and step < len(self._actions) and taken == self._actions[:step]:
            return np.frombuffer(self._actions[step], like.dtype).reshape(like.shape)
        return None
