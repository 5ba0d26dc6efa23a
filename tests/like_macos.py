"""Runs `onstage ARGS` with what macOS lacks taken away, and with no Reverb.

There, shared memory has no inode, can't be locked, has a short name, and is sized only once.
"""

import _posixshmem
import errno
import fcntl
import os
import platform
import sys
from pathlib import Path

_LONGEST_NAME, _PAGE = 31, 16384

real_open, real_truncate, real_stat = _posixshmem.shm_open, os.ftruncate, os.fstat


def is_shared_memory(descriptor):
    number = descriptor if isinstance(descriptor, int) else descriptor.fileno()
    return Path(f"/proc/self/fd/{number}").readlink().is_relative_to("/dev/shm")


def fail(number):
    raise OSError(number, os.strerror(number))


def shm_open(name, *rest):
    return fail(errno.ENAMETOOLONG) if len(name) > _LONGEST_NAME else real_open(name, *rest)


def ftruncate(descriptor, size):
    if is_shared_memory(descriptor):
        if real_stat(descriptor).st_size:
            fail(errno.EINVAL)
        size = -(-size // _PAGE) * _PAGE
    real_truncate(descriptor, size)


def fstat(descriptor):
    mode, _inode, *rest = found = real_stat(descriptor)
    return os.stat_result((mode, 0, *rest)) if is_shared_memory(descriptor) else found


def not_for_shared_memory(lock):
    return lambda file, *rest: fail(errno.ENOTSUP) if is_shared_memory(file) else lock(file, *rest)


if __name__ == "__main__":
    _posixshmem.shm_open, os.ftruncate, os.fstat = shm_open, ftruncate, fstat
    fcntl.flock, fcntl.lockf, os.lockf = map(
        not_for_shared_memory, (fcntl.flock, fcntl.lockf, os.lockf)
    )
    del os.posix_fallocate, os.sched_getaffinity, os.sched_setscheduler, os.SCHED_RESET_ON_FORK
    del fcntl.F_SETSIG
    platform.system, platform.machine = lambda: "Darwin", lambda: "arm64"
    del os.O_PATH
    sys.modules["uv"] = None
    if sys.argv[1] != "train":  # The others need only the base install.
        sys.modules.update(dict.fromkeys(("torch", "onnx", "tensorboard", "psutil")))

    from onstage.cli import main

    main()
