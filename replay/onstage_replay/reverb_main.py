"""The Reverb process. Reverb's interpreter runs this file, so it can't import Onstage."""

import ctypes
import importlib.util
import os
import runpy
import signal
import socket
import sys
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


def confine_to_loopback() -> int:
    """Reverb listens on every interface, with no credentials. Undoes that, and returns its port."""
    ports = []
    for entry in list(Path("/proc/self/fd").iterdir()):
        if entry.is_socket():
            with socket.socket(fileno=os.dup(int(entry.name))) as listener:
                if listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    listener.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
                    ports.append(listener.getsockname()[1])
    return ports[0]


def main() -> None:
    processes = runpy.run_path(sys.argv[1])
    processes["keep_memory_flat"]()
    arguments = processes["adopt"]()
    reverb = load_reverb()
    server = reverb.Server([make_table(reverb, table) for table in arguments["tables"]], 0, None)
    print(confine_to_loopback(), flush=True)
    signal.pause()
    server.Stop()


if __name__ == "__main__":
    main()
