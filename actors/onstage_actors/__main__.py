"""An actor process, as the supervisor starts it."""

import functools
import os
from typing import Any

from onstage_actors.process import notices
from onstage_actors.process.child import run_child
from onstage_actors.process.supervisor import WORKING
from onstage_actors.process.watchdog import Watchdog
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token


def act(arguments: dict[str, Any]) -> None:
    # Imported only now that the process would end with its parent.
    from onstage_actors.actor import Actor
    from onstage_actors.process.supervisor_link import SupervisorLink
    from onstage_envs.adapters.global_generators import GlobalGenerators

    report, overrides, index = arguments["report"], arguments["overrides"], arguments["index"]

    @functools.cache
    def say_working() -> None:
        os.write(report, WORKING)

    address = Address.parse(arguments["address"])
    token = Token.parse(arguments["token"]) if arguments["token"] else None
    if arguments["seed"] is not None:
        GlobalGenerators().seed([arguments["seed"], index])
    tell = functools.partial(notices.send, report)
    link = SupervisorLink(report, arguments["door"], arguments["cores"])
    Actor(address, token, overrides, index, Watchdog(report), say_working, tell, link).run()


if __name__ == "__main__":
    run_child(act)
