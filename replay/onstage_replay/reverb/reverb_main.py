"""The Reverb process. Reverb's interpreter runs this file, so it can't import Onstage."""

import ctypes
import importlib.util
import mmap
import os
import re
import runpy
import signal
import socket
import sys
import tempfile
from pathlib import Path
from typing import Any


def load_reverb() -> Any:
    """Loads Reverb's compiled server without TensorFlow's Python half.

    `import reverb` takes seconds and half a gigabyte, nearly all for code that a server never
    calls. This takes a fifth of a second and 70 MB.
    """
    folders = {}
    for package in ("tensorflow", "reverb"):
        found = importlib.util.find_spec(package)
        if found is None or found.origin is None:
            sys.exit(f"{sys.executable} has no package '{package}'")
        folders[package] = Path(found.origin).parent
    ctypes.CDLL(str(folders["tensorflow"] / "libtensorflow_framework.so.2"))
    spec = importlib.util.spec_from_file_location("libpybind", folders["reverb"] / "libpybind.so")
    assert spec is not None
    return importlib.util.module_from_spec(spec)


def make_table(reverb: Any, table: dict[str, Any]) -> Any:
    selectors = {
        "fifo": reverb.FifoSelector,
        "uniform": reverb.UniformSelector,
        "prioritized": lambda: reverb.PrioritizedSelector(1.0),
        "min_heap": lambda: reverb.HeapSelector(True),
    }
    limits = ("samples_per_insert", "min_size_to_sample", "min_surplus", "max_surplus")
    return reverb.Table(
        name=table["name"],
        sampler=selectors[table["sampler"]](),
        remover=selectors[table["remover"]](),
        max_size=table["max_size"],
        max_times_sampled=table["max_times_sampled"],
        rate_limiter=reverb.RateLimiter(*(table[limit] for limit in limits)),
        extensions=[],
        signature=None,
    )


def listen_on_unix_sockets() -> None:
    """Turns the `[::]:PORT` that Reverb listens on into `unix:PORT`, a file in the working folder.

    The address is compiled in, with no credentials, and any user could reach a TCP port however
    briefly it was open. So the text is changed in this process's copy of the library.
    """
    old, new = b"[::]:\0", b"unix:\0"
    places = []
    for mapping in Path("/proc/self/maps").read_bytes().splitlines():
        span, access = mapping.split()[:2]
        if mapping.endswith(b"/libpybind.so") and access.startswith(b"r"):
            start, end = (int(edge, 16) for edge in span.split(b"-"))
            found = re.finditer(re.escape(old), ctypes.string_at(start, end - start))
            places += [start + match.start() for match in found]
    if len(places) != 1:
        sys.exit(f"{sys.executable} has a build of Reverb that can't be closed to other users")
    (place,) = places
    within_page = place % mmap.PAGESIZE
    pages = ctypes.c_void_p(place - within_page), ctypes.c_size_t(within_page + len(new))
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_WRITE):
        sys.exit(f"can't close Reverb to other users: {os.strerror(ctypes.get_errno())}")
    ctypes.memmove(place, new, len(new))
    libc.mprotect(*pages, mmap.PROT_READ | mmap.PROT_EXEC)


def serve_privately(reverb: Any, tables: list[Any]) -> tuple[Any, int]:
    """Returns the server, and a descriptor of its socket's file, which is the only way to it.

    The file is deleted at once, so nothing is left behind however the process ends.
    """
    listen_on_unix_sockets()
    with tempfile.TemporaryDirectory(prefix="onstage-reverb-") as folder:
        os.chdir(folder)
        server = reverb.Server(tables, 0, None)
        return server, os.open("0", os.O_PATH)


def main() -> None:
    processes = runpy.run_path(sys.argv[1])
    processes["keep_memory_flat"]()
    arguments = processes["adopt"]()
    reverb = load_reverb()
    tables = [make_table(reverb, table) for table in arguments["tables"]]
    server, socket_file = serve_privately(reverb, tables)
    with socket.socket(fileno=arguments["parent"]) as parent:
        socket.send_fds(parent, [b"ready"], [socket_file])
    signal.pause()
    server.Stop()


if __name__ == "__main__":
    main()
