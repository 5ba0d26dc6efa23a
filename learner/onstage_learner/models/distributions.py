"""Action distributions. Each takes its parameters from `out`, a policy's outputs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from onstage_protos.data.heads import FORBIDDEN, LOG_STD_RANGE
from onstage_protos.data.spaces import Space, choice_table

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_CONSTANT_LOG_STD_RANGE = (-7.0, 3.0)


class Gaussian(nn.Module):
    """Independent normals. The outputs are their means, and `log_std` is a learned constant."""

    def __init__(self, size: int, initial_std: float) -> None:
        super().__init__()
        self.size = size
        self.log_std = nn.Parameter(torch.full((size,), math.log(initial_std)))

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        """[N, size] twice, to [N]."""
        squares = (action - out).square() @ (-0.5 * (-2 * self.log_std).exp())
        return squares - (self.log_std.sum() + self.size * HALF_LOG_TAU)

    def entropy(self, out: Tensor) -> Tensor:
        """The mean over the batch."""
        return self.log_std.sum() + self.size * (0.5 + HALF_LOG_TAU)

    def kl(self, out: Tensor, other: Any, others_out: Tensor) -> Tensor:
        """KL(this || other), as a mean over the batch."""
        spread = (2 * self.log_std).exp() + (out - others_out).square().mean(dim=0)
        half_precision = 0.5 * (-2 * other.log_std).exp()
        return (spread * half_precision - self.log_std + (other.log_std - 0.5)).sum()

    def frozen(self) -> "Gaussian":
        """A copy that training leaves as it is."""
        copy = Gaussian(self.size, initial_std=1)
        copy.log_std = nn.Parameter(self.log_std.detach().clone(), requires_grad=False)
        return copy

    def constrain(self) -> None:
        """Keeps the standard deviations away from zero and infinity."""
        self.log_std.data.clamp_(*_CONSTANT_LOG_STD_RANGE)


class Choices(nn.Module):
    """Independent categoricals. The outputs are each one's logits in turn.

    Attributes:
        index, padding: `choice_table`'s, which pads all the choices to the same number of options.
        unpadded: where the real options are in that table, once it is flattened.
        is_even: whether they have the same number already.
    """

    index: Tensor
    padding: Tensor
    unpadded: Tensor

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        self.size = sum(choices)
        self.is_even = len(set(choices)) == 1
        for name, array in zip(("index", "padding"), choice_table(choices), strict=True):
            self.register_buffer(name, torch.from_numpy(array), persistent=False)
        unpadded = (self.padding.flatten() == 0).nonzero()[:, 0]
        self.register_buffer("unpadded", unpadded, persistent=False)

    def log_probs(self, out: Tensor) -> Tensor:
        """[N, size] to [choices, options, N]. A CPU is slow at a softmax over a short last axis."""
        if self.is_even:
            logits = out.T.reshape(*self.index.shape, -1)
        else:
            logits = out.T[self.index] + self.padding.unsqueeze(2)
        return logits.log_softmax(dim=1)

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        """[N, size] and [N, choices], to [N]."""
        chosen = action.T.long().unsqueeze(1)
        return self.log_probs(out).gather(1, chosen).sum(dim=(0, 1))

    def entropy(self, out: Tensor) -> Tensor:
        """The mean over the batch."""
        log_probs = self.log_probs(out)
        return -(log_probs.exp() * log_probs).sum() / len(out)

    def kl(self, out: Tensor, other: Any, others_out: Tensor) -> Tensor:
        """KL(this || other), as a mean over the batch."""
        ours = self.log_probs(out)
        return (ours.exp() * (ours - self.log_probs(others_out))).sum() / len(out)

    def frozen(self) -> Self:
        """It has no parameters, so it needs no copy."""
        return self

    def constrain(self) -> None:
        """Any logits will do."""

    def gumbel_softmax(self, out: Tensor, draw_uniform: Callable[[torch.Size], Tensor]) -> Tensor:
        """[N, size]: a one-hot sample that has the gradient of a soft one (Jang et al., 2017)."""
        logits = out[:, self.index] + self.padding
        uniform = draw_uniform(logits.shape)
        gumbel = -torch.log(-torch.log(uniform.clamp(min=1e-20)))
        noisy = logits + gumbel
        sample = torch.zeros_like(noisy).scatter_(2, noisy.argmax(dim=2, keepdim=True), 1.0)
        if noisy.requires_grad:
            soft = noisy.softmax(dim=2)
            sample = sample + (soft - soft.detach())
        return sample.flatten(1)[:, self.unpadded]


class Mixed(nn.Module):
    """Choices and a Gaussian, independent of each other. The choices' outputs come first."""

    def __init__(self, choices: Choices, gaussian: Gaussian) -> None:
        super().__init__()
        self.choices, self.gaussian = choices, gaussian
        self.size = choices.size + gaussian.size

    @property
    def log_std(self) -> Tensor:
        return self.gaussian.log_std

    def _halves(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Of outputs or of actions, which both end with one number for each of the Gaussian's."""
        return columns[:, : -self.gaussian.size], columns[:, -self.gaussian.size :]

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        """[N, size] and [N, elements], to [N]."""
        (logits, means), (chosen, real) = self._halves(out), self._halves(action)
        return self.choices.log_prob(logits, chosen) + self.gaussian.log_prob(means, real)

    def entropy(self, out: Tensor) -> Tensor:
        """The mean over the batch."""
        logits, means = self._halves(out)
        return self.choices.entropy(logits) + self.gaussian.entropy(means)

    def kl(self, out: Tensor, other: Any, others_out: Tensor) -> Tensor:
        """KL(this || other), as a mean over the batch."""
        (logits, means), (others_logits, others_means) = self._halves(out), self._halves(others_out)
        of_choices = self.choices.kl(logits, other.choices, others_logits)
        return of_choices + self.gaussian.kl(means, other.gaussian, others_means)

    def frozen(self) -> "Mixed":
        """A copy that training leaves as it is."""
        return Mixed(self.choices, self.gaussian.frozen())

    def constrain(self) -> None:
        self.gaussian.constrain()


Head = Gaussian | Choices | Mixed


def head_for(action: Space, initial_std: float) -> tuple[Head, str]:
    """The distribution of an on-policy algorithm, and the name of its equal in heads.py."""
    if action.kind == "mixed":
        return Mixed(Choices(action.choices), Gaussian(len(action.low), initial_std)), "mixed"
    if action.choices:
        return Choices(action.choices), "categorical"
    return Gaussian(action.elements, initial_std), "gaussian"


def forbid(out: Tensor, mask: Tensor) -> Tensor:
    """[N, size] outputs, less what [N, values] forbids. A mixed head's means are not masked."""
    if means := out.shape[-1] - mask.shape[-1]:
        mask = nn.functional.pad(mask, (0, means), value=True)
    return out.where(mask, FORBIDDEN)


def squashed_sample(out: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh of a Gaussian's sample, [N, size], and its log-probability, [N].

    Args:
        out: [N, 2 x size]: the means, and then the log standard deviations.
        noise: [N, size], standard normal.
    """
    mean, log_std = out.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    x = torch.addcmul(mean, log_std.exp(), noise)
    # The log of tanh's slope is log 4 - 2 (x + softplus(-2 x)), which holds where tanh saturates.
    squashing = 2 * (x + nn.functional.softplus(-2 * x))
    log_density = torch.addcmul(squashing - log_std, noise, noise, value=-0.5)
    constant = noise.shape[1] * (HALF_LOG_TAU + math.log(4))
    return x.tanh(), log_density.sum(dim=1) - constant
