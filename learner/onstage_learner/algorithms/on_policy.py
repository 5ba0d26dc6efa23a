"""A base for the settings of a user's on-policy algorithm."""

from pydantic import Field, PositiveInt

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_replay.tables import Table


class OnPolicySettings(AlgorithmSettings):
    """Base class for the settings of an on-policy algorithm of your own.

    This is an `AlgorithmSettings` that leaves only `build` to define. Actors write to one table,
    named `"queue"`, which holds one batch and gives out each snippet once.

    Attributes:
        snippets: The number of snippets in the batch of each update.
    """

    snippets: PositiveInt = Field(
        32,
        description="Number of snippets in the batch of each update. The batch has `snippets` "
        "times `snippet_length` env steps.",
    )

    def tables(self) -> list[Table]:
        """Returns the single table `"queue"`, with room for one batch."""
        return [Table.queue("queue", self.snippets)]

    def snippets_per_update(self) -> int:
        """Returns the setting `snippets`."""
        return self.snippets
