"""Runs Python code with the modules and names that Windows lacks taken away.

Libraries that would take another way there are imported first.
"""

import os
import platform
import signal
import subprocess  # noqa: F401
import sys

import onnxruntime  # noqa: F401
import platformdirs  # noqa: F401

if __name__ == "__main__":
    lacking = ("fcntl", "termios", "tty", "pty", "resource", "grp", "pwd", "_posixshmem")
    sys.modules.update(dict.fromkeys(lacking))
    del os.geteuid, os.getuid, os.killpg, os.nice, os.sched_getaffinity, os.O_PATH, os.fchmod
    del signal.SIGHUP, signal.SIGKILL, signal.SIGQUIT, signal.SIGTSTP, signal.SIGCONT
    platform.system = lambda: "Windows"
    code, sys.argv[1:] = sys.argv[1], sys.argv[2:]
    exec(code)
