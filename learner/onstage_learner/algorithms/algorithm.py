"""The algorithm contract."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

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
    """Base class for an algorithm of your own.

    Subclass it, set `self.policy` in `__init__`, and define `update`. The learner does the rest. It
    sends `policy` to the actors after each update, undoes an update that leaves NaN or infinity,
    and saves checkpoints.

    An algorithm is a torch module, and checkpoints keep its `state_dict`. So everything that must
    survive a resume belongs there: weights, normalizers and optimizers.

    The public interface is `policy`, `update`, `columns`, `observations` and `minibatches`. The
    other members are internal, and may change.

    Args:
        generator: The seeded random generator that `AlgorithmSettings.build` receives.
        device: The torch device to train on.

    Attributes:
        policy: The `PolicyNetwork` that actors run.
        generator: The random generator for initial weights and shuffling.
        device: The torch device to train on.
    """

    policy: Exportable
    POLICY_STATE: tuple[str, ...] = ("policy.",)
    """Prefixes of the `state_dict` keys to keep when the critic has to start afresh."""
    ranks: Ranks = ALONE

    def __init__(self, generator: torch.Generator, device: torch.device) -> None:
        super().__init__()
        self.generator = generator
        self.device = device

    @abstractmethod
    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        """Takes a batch of snippets from replay, and trains on it.

        Args:
            feed: The source of snippets. For a queue, `feed.sample(table, count, max_lag)` waits
                for `count` snippets, and `feed.batch_size(least, max_lag)` gives the `count` to
                ask for. For a replay buffer, `feed.await_new(count)` waits for new snippets, and
                `feed.draw(table, count)` samples without waiting. Call `feed.attend()` often in a
                long update, so that Ctrl-C can stop it.
            env_steps: The number of env steps in the run so far.

        Returns:
            The update's metrics by name. Each is a Python number, a NumPy number or a tensor of
            one element. NaN and infinity are reported as null.
        """

    def result(self) -> Exportable:
        """The policy to save in the run folder. By default it is the one that actors play."""
        return self.policy

    def guidance(self, feed: Feed) -> Guidance:
        """Returns the instructions that actors get with `policy`, such as an exploration rate."""
        return Guidance()

    def task_state(self) -> dict[str, Any]:
        """Returns the JSON state that applies only to this env. A resume in another drops it."""
        return {}

    def restore_task_state(self, state: dict[str, Any]) -> None:
        """Restores what `task_state` returned."""

    def tensor(self, array: Array) -> Tensor:
        """Returns an array as a tensor on `device`, sharing its memory where possible."""
        # NumPy takes any single row for contiguous, whatever its stride, and torch does not.
        whole = array.flags.c_contiguous and array.flags.writeable and len(array) > 1
        return torch.from_numpy(array if whole else array.copy()).to(self.device)

    def observations(self, snippets: Snippets, where: Any = ...) -> dict[str, Tensor]:
        """Returns the snippets' observations as tensors, in the env's own dtypes.

        Args:
            snippets: B snippets of T steps, from the feed.
            where: A NumPy index to apply to each array. The default selects everything.

        Returns:
            A `[B, T + 1, *shape]` tensor for each part of the observation, by the name of its
            column without the prefix `obs.`. `PolicyNetwork.observe` accepts the whole dict.
        """
        names = [name for name in snippets.dtype.names or () if name.startswith("obs.")]
        if self.device.type == "cuda" and where is ... and snippets.flags.c_contiguous:
            # A column is strided, so sending it alone would first copy it out of pinned memory.
            rows = self.tensor(snippets.view(np.uint8).reshape(len(snippets), snippets.itemsize))
            return {name.removeprefix("obs."): _column(rows, snippets, name) for name in names}
        return {name.removeprefix("obs."): self.tensor(snippets[name][where]) for name in names}

    def step_columns(self, snippets: Snippets) -> dict[str, Tensor]:
        """Returns the columns that have a time axis, except the observations, as tensors."""
        names = [name for name in snippets.dtype.names or () if not name.startswith("obs.")]
        return {name: self.tensor(snippets[name]) for name in names if snippets[name].ndim > 1}

    def columns(self, snippets: Snippets) -> dict[str, Tensor]:
        """Returns the snippets' columns as tensors, with the observations flattened.

        Args:
            snippets: B snippets of T steps, from the feed.

        Returns:
            A tensor for each column that has a time axis. `action` is `[B, T, elements]`.
            `reward`, `log_prob`, `terminated`, `truncated` and `valid` are `[B, T]`. `obs.policy`
            is float32 `[B, T + 1, size]`, and so is `obs.critic` if the env has that group.
        """
        columns, obs = self.step_columns(snippets), self.observations(snippets)
        spec = self.policy.spec
        for group in spec.observations:
            parts = [flatten_part(part, obs[name]) for name, part in spec.parts(group).items()]
            columns[f"obs.{group}"] = torch.cat([part.float() for part in parts], dim=-1)
        return columns

    def minibatches(self, columns: Sequence[Tensor], size: int) -> Iterator[tuple[Tensor, ...]]:
        """Makes one shuffled pass over the rows of several tensors.

        Args:
            columns: Tensors with the same number of rows. All are shuffled in the same order.
            size: The approximate number of rows in a minibatch. The rows are split evenly.

        Returns:
            An iterator of minibatches. Each is a tuple with one tensor for each of `columns`.
        """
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
                    "the saved weights do not fit the model that is being built. Use the same "
                    "code, algo.model_kwargs and algo.normalize_observations as when they were "
                    f"saved. {differences:.600}"
                ) from None


def _column(rows: Tensor, snippets: Snippets, name: str) -> Tensor:
    """One column, from the [B, itemsize] bytes of the snippets."""
    assert snippets.dtype.fields is not None
    field, offset, *_ = snippets.dtype.fields[name]
    content = rows[:, offset : offset + field.itemsize].clone(memory_format=torch.contiguous_format)
    return content.view(getattr(torch, field.base.name)).view(len(rows), *field.shape)
