"""`onstage actor`: actor processes for a learner that runs elsewhere."""

import time

from onstage.config.sources import Tree, sections
from onstage.launch import console
from onstage.launch.signals import stop_on_signals
from onstage_actors.process.supervisor import Supervisor
from onstage_actors.settings import ActorSettings
from onstage_envs.registry import check_changes
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import check_token
from onstage_protos.runtime.errors import InputError


def run_actors(address: str, token: str | None, overrides: Tree) -> None:
    """Returns on Ctrl-C. The actors outlast the learner, so that they can follow its restart."""
    learner, credential = Address.parse_remote(address), check_token(token)
    given = sections(overrides, allowed=("env", "actor"))
    count = ActorSettings.parse("actor", given.get("actor", {})).processes
    if count == 0:
        raise InputError("--processes must be at least 1")
    check_changes(given.get("env", {}))

    supervisor = Supervisor(learner, credential, given, count or 1)
    with console.logging_to_terminal(), stop_on_signals() as stop:
        try:
            while not stop.is_set():
                supervisor.tend()
                time.sleep(0.1)
        finally:
            supervisor.stop()
