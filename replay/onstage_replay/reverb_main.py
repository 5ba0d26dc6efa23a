"""The Reverb process. Reverb's interpreter runs this file, so it can't import Onstage."""

import ctypes
import importlib.util
import itertools
import os
import runpy
import signal
import socket
import struct
import sys
from pathlib import Path
from typing import Any

_CALLBACK_FLAG = b"reverb_callback_executor_num_threads\0"
_CALLBACK_THREADS = 2
_ITS_DEFAULT, _NAME_TO_VALUE = 32, 56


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


def limit_callback_threads(library: str) -> None:
    """Each keeps the last batch that it served, so with Reverb's 32, memory creeps up for hours.

    The library exports no way to set the flag, so this finds its default in memory, by the pointer
    to its name. A build that is laid out otherwise is left as it is.
    """
    parts = {}
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, access = line.split()[:2]
        if line.endswith(os.path.realpath(library)) and access[0] == "r":
            start, end = (int(address, 16) for address in span.split("-"))
            parts[start, access[1] == "w"] = ctypes.string_at(start, end - start)
    names = [
        at + part.find(_CALLBACK_FLAG) for (at, _), part in parts.items() if _CALLBACK_FLAG in part
    ]
    for ((start, writable), part), name in itertools.product(parts.items(), names):
        pointer = part.find(struct.pack("P", name))
        value = pointer + _NAME_TO_VALUE
        if writable and pointer >= 0 and part.startswith(struct.pack("N", _ITS_DEFAULT), value):
            ctypes.c_size_t.from_address(start + value).value = _CALLBACK_THREADS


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
    limit_callback_threads(reverb.__file__)
    server = reverb.Server([make_table(reverb, table) for table in arguments["tables"]], 0, None)
    print(confine_to_loopback(), flush=True)
    signal.pause()
    server.Stop()


if __name__ == "__main__":
    main()
