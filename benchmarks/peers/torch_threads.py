"""Shares the cores between torch and an env pool."""

from collections.abc import Callable

import torch


def widen_for(update: Callable, threads: int) -> Callable:
    """Gives torch `threads` during `update`, and otherwise one.

    Torch's idle threads spin, and would take a core from the pool's threads during a rollout.
    """

    def wide_update(*arguments, **options):
        torch.set_num_threads(threads)
        result = update(*arguments, **options)
        torch.set_num_threads(1)
        return result

    torch.set_num_threads(1)
    return wide_update
