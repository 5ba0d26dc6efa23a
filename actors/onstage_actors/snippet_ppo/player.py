"""Plays a real-time device's attempts. It has no second env, so some attempts are its trials."""

from collections.abc import Callable

import numpy as np

from onstage_actors.collect.player import Answer, Player
from onstage_actors.collect.rollout import Published
from onstage_actors.snippet_ppo.frontier import FrontierExplorer
from onstage_actors.snippet_ppo.trail import Trail
from onstage_actors.snippet_ppo.trials import trial_result
from onstage_envs.realtime.contract import OFF_BEAT, Reading
from onstage_protos.data.attempts import attempt_guidance
from onstage_protos.data.spaces import Array
from onstage_protos.v1.learner_pb2 import Guidance
from onstage_protos.v1.snippet_ppo_pb2 import Trial

_ATTEMPTS_PER_TRIAL = 6


class AttemptPlayer(Player):
    """Explores beyond the frontier, as a simulator does.

    Args:
        index: the device's number, which staggers the devices' trials.
        trail: if given, an attempt repeats its actions while it is behind the frontier.
        report: if given, every few attempts are trials, and it takes their results.
        repeatable: whether the same actions always give the same attempt.
    """

    def __init__(
        self,
        index: int,
        random: np.random.Generator,
        trail: Trail | None,
        report: Callable[[Trial], None] | None,
        repeatable: bool,
    ) -> None:
        super().__init__(random, FrontierExplorer)
        self._trail = trail
        self._report = report
        self._repeatable = repeatable
        self._attempts = index
        self._on_trial: Published | None = None
        # This attempt's actions, or None once it could not be repeated exactly.
        self._actions: list[bytes] | None = None

    def answer(self, reading: Reading, published: Published) -> Answer:
        if not reading.valid:
            self._begin_attempt(published)
        else:
            if reading.metrics.get(OFF_BEAT):
                self._spoil_attempt()
            if reading.terminated:
                self._end_attempt(reading.metrics)

        answer = super().answer(reading, self._on_trial or published)
        if self._trail and self._actions is not None:
            if answer.sampled.greedy[0] and not self._on_trial:
                answer = self._follow_trail(answer, self._trail, self._actions)
            self._actions.append(answer.sampled.action.tobytes())
        return answer

    def correct(self, answer: Answer, applied: Array) -> Answer:
        self._spoil_attempt()
        return super().correct(answer, applied)

    def _begin_attempt(self, published: Published) -> None:
        self._attempts += 1
        self._actions = []
        self._on_trial = None
        if self._report and self._attempts % _ATTEMPTS_PER_TRIAL == 0:
            guidance = Guidance(deterministic=True)
            guidance.MergeFrom(published.guidance)
            self._on_trial = published._replace(guidance=guidance)

    def _spoil_attempt(self) -> None:
        """After a late or altered action, the attempt can't be repeated.

        A trial goes on: on a long level few attempts have no such action, and a clear is a clear.
        """
        self._actions = None

    def _end_attempt(self, metrics: dict[str, float]) -> None:
        if self._on_trial and self._report:
            repeatable = self._repeatable and self._actions is not None
            self._report(trial_result(self._on_trial.version, metrics, repeatable))
        if self._trail and self._actions:
            self._trail.offer(self._actions, metrics.get("progress", 0.0))

    def _follow_trail(self, answer: Answer, trail: Trail, taken: list[bytes]) -> Answer:
        route_rank = attempt_guidance(answer.published.guidance).route_above
        action = trail.next_action(taken, route_rank, like=answer.sampled.action)
        if action is None:
            return answer
        decision = self.replace_action(answer, action)
        return answer._replace(sampled=decision, applied=decision)
