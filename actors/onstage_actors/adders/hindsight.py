"""Hindsight replay (Andrychowicz et al., 2017): copies of steps, with goals that were reached.

Only an actor has the env's reward function, so the copies are made here. They go to a table of
their own, as ordinary snippets, and count neither as env steps nor as episodes.
"""

from typing import Any

import numpy as np

from onstage_actors.adders.adder import RolloutAdder
from onstage_actors.adders.goal_rules import GoalRules
from onstage_actors.collect.rollout import Rollout
from onstage_actors.extension import Context, Setup
from onstage_protos.data.hindsight import ACHIEVED, DESIRED, HINDSIGHT, copies_ordered
from onstage_protos.data.snippets import Snippets, TableInsert, snippet_dtype
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import EnvSpec
from onstage_protos.v1.learner_pb2 import Guidance, Orders

Rows = Array
"""A structured array with a row for each observation, and the step that was taken from it.

The last row of an episode or of a piece has no step, and is not `valid`. So rows that are joined
end to end are laid out as a snippet is.
"""

_STEP_COLUMNS = ("version", "action", "log_prob", "reward", "terminated", "truncated", "valid")
_LONGEST_PIECE = 8
"""The most steps in a row that share a goal. An n-step target never spans two pieces."""
_LONGEST_EPISODE = 1000
"""A longer episode is relabelled in parts of about this many steps, to bound the memory."""
_GOALS_SHOWN = (f"obs.{DESIRED}", "obs.critic.desired_goal")


def set_up_hindsight(context: Context) -> Setup:
    env, orders = context.env, context.orders
    random = np.random.default_rng([context.seed, 2])
    adder = HindsightAdder(env.spec, orders, GoalRules(env), random)
    return Setup(adder, counted_tables=[orders.table])


class HindsightAdder:
    """Sends each rollout as it is. It also keeps each env's steps until their episode ends."""

    def __init__(
        self, spec: EnvSpec, orders: Orders, rules: GoalRules, random: np.random.Generator
    ) -> None:
        self._plain = RolloutAdder(spec, orders)
        self._dtype, self._length = snippet_dtype(spec, orders), orders.snippet_length
        self._copies, self._rules, self._random = copies_ordered(orders.algorithm), rules, random
        self._observed = [f"obs.{name}" for name in spec.parts()]
        fields = {name: self._dtype[name] for name in (*self._observed, *_STEP_COLUMNS)}
        self._row: np.dtype[Any] = np.dtype(
            [(name, field.base, field.shape[1:]) for name, field in fields.items()], align=True
        )
        self._unfinished: dict[int, Rows] = {}
        """For each env, the steps of its episode so far."""
        self._unsent: Rows = np.zeros(0, self._row)
        """Relabelled rows that do not yet fill a snippet."""

    def add(self, rollout: Rollout, guidance: Guidance) -> list[TableInsert]:
        (real,) = self._plain.add(rollout, guidance)
        all_rows = self._to_rows(real.snippets)
        all_rows["valid"][:, :-1] &= ~rollout.steps.diverged.T
        lengths = [self._length] * len(all_rows) if rollout.lengths is None else rollout.lengths

        pieces = []
        for env, rows, length in zip(rollout.envs.tolist(), all_rows, lengths, strict=True):
            for episode in self._finished_episodes(env, rows[: length + 1]):
                pieces += self._relabel(episode)
        copies = self._to_snippets([pieces[i] for i in self._random.permutation(len(pieces))])
        # In lockstep the learner begins once it has the real snippets, so those go last.
        return [TableInsert(HINDSIGHT, copies), real] if len(copies) else [real]

    def _to_rows(self, snippets: Snippets) -> Rows:
        """[snippets, T + 1]."""
        rows = np.zeros((len(snippets), self._length + 1), self._row)
        for name in self._observed:
            rows[name] = snippets[name]
        for name in _STEP_COLUMNS:
            rows[name][:, :-1] = snippets[name]
        return rows

    def _finished_episodes(self, env: int, new: Rows) -> list[Rows]:
        """Takes an env's next rows. The last of them comes again, as the first of the next."""
        rows = np.concatenate([self._unfinished.get(env, new[:0]), new], dtype=self._row)
        resets = np.flatnonzero(~rows["valid"][:-1])
        *episodes, unfinished = np.split(rows, resets + 1)
        if len(unfinished) > _LONGEST_EPISODE:
            episodes.append(unfinished)
            unfinished = unfinished[-1:]
        self._unfinished[env] = unfinished[:-1]
        return [episode for episode in episodes if len(episode) > 1]

    def _relabel(self, episode: Rows) -> list[Rows]:
        """Cuts the episode into pieces, `copies` times over, and gives each piece a new goal.

        A piece ends where its goal was achieved, if not before. So each step's goal is equally
        likely to be any that was achieved after it, which is the paper's strategy "future".
        """
        steps = len(episode) - 1
        achieved, desired = episode[f"obs.{ACHIEVED}"], episode[f"obs.{DESIRED}"]
        self._rules.check(achieved[1:], desired[1:], episode["reward"][:-1])
        # An end that the real goal does not explain, such as a fall, holds for any goal.
        ends_anyway = episode["terminated"].copy()
        ends_anyway[-2] &= not self._rules.terminated(achieved[-1:], desired[-1])[0]

        pieces = []
        for _ in range(self._copies):
            first = 0
            while first < steps:
                reached = int(self._random.integers(first + 1, steps + 1))
                last = min(reached, first + _LONGEST_PIECE)
                piece = episode[first : last + 1].copy()
                piece["terminated"] = ends_anyway[first : last + 1]
                pieces.append(self._with_goal(piece, achieved[reached]))
                first = last
        return pieces

    def _with_goal(self, piece: Rows, goal: Array) -> Rows:
        for name in _GOALS_SHOWN:
            if name in self._observed:
                piece[name] = goal
        steps, achieved = piece[:-1], piece[f"obs.{ACHIEVED}"][1:]
        steps["reward"] = self._rules.rewards(achieved, goal)
        steps["terminated"] |= self._rules.terminated(achieved, goal)
        steps["valid"][1:] = ~steps["terminated"][:-1]  # No step starts from a terminal state.
        steps["truncated"] = False
        steps["truncated"][-1] = not steps["terminated"][-1]
        for name in ("reward", "terminated", "truncated", "valid"):
            piece[name][-1] = 0
        return piece

    def _to_snippets(self, pieces: list[Rows]) -> Snippets:
        """Joins the pieces, and cuts off as many whole snippets as they make."""
        rows, length = np.concatenate([self._unsent, *pieces], dtype=self._row), self._length
        count = max(0, len(rows) - 1) // length
        self._unsent = rows[count * length :].copy()
        chosen = rows[length * np.arange(count)[:, None] + np.arange(length + 1)]
        snippets = np.zeros(count, self._dtype)
        for name in self._observed:
            snippets[name] = chosen[name]
        for name in _STEP_COLUMNS:
            snippets[name] = chosen[name][:, :-1]
        return snippets
