"""`onstage rig` and `onstage device`."""

from typing import Annotated

import typer
from typer import Argument, Option

from onstage.cli.arguments import option
from onstage_protos.runtime.errors import OnstageError

app = typer.Typer()


@app.command()
def rig(
    name: Annotated[str, Argument(metavar="NAME", help="The rig: pendulum or quadruped.")],
    port: Annotated[
        str | None,
        option(
            "PORT",
            "Listen on udp://HOST:PORT, or create this path as a link to the rig's serial "
            "port. By default, the rig prints the path of a new pseudo-terminal.",
        ),
    ] = None,
    delay_ms: Annotated[
        float,
        Option(metavar="MS", min=0, max=1000, help="Delay of each frame in each direction, in ms."),
    ] = 3.0,
    noise: Annotated[
        float,
        Option(metavar="X", min=0, max=100, help="Multiplies the sensor noise. 0 turns it off."),
    ] = 1.0,
    drop: Annotated[
        float, Option(metavar="P", min=0, max=1, help="Probability that each byte is lost.")
    ] = 1e-4,
    video: Annotated[
        str | None, option("FILE", "Save a video of the rig while its motors are on.")
    ] = None,
) -> None:
    """Run an emulated device that speaks the wire protocol, in real time, until Ctrl-C."""
    from onstage.cli.device.commands import run_rig

    run_rig(name, port, delay_ms, noise, drop, video)


device = typer.Typer(help="Stop a device that runs on this machine, or let it continue.")
app.add_typer(device, name="device")

DeviceName = Annotated[
    str | None,
    Argument(metavar="[NAME]", help="The device's name, if there are several."),
]


@device.command()
def stop(name: DeviceName = None) -> None:
    """Stop a device until `onstage device clear` is run. With no name, stop all devices."""
    from onstage.cli.device.commands import switches_of

    chosen = switches_of(name, every=True)
    for switches in chosen:
        switches.latch("`onstage device stop` was run")
    if not (running := [switches.name for switches in chosen if switches.in_use]):
        raise OnstageError(
            "the stop is set, but no actor of this user's is driving the device. If a device is "
            "still moving, another user is running it. Run this command as that user"
        )
    print(f"Stopped {', '.join(running)}")


@device.command()
def clear(name: DeviceName = None) -> None:
    """Clear a device's stop. The device then resets and starts moving again."""
    from onstage.cli.device.commands import switches_of

    switches_of(name)[0].clear()


@device.command()
def go(name: DeviceName = None) -> None:
    """Start the next episode of a device that has device.wait_for_person=true."""
    from onstage.cli.device.commands import switches_of

    switches_of(name)[0].go()
