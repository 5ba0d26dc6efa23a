"""Choosing which policy a run saves, from what its actors report."""

from collections.abc import Sequence
from typing import Any

from onstage_protos.data.policy import PolicyData


class PolicySelector:
    """Selects no policy, so the run saves its newest. An algorithm may supply a subclass.

    It exists before torch has loaded, and its methods are called from several threads.

    Attributes:
        selected: the policy to save in place of the newest. A checkpoint keeps it, and a resumed
            run gets it back through `reset` unless the env has changed.
    """

    selected: PolicyData | None = None

    def reset(self, selected: PolicyData | None) -> None:
        """Forgets the policies published so far: at start-up, and after a population's swap."""

    def on_publish(self, version: int, policy: PolicyData) -> None:
        """Called just before actors can fetch `policy`."""

    def on_reports(self, reports: Sequence[bytes]) -> None:
        """Takes a heartbeat's new `algorithm_reports`, which may be malformed."""

    def status(self) -> dict[str, Any]:
        """Entries for /api/status. Their keys are listed in the registry's `STATUS_ENTRIES`."""
        return {}
