"""Moves tokens from the command line, which every user can read, to the process's environment."""

import json
import os
import re
import sys

_VARIABLE = "ONSTAGE_HIDDEN_ARGUMENTS"
_TAKES_TOKENS = ("--replay", "--peer")


def hide_tokens() -> None:
    """Starts this command again in place, with any tokens masked, and then restores `sys.argv`."""
    if hidden := os.environ.pop(_VARIABLE, None):
        sys.argv[1:] = json.loads(hidden)
        return
    arguments = sys.argv[1:]
    masked = _masked(arguments)
    start = len(sys.orig_argv) - len(arguments)
    if masked != arguments and sys.orig_argv[start:] == arguments:
        environment = {**os.environ, _VARIABLE: json.dumps(arguments)}
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:start], *masked], environment)


def _masked(arguments: list[str]) -> list[str]:
    masked, flag = [], ""
    for before, word in zip(["", *arguments], arguments, strict=False):
        if word.startswith("--"):
            flag = word.partition("=")[0]
        if before == "--token":
            masked.append("TOKEN")
        elif word.startswith("--token="):
            masked.append("--token=TOKEN")
        elif flag in _TAKES_TOKENS:
            masked.append(re.sub(r"^(--\w+=)?.*@", r"\1TOKEN@", word))
        else:
            masked.append(word)
    return masked
