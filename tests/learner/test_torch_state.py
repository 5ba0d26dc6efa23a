"""Training leaves torch as its caller had it."""

import numpy as np
import pytest
import torch

import onstage


@pytest.mark.parametrize("population", [None, 2])
def test_threads_and_denormals_are_as_they_were(population):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        wide = {"hidden": [256], "epochs": 1}
        settings = {"run": {"threads": 2}, "algo": wide, "population": population}
        onstage.train("cartpole", steps=1, actors=1, quiet=True, **settings)
        assert torch.get_num_threads() == 3
        # Large enough to be shared among the threads, each of which has a mode of its own.
        denormals = torch.from_numpy(np.ones(1 << 20, np.uint32).view(np.float32))
        assert (denormals * 1.0).numpy().view(np.uint32).all()
    finally:
        torch.set_num_threads(before)
