"""Finding each agent's share of what a multi-agent env and its policy pass around."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onstage_protos.data import tensor_file
from onstage_protos.data.spaces import Array
from onstage_protos.data.tensor_file import Tensors

_OPPONENT, _OPPONENT_FORMAT = "opponent", 1


def slices_of(sizes: Iterable[int]) -> list[slice]:
    """Where parts of those sizes lie, side by side."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def playing_and_acting(flags: Array, takes_turns: bool) -> tuple[Array, Array]:
    """From the observation `critic`, two [..., agents] arrays. An agent that acts is playing."""
    flags = flags != 0
    return (flags[..., 0, :], flags[..., 1, :]) if takes_turns else (flags, flags)


def are_zero_sum(returns: Array) -> bool:
    """Whether the two sides' returns, [games, 2], cancel in every game."""
    return bool(np.isclose(returns[:, 0], -returns[:, 1], rtol=1e-3).all())


class Opponent(NamedTuple):
    """A past policy for actors to play against. It travels in the guidance's `algorithm`.

    Attributes:
        number: from 1. Snippets have it as the `policy_id` of the side that it plays.
        share: the chance that a new game is against it.
        weights: for the graph of the policy that it comes with.
    """

    number: int
    share: float
    weights: Tensors

    def to_bytes(self) -> bytes:
        description = {"number": self.number, "share": self.share}
        return tensor_file.dumps(_OPPONENT, _OPPONENT_FORMAT, description, self.weights)

    @classmethod
    def from_bytes(cls, data: bytes) -> "Opponent":
        description, weights = tensor_file.loads(data, "an opponent", {_OPPONENT: _OPPONENT_FORMAT})
        return cls(int(description["number"]), float(description["share"]), weights)
