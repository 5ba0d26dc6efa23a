"""From an observation's parts, in the env's own dtypes, to the flat tensor that networks take."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from onstage_learner.models.packed_rows import as_bytes
from onstage_protos.data.graph.layers import OBSERVATION_CLIP
from onstage_protos.data.observations import Parts, one_hot_table
from onstage_protos.data.spaces import Space

ObservationTensors = Mapping[str, Tensor] | Tensor
"""By part, each [..., *shape]. Or already flat, as [..., size] float32."""

_OUTLIER_DEVIATIONS = 100.0
_COMMON_SHARE, _COMMON_ROWS = 0.01, 4
"""A value is no outlier if this share of a batch, and this many rows, are as far out."""
_LEAST_VARIANCE = 1e-8
_FINE_SIGNAL = (1e-13, 1e-6)
"""Deviations, as shares of the mean, that float64 holds well and float32 hardly at all."""


class Normalizer(nn.Module):
    """Joins the parts as [..., size] float32, with Discrete ones one-hot.

    Args:
        standardized: the parts to scale by the mean and variance of all that it has seen.
        images: the parts to divide by 255. The rest are left as they are.
        frames: the parts that `pack` leaves as bytes.

    Attributes:
        wide: for each standardized number, whether its mean is subtracted before it is narrowed.
        mirror: the sources and signs of a `Mirror`, if the statistics are to be the same in it.
        origin: subtracted first, from 64-bit integers, of which even float64 would lose digits.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    wide: Tensor
    origin: Tensor
    mirror: tuple[Tensor, Tensor] | None = None

    def __init__(
        self,
        parts: Parts,
        standardized: Collection[str],
        images: Collection[str] = (),
        frames: Collection[str] = (),
    ) -> None:
        super().__init__()
        self.parts, self.images, self.frames = dict(parts), set(images), set(frames)
        self.size = sum(part.size for part in parts.values())
        self._places: dict[str, slice] = {}
        """Of each standardized part, within the statistics."""
        wide: list[bool] = []
        for name, part in parts.items():
            if name in standardized:
                self._places[name] = slice(len(wide), len(wide) + part.size)
                wide += [part.is_wide] * part.size
        if self._places:
            self.register_buffer("count", torch.zeros((), dtype=torch.float64))
            self.register_buffer("mean", torch.zeros(len(wide), dtype=torch.float64))
            self.register_buffer("variance", torch.ones(len(wide), dtype=torch.float64))
            self.register_buffer("wide", torch.tensor(wide, dtype=torch.bool))
            self.register_buffer("origin", torch.zeros(len(wide), dtype=torch.int64))
            self.register_load_state_dict_pre_hook(_upgrade_format_1)

    @property
    def awaits_observations(self) -> bool:
        """Whether it keeps statistics, and has none yet."""
        return bool(self._places) and not self.count

    def forward(self, obs: ObservationTensors) -> Tensor:
        return self._normalize(obs, update=False)

    def update_and_apply(self, obs: ObservationTensors) -> Tensor:
        """As `forward`, once it has added the observations to its statistics."""
        return self._normalize(obs, update=True)

    def pack(self, obs: ObservationTensors, update: bool = False) -> Tensor:
        """As `forward` or `update_and_apply`, but with frames for an encoder it gives packed rows.

        Those take a quarter of the memory, and a lone frame is not even copied. See packed_rows.py.
        """
        if not self.frames or isinstance(obs, Tensor):
            return self._normalize(obs, update)
        pieces = self._flatten(obs)
        if self._places:
            pieces |= self._by_part(self._standardize(pieces, update))
        return _join(
            [x.view(torch.uint8) if n in self.frames else as_bytes(x) for n, x in pieces.items()]
        )

    def graph_weights(self) -> dict[str, Tensor]:
        """As `PolicyBuilder.observation` takes them."""
        if not self._places:
            return {}
        weights, scale = {}, self._scale()
        for name, place in self._places.items():
            mean = self.mean[place] + self.origin[place]
            if not self.wide[place].any():
                mean = mean.float()
            elif _is_64_bit_integer(self.parts[name]):
                mean, weights[f"{name}.origin"] = self.mean[place], self.origin[place]
            weights[f"{name}.mean"], weights[f"{name}.scale"] = mean, scale[place]
        return weights

    def _normalize(self, obs: ObservationTensors, update: bool) -> Tensor:
        if isinstance(obs, Tensor):
            sizes = [part.size for part in self.parts.values()]
            pieces = dict(zip(self.parts, obs.split(sizes, dim=-1), strict=True))
            if update and self._places:  # They have been narrowed, so actors must do the same.
                self.mean += self.origin
                self.origin.zero_()
                self.wide.zero_()
        else:
            pieces = self._flatten(obs)
        if self._places:
            standardized = self._standardize(pieces, update)
            if len(self._places) == len(pieces):
                return standardized
            pieces |= self._by_part(standardized)
        return _join([x / 255 if name in self.images else x.float() for name, x in pieces.items()])

    def _flatten(self, obs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {name: flatten_part(part, obs[name]) for name, part in self.parts.items()}

    def _by_part(self, standardized: Tensor) -> dict[str, Tensor]:
        return {name: standardized[..., place] for name, place in self._places.items()}

    def _standardize(self, pieces: Mapping[str, Tensor], update: bool) -> Tensor:
        if self.wide.any():
            first = update and self.awaits_observations
            x = _join([self._from_origin(name, pieces[name], first) for name in self._places])
        else:
            x = _join([pieces[name].float() for name in self._places])
        if update:
            self._update(x.reshape(-1, x.shape[-1]))
        mean = self.mean.where(self.wide, self.mean.float()).to(x.dtype)
        return ((x - mean).float() * self._scale()).clamp_(-OBSERVATION_CLIP, OBSERVATION_CLIP)

    def _from_origin(self, name: str, values: Tensor, first_batch: bool) -> Tensor:
        """As float64."""
        origin = self.origin[self._places[name]]
        if values.is_floating_point() or not _is_64_bit_integer(self.parts[name]):
            return values.double() - origin
        values = values.view(torch.int64)  # Differences of uint64 come out right as well.
        if first_batch:
            origin.copy_(values.reshape(-1, len(origin)).median(dim=0).values)
        return (values - origin).double()

    def _scale(self) -> Tensor:
        """One over the deviation, which has a floor so that rounding noise is not magnified."""
        share_of_mean = self.variance.sqrt() / self.mean.abs()
        fine = self.wide & (share_of_mean > _FINE_SIGNAL[0]) & (share_of_mean < _FINE_SIGNAL[1])
        floored = self.variance + _LEAST_VARIANCE
        return self.variance.clamp(min=1e-60).where(fine, floored).rsqrt().float()

    def _update(self, rows: Tensor) -> None:
        if self.count == 0:
            # Robust first guesses, so that an outlier in the very first batch is seen as one.
            self.mean.copy_(rows.median(dim=0).values)
            self.variance.copy_((rows - self.mean).square().median(dim=0).values)
        shift, variance = self._moments(rows)
        self.count += len(rows)
        share = len(rows) / self.count
        self.variance += share * (variance - self.variance + (1 - share) * shift**2)
        self.mean += share * shift
        if self.mirror:
            sources, signs = self.mirror
            half_gap = (self.mean[sources] * signs - self.mean) / 2
            self.variance.copy_((self.variance + self.variance[sources]) / 2 + half_gap**2)
            self.mean += half_gap

    def _moments(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The batch's mean, less the running one, and its variance, with outliers drawn in.

        One wild reading would otherwise flatten its feature for the rest of the run.
        """
        offsets = (rows - self.mean.to(rows.dtype)).float()
        unit = self.variance.sqrt().clamp(min=1).float()
        shift, variance = _clamped_moments(offsets, unit)
        common = max(_COMMON_ROWS, math.ceil(_COMMON_SHARE * len(rows)))
        far = variance + shift**2 >= 0.5 * common / len(rows) * _OUTLIER_DEVIATIONS**2
        if common <= len(rows) and far.any():
            unit = unit.maximum(offsets.abs().topk(common, dim=0).values[-1] * far)
            shift, variance = _clamped_moments(offsets, unit)
        return shift.double() * unit, variance * unit.double() ** 2


def flatten_part(part: Space, values: Tensor) -> Tensor:
    """[..., *shape] to [..., size]. A Discrete part becomes one-hot."""
    values = values.reshape(*values.shape[: values.ndim - len(part.shape)], part.elements)
    if part.kind != "discrete":
        return values
    element, value = (torch.as_tensor(array, device=values.device) for array in one_hot_table(part))
    return values.long()[..., element] == value


def _join(pieces: list[Tensor]) -> Tensor:
    return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim=-1)


def _is_64_bit_integer(part: Space) -> bool:
    return part.kind == "box" and part.dtype in ("int64", "uint64")


def _clamped_moments(offsets: Tensor, unit: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and variance of each column, in `unit`s, in which no square overflows."""
    scaled = (offsets / unit).clamp_(-_OUTLIER_DEVIATIONS, _OUTLIER_DEVIATIONS)
    mean = scaled.mean(dim=0)
    return mean, scaled.sub_(mean).square_().mean(dim=0)


def _upgrade_format_1(own: Normalizer, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
    """A run of that format narrowed every number first, and goes on doing so."""
    state.setdefault(f"{prefix}wide", torch.zeros_like(own.wide))
    state.setdefault(f"{prefix}origin", torch.zeros_like(own.origin))
