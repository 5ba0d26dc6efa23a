"""The secret that actors show the learner."""

import os
import re

from onstage_protos.errors import InputError


def check_token(given: str | None) -> str | None:
    """The token to use: the one given, or else ONSTAGE_TOKEN, or else none."""
    token = (given or os.environ.get("ONSTAGE_TOKEN", "")).strip()
    if not re.fullmatch(r"[ -~]{0,1000}", token):
        raise InputError("a token must be printable ASCII, and at most 1,000 characters")
    return token or None
