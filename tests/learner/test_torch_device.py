"""Choosing among GPUs. The cards are pretended, so that this runs on any machine."""

import pytest
import torch

from onstage_learner.training.torch_device import choose_device
from onstage_protos.runtime.errors import InputError

NO_KERNELS = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def cards(monkeypatch):
    """Whether torch has kernels for each."""
    working, ones = [], torch.ones

    def ones_on_a_card(*shape, device):
        if not working[device.index]:
            raise RuntimeError(f"{NO_KERNELS}\nCompile with `TORCH_USE_CUDA_DSA`")
        return ones(*shape)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(working))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(working))
    monkeypatch.setattr(torch, "ones", ones_on_a_card)
    return working


@pytest.mark.parametrize(
    ("working", "chosen"),
    [([], "cpu"), ([True], "cuda:0"), ([False], "cpu"), ([False, True], "cuda:1")],
)
def test_auto_takes_the_first_card_that_torch_can_run_on(working, chosen, cards, caplog):
    cards += working
    assert str(choose_device("auto")) == chosen
    assert (NO_KERNELS in caplog.text) == (working == [False])


@pytest.mark.parametrize(
    ("name", "working", "cause"),
    [
        ("cuda", [], "sees 0 GPUs"),
        ("cuda:1", [True], "sees 1 GPUs"),
        ("cuda", [False], f"cuda:0 fails with '{NO_KERNELS}'. This torch"),
        ("cuda:1", [True, False], "cuda:1 fails"),
    ],
)
def test_a_card_that_is_asked_for_and_can_not_be_used_is_refused(name, working, cause, cards):
    cards += working
    with pytest.raises(InputError, match=cause):
        choose_device(name)
