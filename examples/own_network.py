"""A network of one's own: a residual encoder with LayerNorm.

    onstage train Pendulum-v1 algo.model=examples/own_network.py:Residual --seconds 30

Only the learner needs this file and torch. Actors get the network as an ONNX graph.
"""

import gymnasium
from torch import nn


class Residual(nn.Module):
    def __init__(self, observation_space, width=64):
        super().__init__()
        self.embed = nn.Sequential(
            nn.Flatten(), nn.Linear(gymnasium.spaces.flatdim(observation_space), width)
        )
        self.block = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, obs):
        """[batch, *shape] observations to [batch, width] features."""
        x = self.embed(obs)
        return self.norm(x + self.block(x))
