"""Keeps the built-in networks symmetric, for an env that is the same in a left-right mirror.

The policy's action in a mirrored state is then the mirrored action, and the value is the same, so
each step teaches both sides. Hidden units come in pairs that swap in the mirror, and each weight is
tied to its twin (van der Pol et al., 2020). Tying costs one gather a gradient step, where mirrored
copies of the data would double the update.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from onstage_learner.models.distributions import Gaussian
from onstage_learner.models.mlp import MLP
from onstage_learner.models.networks import Critic, PolicyNetwork
from onstage_learner.models.normalizer import Normalizer
from onstage_protos.data.specs import Mirror

_ROUNDING = 1e-3


class _Twins(NamedTuple):
    """Element i of a flat tensor is tied to `signs[i]` x element `sources[i]`."""

    sources: Tensor
    signs: Tensor

    def of(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.sources).mul_(self.signs)


def _twins(sources: Sequence[int], signs: Sequence[int] | None = None) -> _Twins:
    return _Twins(torch.tensor(sources), torch.tensor(signs or [1] * len(sources)).float())


def _joined(parts: Sequence[_Twins]) -> _Twins:
    starts = torch.tensor([0, *(len(part.sources) for part in parts[:-1])]).cumsum(0)
    sources = [part.sources + start for part, start in zip(parts, starts, strict=True)]
    return _Twins(torch.cat(sources), torch.cat([part.signs for part in parts]))


def _of_layers(mlp: MLP, inputs: _Twins, outputs: _Twins) -> dict[Tensor, _Twins]:
    """The last unit of a layer of odd width is its own twin."""
    widths = [len(bias) for _, bias in mlp.layers()[:-1]]
    hidden = [_twins([min(unit ^ 1, width - 1) for unit in range(width)]) for width in widths]
    twins = {}
    ends = pairwise([inputs, *hidden, outputs])
    for (weight, bias), (columns, rows) in zip(mlp.layers(), ends, strict=True):
        sources = rows.sources[:, None] * len(columns.sources) + columns.sources
        twins[weight] = _Twins(sources.flatten(), torch.outer(rows.signs, columns.signs).flatten())
        twins[bias] = rows
    return twins


class _Network(NamedTuple):
    place: slice
    """Of its parameters, in the vector of all."""
    twins: _Twins
    normalizer: Normalizer
    inputs: _Twins


class Symmetry:
    """Makes new networks symmetric as it is built.

    Args:
        weights: the policy's parameters and then the critic's, as `FastPath` has them.
    """

    def __init__(self, policy: PolicyNetwork, critic: Critic, weights: Tensor) -> None:
        mirrors: dict[str, Mirror] = policy.spec.mirrors
        self._weights, self._networks, start = weights.detach(), [], 0
        assert isinstance(policy.head, Gaussian)
        log_std = {policy.head.log_std: _twins(mirrors["action"].sources)}
        networks: list[tuple[nn.Module, MLP, Normalizer, _Twins]] = [
            (policy, policy.body, policy.normalizer, _twins(*mirrors["action"])),
            (critic, critic.body, critic.normalizer, _twins([0])),
        ]
        for network, mlp, normalizer, outputs in networks:
            inputs = _joined([_twins(*mirrors[group]) for group in normalizer.parts])
            by_parameter = log_std | _of_layers(mlp, inputs, outputs)
            twins = _joined([by_parameter[parameter] for parameter in network.parameters()])
            twins, inputs = (_Twins(*(x.to(weights.device) for x in t)) for t in (twins, inputs))
            place = slice(start, start + len(twins.sources))
            start = place.stop
            self._networks.append(_Network(place, twins, normalizer, inputs))
            own, order = (
                self._weights[place],
                torch.arange(len(twins.sources), device=weights.device),
            )
            own.copy_(own.where(order < twins.sources, twins.of(own)))
            own.add_(twins.of(own)).div_(2)  # Zero for a weight that is the opposite of itself.
        self._tied: list[_Network] = []

    def begin_update(self) -> None:
        """A network is left free if its weights came from a run without symmetry."""
        self._tied = []
        for network in self._networks:
            own = self._weights[network.place]
            mirrored = network.twins.of(own)
            is_tied = bool((own - mirrored).abs().max() < _ROUNDING)
            network.normalizer.mirror = network.inputs if is_tied else None
            if is_tied:
                own.add_(mirrored).div_(2)
                self._tied.append(network)

    def tie(self, vector: Tensor) -> None:
        """Averages each element of the weights, or of their gradient, with its twin."""
        with torch.inference_mode():
            for network in self._tied:
                own = vector[network.place]
                own.add_(network.twins.of(own)).div_(2)
