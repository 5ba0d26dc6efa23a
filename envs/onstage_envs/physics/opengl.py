"""Choosing how MuJoCo draws."""

import ctypes.util
import importlib
import os
import sys


def choose_opengl() -> None:
    """With no display, picks a way to draw that needs none."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for backend, library in (("egl", "EGL"), ("osmesa", "OSMesa")):
            if "MUJOCO_GL" not in os.environ and ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
                # MuJoCo reads that as it is imported, which a script that has trained is past.
                if chooser := sys.modules.get("mujoco.rendering.classic.gl_context"):
                    importlib.reload(chooser)
