"""A base for the settings of a user's on-policy algorithm."""

from pydantic import Field, PositiveInt

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_replay.tables import Table


class OnPolicySettings(AlgorithmSettings):
    """Actors write to one table, "queue", which gives each snippet once and holds one batch."""

    snippets: PositiveInt = Field(32, description="Snippets in an update.")

    def tables(self) -> list[Table]:
        return [Table.queue("queue", self.snippets)]

    def snippets_per_update(self) -> int:
        return self.snippets
