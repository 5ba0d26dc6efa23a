"""Pictures of Gymnax's envs."""

from typing import Any

import gymnasium
import numpy as np

from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

_CLASSIC_STATES = {
    "Acrobot-v1": ("joint_angle1", "joint_angle2", "velocity_1", "velocity_2"),
    "CartPole-v1": ("x", "x_dot", "theta", "theta_dot"),
    "MountainCar-v0": ("position", "velocity"),
    "MountainCarContinuous-v0": ("position", "velocity"),
    "Pendulum-v1": ("theta", "theta_dot"),
}
"""The fields that make up the state of Gymnasium's env of the same name."""


class Painter:
    """Draws the classic control envs with Gymnasium's.

    Gymnax's visualizer would too, but it calls Gym's old API.
    """

    def __init__(self, env: Any, params: Any) -> None:
        self._env, self._params = env, params
        self._twin: Any = None

    def picture(self, state: Any) -> Array:
        name = self._env.name
        if name not in _CLASSIC_STATES:
            return _draw_with_matplotlib(self._env, state, self._params)
        if self._twin is None:
            self._twin = gymnasium.make(name, render_mode="rgb_array").unwrapped
            self._twin.reset(seed=0)
        self._twin.state = np.ravel([getattr(state, field) for field in _CLASSIC_STATES[name]])
        return self._twin.render()

    def close(self) -> None:
        if self._twin is not None:
            self._twin.close()
            self._twin = None


def _draw_with_matplotlib(env: Any, state: Any, params: Any) -> Array:
    from gymnax.visualize import Visualizer
    from matplotlib import pyplot
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    open_before = set(pyplot.get_fignums())
    try:
        if hasattr(env, "render"):
            env.render(state, params)
        else:
            visualizer = Visualizer(env, params, [state])
            visualizer.init()
            if not hasattr(visualizer, "im"):
                raise InputError(f"--video is not available, because Gymnax can't draw {env.name}")
        canvas = FigureCanvasAgg(pyplot.gcf())
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3]
    finally:
        for number in set(pyplot.get_fignums()) - open_before:
            pyplot.close(number)
