"""The algorithm contract."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.feed import Feed
from onstage_learner.models.normalizer import flatten_part
from onstage_learner.models.ranks import ALONE, Ranks
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Guidance


class Exportable(Protocol):
    spec: EnvSpec

    def export(self) -> PolicyData: ...


class Algorithm(nn.Module, ABC):
    """All that must survive a restart is in `state_dict`: weights, normalizers and optimizers.

    The learner does the rest. It publishes `policy` after each update, undoes an update that
    blows up, and saves checkpoints.
    """

    policy: Exportable
    POLICY_STATE: ClassVar[tuple[str, ...]] = ("policy.",)
    """Prefixes of the `state_dict` keys to keep when the critic has to start afresh."""
    ranks: Ranks = ALONE

    def __init__(self, generator: torch.Generator, device: torch.device) -> None:
        super().__init__()
        self.generator = generator
        self.device = device

    @abstractmethod
    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        """Samples from `feed` and learns. Returns the update's metrics."""

    def result(self) -> Exportable:
        """The policy to save in the run folder. By default it is the one that actors play."""
        return self.policy

    def guidance(self, feed: Feed) -> Guidance:
        """What actors are told along with `policy`."""
        return Guidance()

    def task_state(self) -> dict[str, Any]:
        """A JSON copy of what holds only for this env. A resume in another env drops it."""
        return {}

    def restore_task_state(self, state: dict[str, Any]) -> None:
        """Restores what `task_state` returned."""

    def tensor(self, array: Array) -> Tensor:
        """On the device. It shares the array's memory where it can."""
        # NumPy takes any single row for contiguous, whatever its stride, and torch does not.
        whole = array.flags.c_contiguous and array.flags.writeable and len(array) > 1
        return torch.from_numpy(array if whole else array.copy()).to(self.device)

    def observations(self, snippets: Snippets, where: Any = ...) -> dict[str, Tensor]:
        """Their parts, in the env's own dtypes, each [B, T + 1, *shape] or indexed by `where`."""
        names = [name for name in snippets.dtype.names or () if name.startswith("obs.")]
        if self.device.type == "cuda" and where is ... and snippets.flags.c_contiguous:
            # A column is strided, so sending it alone would first copy it out of pinned memory.
            rows = self.tensor(snippets.view(np.uint8).reshape(len(snippets), snippets.itemsize))
            return {name.removeprefix("obs."): _column(rows, snippets, name) for name in names}
        return {name.removeprefix("obs."): self.tensor(snippets[name][where]) for name in names}

    def step_columns(self, snippets: Snippets) -> dict[str, Tensor]:
        """The other columns that have a time axis, each [B, time, ...]."""
        names = [name for name in snippets.dtype.names or () if not name.startswith("obs.")]
        return {name: self.tensor(snippets[name]) for name in names if snippets[name].ndim > 1}

    def columns(self, snippets: Snippets) -> dict[str, Tensor]:
        """As `step_columns`, with each observation group as flat float32: `obs.policy`."""
        columns, obs = self.step_columns(snippets), self.observations(snippets)
        spec = self.policy.spec
        for group in spec.observations:
            parts = [flatten_part(part, obs[name]) for name, part in spec.parts(group).items()]
            columns[f"obs.{group}"] = torch.cat([part.float() for part in parts], dim=-1)
        return columns

    def minibatches(self, columns: Sequence[Tensor], size: int) -> Iterator[tuple[Tensor, ...]]:
        """One shuffled pass over the rows of `columns`, in even parts of about `size`."""
        rows = len(columns[0])
        order = torch.randperm(rows, generator=self.generator).to(self.device)
        parts = max(1, round(rows / size))
        shuffled = {c: c.index_select(0, order).tensor_split(parts) for c in set(columns)}
        minibatches = zip(*(shuffled[c] for c in columns), strict=True)
        return (tuple(map(self.ranks.share, minibatch)) for minibatch in minibatches)

    def snapshot(self) -> Tensors:
        snapshot = {}
        for name, value in self.state_dict().items():
            held = value.float() if value.dtype == torch.bfloat16 else value  # NumPy has no such.
            snapshot[name] = held.cpu().numpy().copy()
        return snapshot

    def restore(self, snapshot: Tensors) -> None:
        state = {name: torch.tensor(value) for name, value in snapshot.items()}
        with torch.inference_mode():  # Only there can a buffer that was made there be written to.
            try:
                self.load_state_dict(state)
            except RuntimeError as error:
                differences = " ".join(str(error).split("\n\t")[1:])
                raise InputError(
                    "the saved weights are not of the model that is being built. Go back to the "
                    "code and the algo.model_kwargs and algo.normalize_observations that made "
                    f"them. {differences:.600}"
                ) from None


def _column(rows: Tensor, snippets: Snippets, name: str) -> Tensor:
    """One column, from the [B, itemsize] bytes of the snippets."""
    assert snippets.dtype.fields is not None
    field, offset, *_ = snippets.dtype.fields[name]
    content = rows[:, offset : offset + field.itemsize].clone(memory_format=torch.contiguous_format)
    return content.view(getattr(torch, field.base.name)).view(len(rows), *field.shape)
