"""A process that trains, as `RankProcesses` starts it."""

import faulthandler
import signal
import sys

from onstage_protos.runtime import processes
from onstage_protos.runtime.signals import ENDING


def main() -> int:
    arguments = processes.adopt()
    # A scheduler signals every process of a job. The learner's own saves the run, and ends this.
    for number in ENDING:
        signal.signal(number, lambda *_: None)
    faulthandler.enable(all_threads=False)
    sys.argv, sys.path[:] = arguments["argv"], arguments["path"]
    processes.keep_memory_flat()

    with processes.importing_quickly():
        from onstage_learner.ranks.rank import serve
    return serve(arguments)


if __name__ == "__main__":
    sys.exit(main())
