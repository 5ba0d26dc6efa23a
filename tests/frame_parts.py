"""Snippets of stacked frames that don't compress, so that only storing each once can save room."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from numpy.lib.stride_tricks import sliding_window_view

from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_protos.data.snippets import snippet_dtype, to_columns
from onstage_protos.v1.learner_pb2 import Orders

SIDE, DEPTH = 24, 4
FRAME_BYTES = SIDE * SIDE
SEEN = spaces.Dict(
    camera=spaces.Box(0, 255, (DEPTH, SIDE, SIDE), np.uint8),
    joints=spaces.Box(-1, 1, (3,)),
    wrist=spaces.Box(0, 255, (SIDE, SIDE, DEPTH), np.uint8),
)
SPEC = to_spec(SEEN, spaces.Box(-1, 1, (1,)))
CAMERA, WRIST = "obs.policy.camera", "obs.policy.wrist"


FILM_SHAPE = (128, 128, 3)


def film_frame(number):
    """Noise, but for its first pixel, which says which frame it is."""
    frame = np.random.default_rng(number).integers(256, size=FILM_SHAPE, dtype=np.uint8)
    frame[0, 0] = number
    return frame


class Film(gymnasium.Env):
    """Each episode shows the frames 0 to 49."""

    observation_space = spaces.Box(0, 255, FILM_SHAPE, np.uint8)
    action_space = spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        self._number = 0
        return film_frame(0), {}

    def step(self, action):
        self._number += 1
        return film_frame(self._number), 0.0, self._number == 49, False, {}


def stacked_film():
    return FrameStackObservation(Film(), DEPTH)


def stacked_snippets(count, length=32, seed=0, orders=None):
    """They are numbered by `sequence`."""
    random = np.random.default_rng(seed)
    orders = orders or Orders(snippet_length=length)
    snippets = np.zeros(count, snippet_dtype(SPEC, orders))
    shape = (2, count, orders.snippet_length + DEPTH, SIDE, SIDE)
    camera, wrist = sliding_window_view(random.integers(256, size=shape, dtype="u1"), DEPTH, 2)
    snippets[CAMERA], snippets[WRIST] = np.moveaxis(camera, -1, 2), wrist
    snippets["obs.policy.joints"] = random.normal(size=snippets["obs.policy.joints"].shape)
    snippets["sequence"], snippets["valid"], snippets["version"] = np.arange(count), True, 1
    return snippets


def assert_same(got, sent):
    """Each snippet in `got` is the one in `sent` that has its `sequence`."""
    assert len(got)
    assert got.dtype == sent.dtype
    expected = to_columns(sent[got["sequence"].astype(int)])
    np.testing.assert_equal(to_columns(got) | {"actor": 0}, expected | {"actor": 0})
