"""Fingerprints an env's code in a fresh process, as an actor or a later command imports it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence

from onstage_envs.adapters.factories import find_factory
from onstage_envs.adapters.fingerprint import fingerprint
from onstage_protos.runtime import processes

_TIMEOUT_SECONDS = 600.0


def fresh_fingerprint(
    env_id: str, argv: Sequence[str], environment: Mapping[str, str]
) -> dict[str, str] | None:
    """None if a process with those arguments and variables can't find the env."""
    with tempfile.TemporaryFile() as answer:
        arguments = {
            "id": env_id,
            "argv": list(argv),
            "environment": dict(environment),
            "path": [str(entry) for entry in sys.path],
            "answer": answer.fileno(),
        }
        child = processes.spawn(
            [sys.executable, "-P", "-m", __name__],
            arguments,
            {},
            pass_fds=[answer.fileno()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        processes.reap(child, _TIMEOUT_SECONDS)
        answer.seek(0)
        return json.loads(answer.read() or b"null")


def _answer() -> None:
    arguments = processes.adopt()
    sys.argv, sys.path[:] = arguments["argv"], arguments["path"]
    os.environ.clear()
    os.environ.update(arguments["environment"])
    with os.fdopen(arguments["answer"], "w") as answer:
        answer.write(json.dumps(fingerprint(find_factory(arguments["id"]))))


if __name__ == "__main__":
    try:
        _answer()
    finally:
        os._exit(0)  # Threads that the env's module started must not keep this process alive.
