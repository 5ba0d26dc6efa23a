"""Stacked frames, from a real actor's env to the run's saved replay."""

from pathlib import Path

import numpy as np
import pytest

from frame_parts import DEPTH, film_frame
from harness import train_in_a_process
from onstage_protos.data import tensor_file
from onstage_protos.data.frames import unpack_column
from onstage_protos.data.snippets import from_tensors


@pytest.mark.long
def test_rollouts_too_large_for_one_request_are_saved_exactly_with_each_frame_once():
    sizes = ("actor.envs=8", "algo.new_steps=64", "algo.capacity=5000", "algo.batch_size=8")
    run = ("--actors", 1, "--steps", 512, "--run-dir", "run")
    train_in_a_process("frame_parts:stacked_film", "algo.name=sac", *sizes, *run)

    film, snippets = np.array([film_frame(number) for number in range(50)]), 0
    files = list(Path("run/replay").glob("*.safetensors"))
    for file in files:
        columns = from_tensors(tensor_file.read(file, {"replay": 2})[1])
        for packed, sequence in zip(columns["obs.policy"], columns["sequence"], strict=True):
            # An episode has 49 steps and a reset, and each rollout has a snippet of each env.
            newest = (int(sequence) // 8 * 32 + np.arange(33)) % 50
            numbers = (newest[:, None] + np.arange(1 - DEPTH, 1)).clip(min=0)
            assert np.array_equal(unpack_column([packed])[0], film[numbers])
            snippets += 1
    assert snippets >= 16
    assert sum(file.stat().st_size for file in files) < 1.01 * snippets * 36 * film[0].nbytes
