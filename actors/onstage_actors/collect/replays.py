"""Playing a simulator's furthest attempt over again, to offer it as the route.

That attempt may be pieced together from many, each begun shortly before the last one's death. So
no rollout holds it whole.
"""

from collections.abc import Callable

import numpy as np

from onstage_actors.adders.offers import RouteOffers
from onstage_actors.adders.windows import AttemptAdder
from onstage_actors.collect.periodic_tasks import PeriodicTask
from onstage_actors.collect.rollout import Published, Rollout, stack
from onstage_envs.env import Env
from onstage_protos.data.attempts import ROUTE
from onstage_protos.data.snippets import TableInsert, snippet_dtype
from onstage_protos.data.spaces import ActionMap
from onstage_protos.v1.learner_pb2 import Orders


class Replays(PeriodicTask):
    """Plays `env`'s attempt in `spare`, which is one env of the same kind that never rewinds."""

    share_of_cpu = 0.1

    def __init__(
        self, env: Env, spare: Env, orders: Orders, send: Callable[[list[TableInsert]], None]
    ) -> None:
        self._env = env
        self._spare = spare
        self._length = orders.snippet_length
        self._send = send
        dtype = snippet_dtype(env.spec, orders)
        self._adder = AttemptAdder(dtype, 1, orders.attempts.look_ahead, [RouteOffers(1)])
        self._offered = 0.0
        env.furthest_attempt()  # It may compile, which in a periodic task would earn a long pause.

    def do(self, latest: Published) -> None:
        progress, choices = self._env.furthest_attempt() or (0.0, np.zeros(0))
        if np.float32(progress) <= max(self._offered, latest.guidance.route_above):
            return
        self._offered = float(np.float32(progress))
        to_env, obs = ActionMap(latest.policy.action), self._spare.reset(0)
        for start in range(0, len(choices), self._length):
            actions = choices[start : start + self._length, None]
            steps = [self._spare.step(to_env(np, action)) for action in actions]
            zeros = np.zeros((len(steps), 1))
            rollout = Rollout(obs, zeros, actions, zeros, stack(steps), np.arange(1))
            inserts, obs = self._adder.cut(rollout, latest.guidance), steps[-1].obs
        self._send([insert for insert in inserts if insert.table == ROUTE])
