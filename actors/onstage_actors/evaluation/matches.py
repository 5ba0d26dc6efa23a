"""Plays a policy against an opponent, in a two-player game."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from onstage_actors.collect.episodes import Episode
from onstage_actors.evaluation.play import require_fit
from onstage_actors.policy.inference import Network, State, forget
from onstage_envs.env import Env, Step
from onstage_protos.data.agents import are_zero_sum, playing_and_acting, slices_of
from onstage_protos.data.heads import FORBIDDEN, make_head
from onstage_protos.data.observations import Observations, nest
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import ActionMap, Array
from onstage_protos.data.specs import ACTION_MASK, EnvSpec
from onstage_protos.runtime.errors import InputError

GAMES = 100
"""The default number of games in a match."""

Script = Callable[[Any, Any], Any]
"""From an agent's observation and its action mask, or None, to its action."""


class Rival(Protocol):
    def act(self, obs: Observations, fresh: Array, moves: Array) -> Array:
        """The env's own joined actions. Only those of the [envs, agents] `moves` are used."""


class RandomRival:
    """Takes any action that is allowed."""

    def __init__(self, spec: EnvSpec, random: np.random.Generator) -> None:
        self._head = make_head("categorical" if spec.action.choices else "gaussian", spec.action)
        self._to_env, self._random = ActionMap(spec.action), random

    def act(self, obs: Observations, fresh: Array, moves: Array) -> Array:
        out = np.where(
            obs.get(ACTION_MASK, True), np.zeros((len(fresh), self._head.size)), FORBIDDEN
        )
        return self._to_env(np, self._head.uniform(out, self._random))


class PolicyRival:
    def __init__(self, spec: EnvSpec, policy: PolicyData) -> None:
        try:
            require_fit(policy, spec)
        except InputError as error:
            raise InputError(
                f"the policy given to --against does not fit this env: {error}"
            ) from None
        self._network, self._weights = Network(policy), policy.weights
        self._state: State = None

    def act(self, obs: Observations, fresh: Array, moves: Array) -> Array:
        action, self._state = self._network.act(self._weights, obs, forget(self._state, fresh))
        return action


class ScriptRival:
    def __init__(self, spec: EnvSpec, script: Script) -> None:
        self._spec, self._script = spec, script
        self._action_places = slices_of(action.elements for action in spec.agents)
        self._mask_places = slices_of(sum(action.choices) for action in spec.agents)

    def act(self, obs: Observations, fresh: Array, moves: Array) -> Array:
        spec, seen = self._spec, self._spec.observations["policy"]
        action = np.zeros((len(moves), spec.action.elements), spec.action.dtype)
        for env, agent in np.argwhere(moves).tolist():
            row = {name: np.array(values[env]) for name, values in obs.items()}
            own = nest(seen.parts[agent], row, f"policy.{seen.keys[agent]}")
            mask = row[ACTION_MASK][self._mask_places[agent]] if spec.masked else None
            action[env, self._action_places[agent]] = self._checked(own, mask, agent)
        return action

    def _checked(self, observation: Any, mask: Array | None, agent: int) -> Array:
        given, space = self._script(observation, mask), self._spec.agents[agent]
        values = np.ravel(given)
        fits = values.size == space.elements and values.dtype.kind in "biuf"
        if fits and space.choices:
            to_env = ActionMap(space)
            chosen = to_env.inverse(values)
            fits = ((values % 1 == 0) & (chosen >= 0) & (chosen < space.choices)).all()
            if fits and mask is not None:
                fits = to_env.is_allowed(values, mask)
        if not fits:
            raise InputError(
                f"the script gave {given!r:.100}, which is no allowed action of {space}"
            )
        return values


class Match(Env):
    """The rival takes one side, and the sides swap from game to game.

    The reward is that of the policy's side. A game's `score` is 1 if the policy's return is
    the higher, and a half for a draw.

    Args:
        opening: makes each side's first move, so that two deterministic policies play many games.

    Attributes:
        is_zero_sum: whether the two returns have cancelled in every game so far.
    """

    def __init__(self, env: Env, rival: Rival, opening: Rival | None = None) -> None:
        self.spec, self.count, self.episode_length = env.spec, env.count, env.episode_length
        self._env, self._rival, self._opening = env, rival, opening
        self._owners = np.repeat([0, 1], [action.elements for action in env.spec.agents])

    def reset(self, seed: int) -> Observations:
        self._own_side = np.arange(self.count) % 2
        self._fresh, self._ended = np.ones(self.count, bool), np.zeros(self.count, bool)
        self._has_moved = np.zeros((self.count, 2), bool)
        self._returns, self.is_zero_sum = np.zeros((self.count, 2)), True
        self._obs = self._env.reset(seed)
        return self._obs

    def step(self, action: Array) -> Step:
        obs, games, own = self._obs, np.arange(self.count), self._own_side
        _, acting = playing_and_acting(obs["critic"], self.spec.takes_turns)
        acting = acting & ~self._ended[:, None]
        moves = acting & (own[:, None] != [0, 1])
        action = np.where(moves[:, self._owners], self._rival.act(obs, self._fresh, moves), action)
        if self._opening:
            opens = acting & ~self._has_moved
            opening = self._opening.act(obs, self._fresh, opens)
            action = np.where(opens[:, self._owners], opening, action)

        step = self._env.step(action)
        self._obs, self._fresh = step.obs, ~step.valid
        ended = self._ended = step.terminated | step.truncated
        reward = step.reward[games, own]
        self._returns += step.reward
        ours, theirs = self._returns[games, own], self._returns[games, 1 - own]
        score = (np.sign(ours - theirs) + 1) / 2
        self.is_zero_sum &= are_zero_sum(np.column_stack([ours, theirs])[ended])
        self._returns[ended] = 0
        self._has_moved = (self._has_moved | acting) & ~ended[:, None]
        self._own_side = own ^ ended
        return step._replace(reward=reward, metrics=step.metrics | {"score": score})

    def render(self) -> Array:
        return self._env.render()

    def close(self) -> None:
        self._env.close()


def set_against(env: Env, rival: PolicyData | Script | None, seed: int) -> Match:
    """With None for a rival, the policy plays one that moves at random."""
    spec = env.spec
    if len(spec.agents) != 2:
        raise InputError(f"--against needs two agents, and the env has {len(spec.agents) or 1}")
    at_random = RandomRival(spec, np.random.default_rng([seed, 2]))
    if isinstance(rival, PolicyData):
        return Match(env, PolicyRival(spec, rival), opening=at_random)
    return Match(env, ScriptRival(spec, rival) if rival else at_random)


def count_outcomes(games: Sequence[Episode]) -> dict[str, float]:
    scores = np.array([game.metrics["score"] for game in games])
    outcomes = {"win_rate": 1, "draw_rate": 0.5, "loss_rate": 0}
    return {name: float((scores == score).mean()) for name, score in outcomes.items()}
