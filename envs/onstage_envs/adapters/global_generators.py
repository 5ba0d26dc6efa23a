"""Seeds the global random generators of Python, NumPy and torch, which users' envs draw from."""

import random
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

_lock = threading.RLock()


def _torch_generator() -> Any:
    """None unless something else has imported torch."""
    torch = sys.modules.get("torch")
    # The learner's thread may be half way through that import, when a call would crash.
    if torch is None or getattr(torch.__spec__, "_initializing", False):
        return None
    return torch.default_generator


class GlobalGenerators:
    """A private copy of the state of the global generators.

    Several envs, and the program that called Onstage, may share a process. Each has its own copy.
    The state is swapped only when the owner changes, so a single env in a process pays nothing.
    """

    def __init__(self) -> None:
        self._states: dict[str, Any] = {}
        self._torch_seed: int | None = None

    def seed(self, seed: int | Sequence[int]) -> None:
        """Becomes the owner, and seeds each generator with its own stream."""
        # A spawn key keeps these streams apart from those of envs with the same seed.
        seeds = np.random.SeedSequence(seed, spawn_key=[1]).generate_state(3).tolist()
        with _lock:
            self.take()
            random.seed(seeds[0])
            np.random.seed(seeds[1])
            self._torch_seed = seeds[2]
            if generator := _torch_generator():
                generator.manual_seed(seeds[2])

    def take(self) -> None:
        """Becomes the owner, and restores the generators to where this copy left them."""
        global _owner
        if _owner is not self:
            with _lock:
                _owner._save()
                self._restore()
                _owner = self

    def give_back(self) -> None:
        with _lock:
            if _owner is self:
                _CALLER.take()

    def _save(self) -> None:
        self._states = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
        if generator := _torch_generator():
            self._states["torch"] = generator.get_state()

    def _restore(self) -> None:
        if self._states:
            random.setstate(self._states["python"])
            np.random.set_state(self._states["numpy"])
        if "torch" in self._states:
            _torch_generator().set_state(self._states["torch"])


_CALLER = GlobalGenerators()
_owner = _CALLER


def give_back_to_caller() -> None:
    """For an env that the user's program steps itself, between draws of its own."""
    _CALLER.take()


@contextmanager
def seeded_globals(seed: int | Sequence[int]) -> Iterator[None]:
    """Seeds the generators for importing and building envs, which may draw before any reset."""
    generators = GlobalGenerators()
    generators.seed(seed)
    try:
        yield
    finally:
        generators.give_back()


def seed_late_torch() -> None:
    """Inside `seeded_globals`, seeds torch if an env's module has imported it without a seed."""
    generator = _torch_generator()
    if not generator or _owner._torch_seed is None:
        return
    # By default torch seeds itself with 64 random bits. People choose smaller seeds.
    is_unseeded = generator.initial_seed() >= 2**32
    if is_unseeded:
        _CALLER._states.setdefault("torch", generator.get_state())
        generator.manual_seed(_owner._torch_seed)
