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


def draw(env: Any, state: Any, params: Any) -> Array:
    if env.name in _CLASSIC_STATES:
        return _draw_with_gymnasium(env.name, state)
    return _draw_with_matplotlib(env, state, params)


def _draw_with_gymnasium(name: str, state: Any) -> Array:
    """Gymnax's visualizer would too, but it calls Gym's old API."""
    with gymnasium.make(name, render_mode="rgb_array") as made:
        twin: Any = made.unwrapped
        twin.reset(seed=0)
        twin.state = np.array([getattr(state, field) for field in _CLASSIC_STATES[name]]).ravel()
        return twin.render()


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
                raise InputError(f"--video can't be made: Gymnax can't draw {env.name}")
        canvas = FigureCanvasAgg(pyplot.gcf())
        canvas.draw()
        return np.array(canvas.buffer_rgba())[..., :3]
    finally:
        for number in set(pyplot.get_fignums()) - open_before:
            pyplot.close(number)
