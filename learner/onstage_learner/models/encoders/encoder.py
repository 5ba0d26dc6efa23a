"""The first part of a model: a user's own network, or the built-in one for images."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch import Tensor, nn

from onstage_learner.models.encoders import inputs
from onstage_learner.models.encoders.cnn import CNN
from onstage_learner.models.normalizer import Normalizer
from onstage_learner.models.packed_rows import is_frame, is_packed, packed_size
from onstage_learner.models.settings import CLASSES_GIVEN, ModelSettings
from onstage_learner.models.torch_state import plain_attention, quickest_type
from onstage_protos.data.observations import Parts
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.user_code import find_code, find_module, in_one_line

GLOBAL_TORCH_STATE = threading.RLock()
"""Held while torch's global generator or its exporter is in use: a population has many learners."""

_MOST_ROWS_FOR_STATISTICS = 1024
_BYTES_AT_ONCE = 2 << 20
"""Of packed rows, with autograd off. As floats and feature maps, they then stay in the cache."""


class Encoder(nn.Module):
    """From a normalizer's rows, as floats or packed, to [..., size] features.

    The module stays in eval mode, as actors run it, except within `training_mode`.

    Attributes:
        module: an instance of the user's class, or a `CNN`.
        packed_size: the bytes in one of its packed rows.
        precision: the type in which the module multiplies. Its weights and features stay float32.
    """

    def __init__(self, settings: ModelSettings, space: Space, generator: torch.Generator) -> None:
        super().__init__()
        self.name, self.space = settings.model, space
        self._training_mode = False
        self.packed_size = sum(packed_size(leaf) for _, leaf in space.leaves())
        self.precision = torch.float32
        kind = _find_class(settings.model) if settings.has_own_encoder else CNN
        self._channels_last = getattr(kind, "channels_last", False) is True
        seen = inputs.gymnasium_space(space, settings.normalize_observations)
        call = f"{kind.__name__}(observation_space, **model_kwargs)"
        with _seeded_from(generator), plain_attention():
            with self.blamed_for(f"can't be built as {call}, for the space {seen!s:.500}"):
                self.module: nn.Module = kind(seen, **settings.model_dump()["model_kwargs"])
            self._kept_in_eval = [part for part in self.module.modules() if not part.training]
            self._refuse_loose_layers()
            _register_loose_tensors(self.module)
            self.eval()
            self.size = self._find_size()  # Lazy modules draw their weights here.

    def _refuse_loose_layers(self) -> None:
        known = set(self.module.parameters())
        for part in self.module.modules():
            for name, value in vars(part).items():
                items = value.values() if isinstance(value, dict) else value
                if isinstance(value, list | tuple | dict) and any(
                    isinstance(item, nn.Module) and set(item.parameters()) - known for item in items
                ):
                    raise self.refusal(
                        f"keeps layers in `{name}`, a plain {type(value).__name__}, where torch "
                        "neither trains nor saves them. Use nn.ModuleList or nn.ModuleDict"
                    )

    def _find_size(self) -> int:
        rows = 3
        with self.blamed_for("fails on a batch of observations"), torch.no_grad():
            out = self._run(torch.zeros(rows, self.space.size))
        is_tensor = isinstance(out, Tensor)
        if not (is_tensor and out.ndim == 2 and len(out) == rows and out.dtype == torch.float32):
            given = f"{out.dtype} {list(out.shape)}" if is_tensor else f"a {type(out).__name__}"
            raise self.refusal(
                f"must return float32 features, [batch, features], and for a batch of {rows} it "
                f"returned {given}"
            )
        return out.shape[1]

    def forward(self, normalized: Tensor) -> Tensor:
        if normalized.ndim != 2:
            features = self(normalized.reshape(-1, normalized.shape[-1]))
            return features.reshape(*normalized.shape[:-1], self.size)
        if not self._training_mode or len(normalized) < 2:  # BatchNorm can't train on one row.
            if is_packed(normalized) and not torch.is_grad_enabled():
                chunks = normalized.split(max(1, _BYTES_AT_ONCE // self.packed_size))
                return torch.cat([self._run(chunk) for chunk in chunks])
            return self._run(normalized)
        self.train()
        try:
            features = self._run(normalized)
        finally:
            self.eval()
        if not isinstance(features, Tensor):
            kind = type(features).__name__
            raise self.refusal(f"must return only features, and in training mode returned a {kind}")
        return features

    def _run(self, rows: Tensor) -> Any:
        obs = inputs.unflatten(self.space, rows, self._channels_last, self.precision)
        if self.precision == torch.float32:
            return self.module(obs)
        with torch.autocast(rows.device.type, self.precision):
            return self.module(obs).float()

    @contextlib.contextmanager
    def in_float32(self) -> Iterator[None]:
        """As actors compute it."""
        usual, self.precision = self.precision, torch.float32
        try:
            yield
        finally:
            self.precision = usual

    def train(self, mode: bool = True) -> Self:
        """The parts that were built in eval mode stay in it."""
        super().train(mode)
        for part in self._kept_in_eval:
            part.training = False
        return self

    @contextlib.contextmanager
    def training_mode(self) -> Iterator[None]:
        """Turns dropout and batch statistics on, but for the parts that were built in eval mode."""
        self._training_mode = True
        try:
            yield
        finally:
            self._training_mode = False

    @torch.no_grad()
    def update_statistics(self, normalized: Tensor) -> None:
        """Shows a batch to the layers that keep running statistics, as BatchNorm does."""
        if next(self.module.buffers(), None) is not None:
            rows = normalized.reshape(-1, normalized.shape[-1])
            with self.training_mode():
                self(rows[:: 1 + len(rows) // _MOST_ROWS_FOR_STATISTICS])

    def refusal(self, cause: str) -> InputError:
        return InputError(f"the encoder algo.model={self.name} {cause}")

    @contextlib.contextmanager
    def blamed_for(self, failure: str) -> Iterator[None]:
        """Reports whatever the user's code raises as bad input."""
        try:
            yield
        except InputError as error:
            raise self.refusal(f"{failure}: {error}") from None
        except Exception as error:
            raise self.refusal(f"{failure}: {in_one_line(error):.1000}") from error


def make_encoder(
    settings: ModelSettings, space: Space, generator: torch.Generator
) -> Encoder | None:
    return Encoder(settings, space, generator) if settings.encodes(space) else None


def make_normalizer(
    settings: ModelSettings, encoded: Parts, extra: Parts | None = None
) -> Normalizer:
    """For a network that takes `extra` as they are, and then `encoded` through any encoder."""
    parts = {**(extra or {}), **encoded}
    standardized, images, frames = set(parts), set(), set()
    if encoded and settings.encodes(_as_one_space(encoded)):
        standardized -= {n for n, p in encoded.items() if not inputs.needs_standardizing(p)}
        images = {name for name, part in encoded.items() if part.is_image}
        frames = {name for name, part in encoded.items() if is_frame(part)}
    if not settings.normalize_observations:
        standardized = set()
    return Normalizer(parts, standardized, images, frames)


def _as_one_space(parts: Parts) -> Space:
    if len(parts) == 1:
        return next(iter(parts.values()))
    return Space(kind="dict", keys=tuple(parts), parts=tuple(parts.values()))


def lower_precision(algorithm: nn.Module, precision: str, device: torch.device) -> None:
    """Has the built-in encoders multiply in bfloat16, if `algo.precision` comes to that."""
    for encoder in algorithm.modules():
        if isinstance(encoder, Encoder) and type(encoder.module) is CNN:
            encoder.precision = quickest_type(precision, device)


def _find_class(name: str) -> Any:
    found = CLASSES_GIVEN.get(name) or find_code(name)
    if found is None and name.startswith("__main__:"):
        raise InputError(
            f"algo.model={name} was defined in a notebook or a script. Give the class again, or "
            "put it in a file and give algo.model=file.py:Class"
        )
    if found is None:
        wanted = name.rpartition(":")[2]
        advice = suggestion(wanted, dir(find_module(name)))
        raise InputError(f"algo.model={name}: there is no class '{wanted}' in it.{advice}")
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(
            f"algo.model={name} must name a subclass of torch.nn.Module, not {found!r:.100}"
        )
    return found


@contextlib.contextmanager
def _seeded_from(generator: torch.Generator) -> Iterator[None]:
    """torch's layers draw their first weights from its global generator."""
    seed = int(torch.randint(1 << 62, (), generator=generator))
    with GLOBAL_TORCH_STATE, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def _register_loose_tensors(module: nn.Module) -> None:
    """Makes buffers of plain tensors, such as a random projection, so that they are saved."""
    for part in module.modules():
        loose = dict(part.named_buffers(recurse=False))
        for name, value in list(vars(part).items()):
            if isinstance(value, Tensor) and value.grad_fn is None:
                loose[name] = value
                delattr(part, name)
        for name, value in loose.items():
            part.register_buffer(name, value, persistent=True)
