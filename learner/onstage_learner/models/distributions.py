"""What a policy's outputs mean, for each kind of action space."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from onstage_protos.data.heads import LOG_STD_RANGE
from onstage_protos.data.spaces import choice_table

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_CONSTANT_LOG_STD_RANGE = (-7.0, 3.0)

Back = Callable[[Tensor, float], tuple[Tensor, list[Tensor]]]
"""From the gradients at a head's `log_prob` and `entropy`, those at `out` and at its parameters."""


class Gaussian(nn.Module):
    """Independent normals. The outputs are their means; their widths are learned constants."""

    def __init__(self, size: int, initial_std: float) -> None:
        super().__init__()
        self.size = size
        self.log_std = nn.Parameter(torch.full((size,), math.log(initial_std)))

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        """[N, size] twice, to [N]."""
        squares = (action - out).square() @ (-0.5 * (-2 * self.log_std).exp())
        return squares - (self.log_std.sum() + self.size * _HALF_LOG_TAU)

    def trace(self, out: Tensor, action: Tensor) -> tuple[Tensor, Back]:
        """`log_prob`, with autograd off."""
        log_std = self.log_std
        inverse = log_std.neg().exp_()[:, None]
        z = (out.T - action.T).mul_(inverse)  # [size, N], as `MLP.trace` lays its outputs out.
        squares = z.square()

        def back(at_log_prob: Tensor, at_entropy: float) -> tuple[Tensor, list[Tensor]]:
            at_log_std = torch.addmv(at_entropy - at_log_prob.sum(), squares, at_log_prob)
            return z.mul_(at_log_prob).mul_(inverse.neg_()).T, [at_log_std]

        constant = log_std.sum().add_(self.size * _HALF_LOG_TAU).neg_()
        return torch.add(constant, squares.sum(dim=0), alpha=-0.5), back

    def entropy(self, out: Tensor) -> Tensor:
        """The mean over the batch."""
        return self.log_std.sum() + self.size * (0.5 + _HALF_LOG_TAU)

    def kl(self, out: Tensor, other: Any, others_out: Tensor) -> Tensor:
        """The mean divergence from this distribution to another Gaussian's."""
        shift = self.log_std - other.log_std
        squares = (out - others_out).square().mean(dim=0) * (-2 * other.log_std).exp()
        return (0.5 * ((2 * shift).exp() + squares - 1) - shift).sum()

    def kl_gradients(self, out: Tensor, other: Any, others_out: Tensor) -> list[Tensor]:
        """Those of `kl`: at `out`, and then at its parameters."""
        precision = (-2 * other.log_std).exp_()
        at_log_std = (2 * self.log_std).exp_().mul_(precision).sub_(1)
        return [(out - others_out).mul_(precision / len(out)), at_log_std]

    def constrain(self) -> None:
        self.log_std.data.clamp_(*_CONSTANT_LOG_STD_RANGE)


class Choices(nn.Module):
    """Independent categoricals. The outputs are each one's logits in turn."""

    index: Tensor
    padding: Tensor

    def __init__(self, choices: Sequence[int]) -> None:
        super().__init__()
        self.size = sum(choices)
        self._even = len(set(choices)) == 1
        for name, array in zip(("index", "padding"), choice_table(choices), strict=True):
            self.register_buffer(name, torch.from_numpy(array), persistent=False)

    def _log_probs(self, out: Tensor) -> Tensor:
        shape = -1, *self.index.shape
        logits = out.reshape(shape) if self._even else out[:, self.index] + self.padding
        return logits.log_softmax(dim=-1)

    def _unpadded(self, table: Tensor) -> Tensor:
        return table.flatten(1) if self._even else table[:, self.padding == 0]

    def log_prob(self, out: Tensor, action: Tensor) -> Tensor:
        """[N, size] and [N, choices], to [N]."""
        return self._log_probs(out).gather(-1, action.long().unsqueeze(-1)).sum(dim=(1, 2))

    def trace(self, out: Tensor, action: Tensor) -> tuple[Tensor, Back]:
        """`log_prob`, with autograd off."""
        log_probs, chosen = self._log_probs(out), action.long().unsqueeze(-1)

        def back(at_log_prob: Tensor, at_entropy: float) -> tuple[Tensor, list[Tensor]]:
            chances, pull = log_probs.exp(), at_log_prob[:, None, None]
            at = (chances * -pull).scatter_add_(-1, chosen, pull.expand_as(chosen))
            if at_entropy:
                centred = log_probs - (chances * log_probs).sum(dim=-1, keepdim=True)
                at.addcmul_(chances, centred, value=-at_entropy / len(out))
            return self._unpadded(at), []

        return log_probs.gather(-1, chosen).sum(dim=(1, 2)), back

    def entropy(self, out: Tensor) -> Tensor:
        """The mean over the batch."""
        log_probs = self._log_probs(out)
        return -(log_probs.exp() * log_probs).sum() / len(out)

    def kl(self, out: Tensor, other: Any, others_out: Tensor) -> Tensor:
        """The mean divergence from this distribution to another one's."""
        ours = self._log_probs(out)
        return (ours.exp() * (ours - self._log_probs(others_out))).sum() / len(out)

    def kl_gradients(self, out: Tensor, other: Any, others_out: Tensor) -> list[Tensor]:
        """That of `kl` at `out`."""
        ours = self._log_probs(out)
        chances, excess = ours.exp(), ours - self._log_probs(others_out)
        excess -= (chances * excess).sum(dim=-1, keepdim=True)
        return [self._unpadded(excess.mul_(chances).div_(len(out)))]

    def constrain(self) -> None:
        """Any logits will do."""

    def gumbel_softmax(
        self, out: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """[N, size]: a one-hot sample, and a gradient's way back through a soft one.

        Jang et al., 2017.
        """
        logits, real = out[:, self.index] + self.padding, self.padding == 0
        uniform = torch.rand(logits.shape, generator=generator, device=out.device)
        noisy = logits - uniform.clamp_(min=1e-20).log_().neg_().log_()
        hard = torch.zeros_like(noisy).scatter_(2, noisy.argmax(dim=2, keepdim=True), 1.0)

        def back(gradient: Tensor) -> Tensor:
            soft, padded = noisy.softmax(dim=2), gradient[:, self.index]
            return (soft * (padded - (soft * padded).sum(dim=2, keepdim=True)))[:, real]

        return hard[:, real], back


def squashed_sample(out: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The tanh of a Gaussian's sample, [N, size], and its log-probability, [N].

    Args:
        out: [N, 2 x size]: the means, and then the log-deviations.
        noise: standard normal.
    """
    mean, log_std = out.chunk(2, dim=1)
    log_std = log_std.clamp(*LOG_STD_RANGE)
    x = torch.addcmul(mean, log_std.exp(), noise)
    # The log of tanh's slope is 2 (log 2 - x - softplus(-2 x)).
    each = (
        (nn.functional.softplus(x * -2) + x)
        .mul_(2)
        .sub_(log_std)
        .addcmul_(noise, noise, value=-0.5)
    )
    return x.tanh(), each.sum(dim=1) - noise.shape[1] * (_HALF_LOG_TAU + math.log(4))


def squashed_gradient(
    out: Tensor, noise: Tensor, action: Tensor, at_action: Tensor, at_log_prob: Tensor
) -> Tensor:
    """The gradient at `out`, from those at what `squashed_sample` gave."""
    log_std = out[:, noise.shape[1] :]
    inside = log_std.clamp(*LOG_STD_RANGE)
    at_x = torch.addcmul(at_action, action, 2 * at_log_prob - at_action * action)
    at_log_std = (at_x * inside.exp() * noise - at_log_prob) * (inside == log_std)
    return torch.cat([at_x, at_log_std], dim=1)
