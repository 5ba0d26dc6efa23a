"""Replays a simulator's furthest attempt, to offer it as the route.

That attempt may be pieced together from many, each begun shortly before the last one's death. So
no rollout holds it whole.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Published, Rollout, stack
from onstage_actors.snippet_ppo.offers import RouteOffers
from onstage_actors.snippet_ppo.windows import AttemptAdder
from onstage_envs.env import Env
from onstage_protos.data.attempts import ROUTE, attempt_guidance
from onstage_protos.data.snippets import TableInsert
from onstage_protos.data.spaces import ActionMap


class Replays(PeriodicTask):
    """Plays `env`'s attempt in `spare`, which is one env of the same kind that never rewinds."""

    share_of_cpu = 0.1

    def __init__(
        self,
        env: Env,
        spare: Env,
        dtype: np.dtype[Any],
        look_ahead: int,
        write: Callable[[list[TableInsert]], None],
    ) -> None:
        self._env = env
        self._spare = spare
        self._length = dtype["valid"].shape[0]
        self._write = write
        self._adder = AttemptAdder(dtype, 1, look_ahead, [RouteOffers(1)])
        self._offered_progress = 0.0
        env.furthest_attempt()  # It may compile, which in a periodic task would earn a long pause.

    def do(self, latest: Published) -> None:
        progress, all_actions = self._env.furthest_attempt() or (0.0, np.zeros(0))
        route_rank = attempt_guidance(latest.guidance).route_above
        if np.float32(progress) <= max(self._offered_progress, route_rank):
            return
        self._offered_progress = float(np.float32(progress))
        to_env = ActionMap(latest.policy.action)
        obs = self._spare.reset(0)
        for start in range(0, len(all_actions), self._length):
            actions = all_actions[start : start + self._length, None]
            steps = [self._spare.step(to_env(np, action)) for action in actions]
            zeros = np.zeros((len(steps), 1))
            rollout = Rollout(obs, zeros, actions, zeros, stack(steps), envs=np.arange(1))
            inserts = self._adder.add(rollout, latest.guidance)
            obs = steps[-1].obs
        # The route is offered when the attempt ends, and so with the last rollout.
        self._write([insert for insert in inserts if insert.table == ROUTE])
