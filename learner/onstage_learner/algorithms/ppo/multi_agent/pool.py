"""Self-play's past policies, their ratings, and which of them to play next.

Opponents are chosen by how often they win, as in AlphaStar (Vinyals et al., 2019). Each keeps the
Elo rating that the policy had when it joined.
"""

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_protos.data.agents import Opponent, are_zero_sum
from onstage_protos.data.snippets import Snippets
from onstage_protos.data.spaces import Array
from onstage_protos.data.tensor_file import Tensors

MAX_POLICY_BYTES = 16 << 20
"""An opponent travels with each new policy, in one message."""
_MAX_POOL_BYTES = 64 << 20
"""The pool is copied after each update, with the rest of the algorithm's state."""
_GAMES_REMEMBERED = 200
_ELO_SCALE = 400.0
_ELO_PER_GAME, _MOST_ELO_PER_UPDATE = 2.0, 400.0
_LEAST_HARDNESS = 0.01


class Pool(nn.Module):
    """Takes games for two.

    Attributes:
        numbers: each place's opponent, counting from 1 in the order in which they joined, or 0.
        scores: the policy's recent score against each, where a draw is a half.
        rating: the policy's. That of the untrained policy is zero.
        has_winners, is_zero_sum: what the games so far have shown.
    """

    numbers: Tensor
    scores: Tensor
    ratings: Tensor
    rating: Tensor
    joined_at: Tensor
    has_winners: Tensor
    is_zero_sum: Tensor

    def __init__(self, settings: PPOSettings, weights: Tensors) -> None:
        super().__init__()
        self._settings, self._names = settings, list(weights)
        size = min(settings.pool_size, _MAX_POOL_BYTES // sum(w.nbytes for w in weights.values()))
        for index, weight in enumerate(weights.values()):
            self.register_buffer(f"weights_{index}", torch.tensor(np.zeros_like([weight] * size)))
        self.register_buffer("numbers", torch.zeros(size, dtype=torch.int64))
        self.register_buffer("scores", torch.zeros(size))
        self.register_buffer("ratings", torch.zeros(size))
        self.register_buffer("rating", torch.tensor(0.0))
        self.register_buffer("joined_at", torch.tensor(0))
        self.register_buffer("has_winners", torch.tensor(False))
        self.register_buffer("is_zero_sum", torch.tensor(True))

    @property
    def is_played(self) -> bool:
        is_a_contest = self._settings.self_play or (self.has_winners and self.is_zero_sum)
        return bool(is_a_contest and self.numbers.any())

    def wants_a_policy(self, env_steps: int) -> bool:
        # A run that starts from another's checkpoint counts its steps from zero.
        is_due = not 0 <= env_steps - int(self.joined_at) < self._settings.pool_steps
        return is_due or not self.numbers.any()

    def add(self, weights: Tensors, env_steps: int) -> None:
        """When the pool is full, the opponent that is easiest to beat makes room."""
        place = int(self.scores.masked_fill(self.numbers == 0, 2).argmax())
        for index, name in enumerate(self._names):
            self.get_buffer(f"weights_{index}")[place] = torch.tensor(weights[name])
        self.numbers[place] = self.numbers.max() + 1
        self.scores[place], self.ratings[place] = 0.5, self.rating
        self.joined_at.fill_(env_steps)

    def record_games(self, snippets: Snippets) -> None:
        ended = snippets["terminated"] | (snippets["truncated"] & ~_precedes_padding(snippets))
        returns, policies = snippets["return_so_far"][ended], snippets["policy_id"][ended]
        self.has_winners |= bool(returns.any())
        self.is_zero_sum &= are_zero_sum(returns)
        lead = np.where(policies == 0, returns, -returns).sum(axis=1)
        outcomes, opponents = (np.sign(lead) + 1) / 2, policies.max(axis=1)
        for place, number in enumerate(self.numbers.tolist()):
            if number and len(own := outcomes[opponents == number]):
                self._record(place, own)

    def _record(self, place: int, outcomes: Array) -> None:
        score, games = float(outcomes.mean()), len(outcomes)
        self.scores[place] += min(1.0, games / _GAMES_REMEMBERED) * (score - self.scores[place])
        expected = 1 / (1 + 10 ** ((self.ratings[place] - self.rating) / _ELO_SCALE))
        self.rating += min(_ELO_PER_GAME * games, _MOST_ELO_PER_UPDATE) * (score - expected)

    def choose(self, generator: torch.Generator) -> Opponent:
        hardness = ((1 - self.scores) ** 2 + _LEAST_HARDNESS) * (self.numbers > 0)
        place = int(torch.multinomial(hardness.cpu(), 1, generator=generator))
        weights = {
            name: self.get_buffer(f"weights_{index}")[place].cpu().numpy()
            for index, name in enumerate(self._names)
        }
        return Opponent(int(self.numbers[place]), self._settings.pool_share, weights)

    def metrics(self) -> dict[str, float]:
        scores = self.scores[self.numbers > 0]
        return {
            "rating": self.rating.item(),
            "pool_size": len(scores),
            "pool_score": scores.mean().item(),
            "hardest_score": scores.min().item(),
        }


def _precedes_padding(snippets: Snippets) -> Array:
    """[B, T]. A slow actor cuts its snippets short in mid-game. A reset takes only one step."""
    valid = snippets["valid"]
    before_two_gaps = np.zeros_like(valid)
    before_two_gaps[:, :-2] = ~valid[:, 1:-1] & ~valid[:, 2:]
    return before_two_gaps
