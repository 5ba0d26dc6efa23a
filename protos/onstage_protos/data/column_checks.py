"""How a gateway validates the columns that an algorithm adds, by the orders' `algorithm.name`."""

from collections.abc import Callable

from onstage_protos.data import attempts
from onstage_protos.data.spaces import Array

COLUMN_CHECKS: dict[str, Callable[[Array], Array]] = {attempts.EXTENSION: attempts.well_formed}
"""Each takes [B] snippets, and returns [B]: whether to store them."""
