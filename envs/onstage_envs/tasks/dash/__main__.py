"""A live instance, as an actor starts it.

It is not killed with its parent as other children are, since it has a segment to remove. It stops
when the pipe on its standard input closes, however the parent has ended.
"""

import json
import signal
import sys
import threading

from onstage_envs.tasks.dash.live.instance import Game, Instance
from onstage_envs.tasks.dash.settings import DashSettings


def main() -> None:
    arguments, stop = json.loads(sys.stdin.readline()), threading.Event()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())

    def stop_with_parent() -> None:
        sys.stdin.read()
        stop.set()

    threading.Thread(target=stop_with_parent, daemon=True).start()
    settings = DashSettings.parse("env", arguments["settings"])
    levels = settings.levels(range(*arguments["numbers"]))
    instance = Instance(
        Game(levels, settings.conditions(), arguments["numbers"][0]), arguments["name"]
    )
    try:
        instance.run(settings.game_speed, stop)
    finally:
        instance.close()


if __name__ == "__main__":
    main()
