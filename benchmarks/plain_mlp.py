"""The built-in MLP's hidden layers, with their initialization, as a user would write them."""

import math
from itertools import pairwise

from torch import nn

ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU, "elu": nn.ELU}


class PlainMLP(nn.Sequential):
    def __init__(self, observation_space, widths, activation):
        super().__init__()
        for inputs, outputs in pairwise([observation_space.shape[0], *widths]):
            layer = nn.Linear(inputs, outputs)
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)
            self.extend([layer, ACTIVATIONS[activation]()])
