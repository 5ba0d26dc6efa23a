"""Choosing how MuJoCo draws."""

import ctypes.util
import os
import sys


def choose_opengl() -> None:
    """With no display, picks a way to draw that needs none. MuJoCo reads this as it is imported."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for backend, library in (("egl", "EGL"), ("osmesa", "OSMesa")):
            if "MUJOCO_GL" not in os.environ and ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
