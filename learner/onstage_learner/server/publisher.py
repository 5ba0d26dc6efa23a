"""Publishing a policy to the actors."""

import threading

from onstage_learner.algorithms.policy_selector import PolicySelector
from onstage_learner.server.weights import WeightsBoard
from onstage_protos.data.policy import PolicyData
from onstage_protos.v1.learner_pb2 import Guidance


class Publisher:
    """Tells the selector of each version before actors can report on it. Thread-safe."""

    def __init__(self, weights: WeightsBoard, selector: PolicySelector) -> None:
        self._weights = weights
        self._selector = selector
        self._last: tuple[PolicyData, Guidance] | None = None
        self._lock = threading.RLock()

    def publish(self, policy: PolicyData, guidance: Guidance) -> None:
        with self._lock:
            self._selector.on_publish(self._weights.version + 1, policy)
            self._weights.publish(policy, guidance)
            self._last = (policy, guidance)

    def republish(self) -> None:
        """Publishes the last policy again, if there is one, as a new version."""
        with self._lock:
            if self._last:
                self.publish(*self._last)
