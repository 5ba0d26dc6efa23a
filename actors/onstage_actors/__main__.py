"""An actor process, as the supervisor starts it."""

import faulthandler
import functools
import logging
import os
import signal
import sys
import traceback

from onstage_actors.process.supervisor import REPORT_LIMIT, WORKING
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.processes import adopt, reuse_freed_memory


def _leave(*_: object) -> None:
    """Unwinds, so that the env is closed. A second signal would cut that short."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    sys.exit(0)


def main() -> int:
    arguments = adopt()
    report = arguments["report"]
    os.set_inheritable(report, False)
    sys.argv, sys.path[:] = arguments["argv"], arguments["path"]
    os.nice(arguments["niceness"])
    reuse_freed_memory()
    signal.signal(signal.SIGTERM, _leave)
    faulthandler.enable(report, all_threads=False)
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("onstage").setLevel(logging.INFO)

    from onstage_actors.actor import Actor
    from onstage_actors.process.watchdog import Watchdog
    from onstage_envs.adapters.global_generators import GlobalGenerators

    @functools.cache
    def say_working() -> None:
        os.write(report, WORKING)

    address = Address.parse(arguments["address"])
    token = Token.parse(arguments["token"]) if arguments["token"] else None
    try:
        overrides, index = arguments["overrides"], arguments["index"]
        if arguments["seed"] is not None:
            GlobalGenerators().seed([arguments["seed"], index])
        Actor(address, token, overrides, index, Watchdog(report), say_working).run()
    except Exception as error:
        text = str(error) if isinstance(error, OnstageError) else traceback.format_exc()
        os.write(report, text.encode(errors="replace")[-REPORT_LIMIT:])
        return 2 if isinstance(error, InputError) else 1
    return 0


if __name__ == "__main__":
    try:
        status = main()
    except SystemExit:
        status = 0
    sys.stdout.flush()
    os._exit(status)  # An env's own threads must not keep a failed actor alive.
