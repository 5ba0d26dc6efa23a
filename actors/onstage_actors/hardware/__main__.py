"""The device's actor that `onstage train` starts. Its last line of output says why it failed."""

import logging
import os
import sys
import traceback

from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.processes import adopt


def main() -> int:
    arguments = adopt(gently=True)
    sys.argv, sys.path[:] = arguments["argv"], arguments["path"]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("onstage.device").setLevel(logging.INFO)

    from onstage_actors.client.connection import Connection
    from onstage_actors.hardware.interrupts import interruptible
    from onstage_actors.hardware.running import Session
    from onstage_envs.realtime.opening import open_device
    from onstage_envs.realtime.settings import DeviceSettings

    settings = DeviceSettings.parse("device", arguments["device"])
    token = Token.parse(arguments["token"]) if arguments["token"] else None
    connection = Connection(Address.parse(arguments["address"]), token)
    try:
        with interruptible() as check, open_device(settings, {}, arguments["keys"]) as device:
            Session(device, settings, check=check).train(connection, settings.label)
    except (KeyboardInterrupt, SystemExit):
        pass
    except OnstageError as error:
        print(" ".join(str(error).split()), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except Exception:
        traceback.print_exc()
        return 1
    return 0


if __name__ == "__main__":
    os._exit(main())  # A driver's own threads must not keep it alive.
