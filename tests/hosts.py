"""Two machines on one wire: network namespaces that reach nothing but each other."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from harness import ONSTAGE, ROOT, run, succeed


class Host:
    def __init__(self, stack, unshare, ip):
        hold = [*unshare, "sh", "-c", "echo; cat"]
        holder = stack.enter_context(subprocess.Popen(hold, stdin=-1, stdout=-1))
        holder.stdout.readline()
        self.pid, self.ip = holder.pid, ip
        self.enter = ["nsenter", "-t", str(self.pid), "-U", "-n", "--preserve-credentials"]
        self.onstage = [*self.enter, *ONSTAGE]

    def sh(self, command):
        return succeed("sh", "-c", command, program=self.enter).stdout

    def reaches(self, ip, port):
        knock = f"import socket; socket.create_connection(({ip!r}, {port}), 5)"
        return run(sys.executable, "-c", knock, program=self.enter).returncode == 0


@contextlib.contextmanager
def two_hosts(delay=0.0, loss=0.0):
    """Each one's end of the wire is called `wire`. `delay` is that of a round trip."""
    tools = all(map(shutil.which, ("ip", "unshare", "nsenter")))
    if not tools or run("true", program=["unshare", "-rn"]).returncode:
        pytest.skip("needs iproute2 and network namespaces")
    with contextlib.ExitStack() as stack:
        near = Host(stack, ["unshare", "-rn"], "192.0.2.1")
        far = Host(stack, [*near.enter, "unshare", "-n"], "192.0.2.2")
        if delay or loss:
            bad_wire = [sys.executable, ROOT / "tests" / "bad_wire.py", far.pid, delay, loss]
            relay = subprocess.Popen([*near.enter, *map(str, bad_wire)], stdout=-1)
            stack.enter_context(relay)
            stack.callback(relay.kill)
            if not relay.stdout.readline():
                pytest.skip("needs /dev/net/tun")
        else:
            near.sh(f"ip link add name wire type veth peer name wire netns {far.pid}")
        for host in (near, far):
            host.sh(
                f"ip link set lo up && ip addr add {host.ip}/24 dev wire && ip link set wire up"
            )
        yield near, far
