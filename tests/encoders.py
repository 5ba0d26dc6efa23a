"""Encoders as users write them: some that must work, and some that must be refused."""

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Small(nn.Module):
    """For any space."""

    def __init__(self, observation_space, width=16):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(spaces.flatdim(observation_space), width), nn.LayerNorm(width), nn.Tanh()
        )

    def forward(self, obs):
        return self.layers(joined(obs))


def joined(obs):
    if isinstance(obs, torch.Tensor):
        return obs.reshape(obs.shape[0], -1)
    return torch.cat([joined(part) for part in (obs.values() if isinstance(obs, dict) else obs)], 1)


class Regularized(Small):
    """BatchNorm, dropout, a frozen part in eval mode, and a random projection in no state_dict."""

    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.frozen = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16))
        self.frozen.requires_grad_(False).eval()
        self.projection = torch.randn(16, 16) / 4
        self.norm, self.dropout = nn.BatchNorm1d(16), nn.Dropout(0.1)
        self.unused = nn.Linear(1, 1)

    def forward(self, obs):
        x = self.frozen(super().forward(obs)) @ self.projection
        return self.dropout(self.norm(x).relu())


class Convolutional(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.convolution = nn.Sequential(
            nn.Conv2d(observation_space.shape[0], 4, 3),
            nn.BatchNorm2d(4),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        self.linear = nn.LazyLinear(16)

    def forward(self, obs):
        x = self.convolution(obs)
        return self.linear(x.view(x.size(0), -1)).relu()


class Attention(nn.Module):
    def __init__(self, observation_space, frozen=False):
        super().__init__()
        self.embed = nn.Linear(observation_space.shape[-1], 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.layer.requires_grad_(not frozen)
        tokens = observation_space.shape[0]
        self.register_buffer("mask", torch.full((tokens, tokens), -torch.inf).triu(1))

    def forward(self, obs):
        return self.layer(self.embed(obs), self.mask).mean(dim=1)


class Embedding(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.table = nn.Embedding(int(observation_space.high.max()) + 1, 4)
        self.gru = nn.GRU(4, 8, batch_first=True)

    def forward(self, obs):
        return self.gru(self.table(obs.long()))[1][0]


class Tied(Small):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.second.weight = self.first.weight

    def forward(self, obs):
        return self.second(self.first(super().forward(obs)).tanh()).unsqueeze(-1).squeeze(-1)


class Spectral(Small):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        nn.utils.parametrizations.spectral_norm(self.layers[0])


class Padded(nn.Module):
    """Torch's fused attention would give zeros for the padded tokens."""

    activation = nn.ReLU

    def __init__(self, observation_space):
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(1, 8), self.activation())
        self.layers = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1
        )

    def forward(self, obs):
        padding = torch.cat([torch.zeros_like(obs[:, :-1]), obs[:, -1:]], dim=1) > 0
        return self.layers(self.embed(obs[..., None]), src_key_padding_mask=padding).mean(dim=1)


class InAList(Small):
    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.more = [nn.Linear(16, 16)]


class WithAuxiliary(Small):
    def forward(self, obs):
        features = super().forward(obs)
        return (features, obs) if self.training else features


class Branching(Small):
    def forward(self, obs):
        x = super().forward(obs)
        return x if obs.mean() > 0 else -x


class Noisy(Small):
    def forward(self, obs):
        return nn.functional.dropout(super().forward(obs), 0.5)


class ThroughNumPy(Small):
    def forward(self, obs):
        return super().forward(torch.from_numpy(np.sin(obs.numpy())))


class BakedIn(Small):
    """It begins as `Small`, and the exporter would keep it so for ever."""

    def __init__(self, observation_space):
        super().__init__(observation_space)
        self.gain = nn.Parameter(torch.ones(()))

    def forward(self, obs):
        return super().forward(obs) * self.gain.item()


class AcrossTheBatch(Small):
    def forward(self, obs):
        return super().forward(obs - obs.mean(dim=0))


class Unexportable(Small):
    def forward(self, obs):
        return torch.fft.rfft(super().forward(obs)).abs()


class FixedBatch(Small):
    def forward(self, obs):
        return super().forward(obs).reshape(len(obs), 16)


class Unflattened(Small):
    def forward(self, obs):
        return super().forward(obs).unsqueeze(1)


class Annealed(Small):
    """It changes by a number that is no tensor."""

    gain = 1.0

    def forward(self, obs):
        return self.gain * super().forward(obs)


class Spot(gymnasium.Env):
    """Pays 1 for saying in which half of a picture, channels last, a bright spot is."""

    observation_space = spaces.Box(0, 255, (8, 10, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        picture = self.np_random.integers(50, size=(8, 10, 3), dtype=np.uint8)
        row, column = self.np_random.integers(2, 6), self.np_random.choice([2, 3, 6, 7])
        picture[row, column, 1], self.side = 255, int(column > 4)
        return picture, {}

    def step(self, action):
        return np.zeros((8, 10, 3), np.uint8), float(action == self.side), True, False, {}
