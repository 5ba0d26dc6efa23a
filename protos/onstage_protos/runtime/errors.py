"""The two kinds of failure that reach a user as one message, with no traceback."""

import difflib
import importlib.util
import platform
from collections.abc import Iterable


class OnstageError(Exception):
    """Raised when a run or another operation can't continue.

    It is the base class of `InputError`, so `except OnstageError` catches both. The command line
    prints the message without a traceback, and exits with status 1.
    """


class InputError(OnstageError, ValueError):
    """Raised when something that you gave is wrong, such as a setting, an argument or a file.

    It is a subclass of both `OnstageError` and `ValueError`. The command line prints the message
    without a traceback, and exits with status 2.
    """


def suggestion(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid name nearest to `wrong`, or nothing if none is near."""
    by_lower = {name.lower(): name for name in valid}
    nearest = difflib.get_close_matches(wrong.lower(), by_lower, n=1, cutoff=0.6)
    return f" Did you mean '{by_lower[nearest[0]]}'?" if nearest else ""


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Refuses to go on unless `modules` are installed. Imports none of them."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise InputError(f"{purpose} needs {module}. Run: pip install 'onstage[{extra}]'")


def refuse_on_windows(what: str) -> None:
    if platform.system() == "Windows":
        raise InputError(
            f"{what} needs Linux or macOS. On Windows, run it in WSL2 (`wsl --install`). "
            "onstage.load_policy also works on Windows itself"
        )


UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)
"""What reading a tree of JSON raises when it is not laid out as expected."""
