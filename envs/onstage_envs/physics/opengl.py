"""Chooses MuJoCo's OpenGL back end."""

import ctypes.util
import importlib
import os
import sys


def choose_opengl() -> None:
    """If there is no display, picks a headless back end."""
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        for backend, library in (("egl", "EGL"), ("osmesa", "OSMesa")):
            if "MUJOCO_GL" not in os.environ and ctypes.util.find_library(library):
                os.environ["MUJOCO_GL"] = backend
                # MuJoCo reads the variable on import, and training may have imported it already.
                if chooser := sys.modules.get("mujoco.rendering.classic.gl_context"):
                    importlib.reload(chooser)
