"""`onstage rig` and `onstage device`."""

from typing import Annotated

import typer
from typer import Argument, Option

from onstage.cli.arguments import option
from onstage_protos.runtime.errors import OnstageError

app = typer.Typer()


@app.command()
def rig(
    name: Annotated[str, Argument(metavar="NAME", help="pendulum or quadruped.")],
    port: Annotated[
        str | None, option("PORT", "udp://HOST:PORT, or a path to link to its pseudo-terminal.")
    ] = None,
    delay_ms: Annotated[float, Option(metavar="MS", min=0, max=1000, help="Each way.")] = 3.0,
    noise: Annotated[float, Option(metavar="X", min=0, max=100, help="Scales the sensors'.")] = 1.0,
    drop: Annotated[float, Option(metavar="P", min=0, max=1, help="For each byte.")] = 1e-4,
    video: Annotated[str | None, option("FILE", "Film it while its motors are on.")] = None,
) -> None:
    """Emulate a device in real time, behind the wire protocol, until Ctrl-C."""
    from onstage.cli.device.commands import run_rig

    run_rig(name, port, delay_ms, noise, drop, video)


device = typer.Typer(help="Stop the devices that run on this machine, or let one go on.")
app.add_typer(device, name="device")

DeviceName = Annotated[str | None, Argument(metavar="[NAME]", help="If there are several.")]


@device.command()
def stop(name: DeviceName = None) -> None:
    """Latch a device's emergency stop, or with no name every one's."""
    from onstage.cli.device.commands import switches_of

    chosen = switches_of(name, every=True)
    for switches in chosen:
        switches.latch("`onstage device stop` was run")
    if not (running := [switches.name for switches in chosen if switches.in_use]):
        raise OnstageError(
            "the stop is latched, but no actor of this user's is driving such a device. If one is "
            "moving, another user is running it"
        )
    print(f"Stopped {', '.join(running)}")


@device.command()
def clear(name: DeviceName = None) -> None:
    """Clear a latched stop. The device resets, and goes on."""
    from onstage.cli.device.commands import switches_of

    switches_of(name)[0].clear()


@device.command()
def go(name: DeviceName = None) -> None:
    """Let a device that waits for a person begin its next episode."""
    from onstage.cli.device.commands import switches_of

    switches_of(name)[0].go()
