"""Random observations of a space, in the parts that a policy takes."""

import torch

from onstage_envs.adapters.observation_buffers import ObservationBuffers


def some_observations(policy, space, count=32):
    buffers = ObservationBuffers(policy.spec, False, count)
    space.seed(0)
    for index in range(count):
        buffers.receive(index, space.sample())
    return buffers.take()[0]


def tensors(obs):
    return {name: torch.tensor(values) for name, values in obs.items()}
