"""Carries packets between two network namespaces, late and not all of them.

Many kernels lack netem. It runs in one namespace, and is given a process in the other.
"""

import contextlib
import fcntl
import os
import random
import select
import struct
import subprocess
import sys
import time
from collections import deque

TUNSETIFF, BARE_TUN = 0x400454CA, 0x1001


def make_end():
    end = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(end, TUNSETIFF, struct.pack("16sH22x", b"wire", BARE_TUN))
    return end


def main(other, delay, loss):
    far = make_end()
    subprocess.run(["ip", "link", "set", "wire", "netns", other], check=True)
    near = make_end()
    print(flush=True)
    chance, on_the_way = random.Random(0), deque()
    while True:
        pause = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
        for end in select.select([near, far], [], [], pause)[0]:
            packet = os.read(end, 1 << 16)
            if chance.random() >= loss:
                on_the_way.append((time.monotonic() + delay / 2, near + far - end, packet))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            with contextlib.suppress(OSError):  # That end is not up yet.
                os.write(*on_the_way.popleft()[1:])


if __name__ == "__main__":
    main(sys.argv[1], *map(float, sys.argv[2:]))
