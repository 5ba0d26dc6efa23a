"""The process that evaluates a run's policies while it trains, as `EvaluatorProcess` starts it."""

import contextlib
import json
import os
import select
from typing import IO, Any

from onstage_actors.process.child import run_child
from onstage_actors.process.watchdog import Watchdog

_WAKE_MILLISECONDS = 250


def _read(file: IO[bytes], size: int) -> bytes:
    """Wakes often, since Python may not run a signal's handler until a wait has ended."""
    arrivals = select.poll()
    arrivals.register(file, select.POLLIN)
    while not arrivals.poll(_WAKE_MILLISECONDS):
        pass
    return file.read(size)


def evaluate(arguments: dict[str, Any]) -> None:
    # Imported only now that the process would end with its parent.
    from onstage_actors.evaluation.background import LENGTH_BYTES, RESULT
    from onstage_actors.evaluation.evaluator import EvaluationPlan, Evaluator
    from onstage_protos.data.graph.session import import_runtime
    from onstage_protos.data.policy import PolicyData

    parent = arguments["report"]
    requests, replies = (os.fdopen(parent, mode, closefd=False) for mode in ("rb", "wb"))
    plan = EvaluationPlan(*arguments["plan"])
    with contextlib.closing(Evaluator(plan, Watchdog(parent))) as evaluator:
        evaluator.build()
        import_runtime()
        while length := int.from_bytes(_read(requests, LENGTH_BYTES)):
            policy = PolicyData.from_bytes(requests.read(length), "the policy to evaluate")
            replies.write(RESULT + json.dumps(evaluator.score(policy)).encode() + b"\n")
            replies.flush()


if __name__ == "__main__":
    run_child(evaluate)
