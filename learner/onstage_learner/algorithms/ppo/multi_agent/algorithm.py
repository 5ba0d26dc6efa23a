"""PPO for several agents: each group of them has a PPO of its own, which learns from their steps.

With a central critic that is MAPPO (Yu et al., 2022), and without it IPPO (de Witt et al., 2020).
"""

from collections import defaultdict
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from torch import nn

from onstage_learner.algorithms.algorithm import Algorithm
from onstage_learner.algorithms.ppo.algorithm import PPO, sample_batch
from onstage_learner.algorithms.ppo.multi_agent.groups import find_groups
from onstage_learner.algorithms.ppo.multi_agent.policies import AgentPolicies
from onstage_learner.algorithms.ppo.multi_agent.pool import MAX_POLICY_BYTES, Pool
from onstage_learner.algorithms.ppo.settings import PPOSettings
from onstage_learner.feed import Feed
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1.learner_pb2 import Guidance

_KIND_OF_GAME = {"pool.has_winners", "pool.is_zero_sum"}


class MultiAgentPPO(Algorithm):
    def __init__(
        self, settings: PPOSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
    ) -> None:
        super().__init__(generator, device)
        self.settings, self._spec = settings, spec
        self._groups = find_groups(spec, settings)
        if settings.optimizer == "auto":  # SOAP has been compared with Adam only for one agent.
            settings = settings.model_copy(update={"optimizer": "adam"})
        self._ppos = [PPO(settings, group.spec, generator, device) for group in self._groups]
        self.groups = nn.ModuleList(self._ppos)
        self.pool = self._make_pool() if settings.may_self_play(spec) else None
        self.POLICY_STATE = tuple(f"groups.{i}.policy." for i in range(len(self._groups)))

    @cached_property
    def policy(self) -> AgentPolicies:  # type: ignore[override]
        """It is not among the modules, since the groups have its weights already."""
        return AgentPolicies(self._spec, self._groups, [ppo.policy for ppo in self._ppos])

    def _make_pool(self) -> Pool:
        weights = self.policy.export().weights
        if (size := sum(weight.nbytes for weight in weights.values())) > MAX_POLICY_BYTES:
            raise InputError(
                f"the policy takes {size >> 20} MiB, and the limit for self-play is "
                f"{MAX_POLICY_BYTES >> 20} MiB. Make it smaller, or give algo.self_play=false"
            )
        return Pool(self.settings, weights)

    def update(self, feed: Feed, env_steps: int) -> dict[str, float]:
        settings = self.settings
        snippets = sample_batch(feed, settings)
        if self.pool:
            self.pool.record_games(snippets)
            if self.pool.is_zero_sum or settings.self_play:
                settings = settings.for_game(self._spec)
            if self.pool.wants_a_policy(env_steps):
                self.pool.add(self.policy.export().weights, env_steps)

        of_groups = defaultdict(list)
        for group, ppo in zip(self._groups, self._ppos, strict=True):
            ppo.entropy_weight = settings.entropy_weight_for(group.spec.action)
            own = ppo.learn_from(group.own_snippets(snippets), env_steps, feed.attend)
            for name, value in own.items():
                of_groups[name].append(value)
        metrics = {name: fmean(values) for name, values in of_groups.items()}
        return metrics | (self.pool.metrics() if self.pool and self.pool.is_played else {})

    def guidance(self, feed: Feed) -> Guidance:
        if not (self.pool and self.pool.is_played):
            return Guidance()
        return Guidance(algorithm=self.pool.choose(self.generator).to_bytes())

    def task_state(self) -> dict[str, Any]:
        return {"groups": [ppo.task_state() for ppo in self._ppos]}

    def restore_task_state(self, state: dict[str, Any]) -> None:
        for ppo, own in zip(self._ppos, state.get("groups", ()), strict=False):
            ppo.restore_task_state(own)

    def restore(self, snapshot: Tensors) -> None:
        """The pool starts afresh if self-play has been turned on, or its size has changed."""
        ours, theirs = (
            {name: value for name, value in state.items() if name.startswith("pool.")}
            for state in (self.snapshot(), snapshot)
        )
        fits = all(name in theirs and theirs[name].shape == ours[name].shape for name in ours)
        rest = {name: value for name, value in snapshot.items() if name not in theirs}
        # The weights may be from another game, so the kind of this one is found out by playing.
        kind_of_game = {name: ours[name] for name in ours.keys() & _KIND_OF_GAME}
        super().restore(rest | (theirs if fits and ours else ours) | kind_of_game)


def build(
    settings: PPOSettings, spec: EnvSpec, generator: torch.Generator, device: torch.device
) -> Algorithm:
    return (MultiAgentPPO if spec.agents else PPO)(settings, spec, generator, device)
