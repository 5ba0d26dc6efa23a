"""Envs that show what evaluation during training does."""

import os
import sys
import time
from pathlib import Path

import numpy as np

from toy_envs import Aim

QUICK = "algo.batch_steps=512", "actor.envs=8", "algo.gamma=0.5", "--actors", 1, "--run-dir", "run"
"""With these, `Aim` is learned in a few thousand steps."""


def _in_the_evaluator():
    return "evaluation" in getattr(sys.modules["__main__"].__spec__, "name", "")


class Troubled(Aim):
    """In the evaluator, it does what the file `trouble` says, for as long as that is there."""

    def step(self, action):
        while _in_the_evaluator() and (how := _trouble()):
            if how == "crash":
                os.abort()
            if how == "raise":
                raise RuntimeError("the gearbox is on fire")
            time.sleep(0.02)
        return super().step(action)


def _trouble():
    try:
        return Path("trouble").read_text()
    except FileNotFoundError:
        return ""


class Careless(Aim):
    """Draws from NumPy's global generator."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + np.random.normal(0, 0.1), *rest


class Licensed(Aim):
    def __init__(self, api_key):
        self.api_key = api_key
