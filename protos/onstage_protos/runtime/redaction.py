"""What trackers and messages may show of a run's settings."""

import re
from collections.abc import Mapping
from typing import Any

HIDDEN = "(hidden)"

_SECRET_WORD = r"token|secret|passw(or)?d|passphrase|pwd|credentials?|auth(orization)?|cookie|key"
_SECRET_NAME = re.compile(rf"({_SECRET_WORD})(?![a-z])|password|secret", re.IGNORECASE)
_IN_TEXT = (
    (re.compile(r"(?<=://)[^/\s]*@"), f"{HIDDEN}@"),  # A URL's user and password.
    (re.compile(rf"(?i)((?:{_SECRET_WORD}|sig|signature)=)[^&;\s]+"), rf"\1{HIDDEN}"),
    (re.compile(r"#H4sI\S*"), ""),  # The copy of a file that a setting keeps after its name.
)


def without_secrets(value: Any) -> Any:
    """A JSON value, less what is under a name such as `api_key`, and the passwords in its text."""
    if isinstance(value, Mapping):
        return {
            name: HIDDEN if _is_secret(name, inner) else without_secrets(inner)
            for name, inner in value.items()
        }
    if isinstance(value, list):
        return [without_secrets(inner) for inner in value]
    if isinstance(value, str):
        for pattern, replacement in _IN_TEXT:
            value = pattern.sub(replacement, value)
    return value


def _is_secret(name: str, value: Any) -> bool:
    return not isinstance(value, bool | None) and bool(_SECRET_NAME.search(name))
