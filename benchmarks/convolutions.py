"""Microseconds of one thread's CPU time for each frame, in the built-in encoder for images.

In the learner, it is the forward and the backward pass, beside the same layers as a plain
`nn.Sequential`. In an actor, it is ONNX Runtime, with the kernels as inputs and as constants.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from gymnasium import spaces
from torch import nn

from machine import describe
from onstage_actors.policy.inference import Network
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_learner.models.networks import PolicyNetwork
from onstage_learner.models.settings import ModelSettings
from onstage_protos.runtime.processes import reuse_freed_memory

SPACES = {
    "84 x 84": spaces.Box(0, 255, (4, 84, 84), np.uint8),
    "42 x 42": spaces.Box(0, 255, (4, 42, 42), np.uint8),
    "MinAtar": spaces.Box(0, 1, (10, 10, 4), bool),
}
ROUNDS = 9

Ways = dict[str, Callable[[], object]]


def median_times(ways: Ways, frames: int) -> str:
    """They take turns, so that they share any drift in the machine's speed."""
    times: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(1 + ROUNDS):
        for name, way in ways.items():
            start = time.thread_time()
            way()
            times[name].append(1e6 * (time.thread_time() - start) / frames)
    return ", ".join(f"{name} {statistics.median(own[1:]):.1f}" for name, own in times.items())


def in_the_learner(policy: PolicyNetwork, frames: np.ndarray) -> Ways:
    encoder, batch = policy.encoder, torch.from_numpy(frames)
    (image,) = encoder.module.parts
    layers = [layer for convolution in image.convolutions for layer in (convolution, nn.ReLU())]
    sequential = nn.Sequential(*layers, nn.Flatten(), image.linear, nn.ReLU())
    parameters = list(encoder.parameters())

    def plain() -> None:
        is_grid = batch.dtype == torch.bool
        floats = batch.permute(0, 3, 1, 2).contiguous().float() if is_grid else batch / 255
        torch.autograd.grad(sequential(floats).sum(), parameters)

    def built_in(precision: torch.dtype) -> None:
        encoder.precision = precision
        torch.autograd.grad(encoder(policy.normalizer.pack({"policy": batch})).sum(), parameters)

    return {
        "plain": plain,
        "float32": lambda: built_in(torch.float32),
        "bfloat16": lambda: built_in(torch.bfloat16),
    }


def in_an_actor(policy: PolicyNetwork, frames: np.ndarray) -> Ways:
    data = policy.export()
    general, reloaded = Network(data), Network(data)
    general.forward(data.weights, {"policy": frames[:1]})  # Begun on one row, it does not reload.
    return {
        "inputs": lambda: general.forward(data.weights, {"policy": frames}),
        "constants": lambda: reloaded.forward(data.weights, {"policy": frames}),
    }


def main() -> None:
    reuse_freed_memory()
    torch.set_num_threads(1)
    print(describe())
    settings, random = ModelSettings.parse("algo", {"hidden": []}), np.random.default_rng(0)
    for name, space in SPACES.items():
        spec = to_spec(space, spaces.Discrete(6))
        policy = PolicyNetwork.from_settings(settings, spec, torch.Generator().manual_seed(0))
        frames = random.integers(256, size=(256, *space.shape), dtype=np.uint8).astype(space.dtype)
        for where, sizes in ((in_the_learner, (32, 256)), (in_an_actor, (8, 64))):
            for size in sizes:
                times = median_times(where(policy, frames[:size]), size)
                print(f"{name}, {where.__name__.replace('_', ' ')}, batch of {size}: {times}")


if __name__ == "__main__":
    main()
