"""A pendulum whose motor is too weak to lift it: the rig's task, and its simulator."""

import math
from typing import Any

from onstage_envs.action_history import HistorySettings
from onstage_envs.env import Env
from onstage_envs.physics.settings import TaskSettings
from onstage_envs.physics.task import Fields, Outcome, Random, Task, View
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array

EPISODE_LENGTH, HELD_STEPS = 300, 100
"""At 50 Hz. A success is up for all of the last two seconds."""
_UP = math.cos(math.radians(15))

MJCF = """
<mujoco>
  <option timestep="0.002"><flag contact="disable"/></option>
  <worldbody>
    <light pos="0 -2 2" dir="0 1 -1"/>
    <geom type="box" size="1.5 .01 1.5" pos="0 .1 .5" rgba=".8 .82 .85 1"/>
    <geom type="box" size=".02 .02 .25" pos="0 .05 .25" rgba=".3 .3 .35 1"/>
    <body pos="0 0 .5">
      <joint name="hinge" axis="0 1 0" damping="0.002" armature="0.0005"/>
      <geom type="capsule" fromto="0 0 0 0 0 .3" size=".008" mass=".03" rgba=".2 .4 .7 1"/>
      <geom type="sphere" pos="0 0 .3" size=".03" mass=".15" rgba=".9 .45 .2 1"/>
    </body>
  </worldbody>
  <actuator><motor joint="hinge" gear="0.25" ctrlrange="-1 1"/></actuator>
</mujoco>
"""


def observe(xp: Any, angle: Array, speed: Array) -> Array:
    """The angle is from upright."""
    return xp.stack([xp.cos(angle), xp.sin(angle), speed], -1)


def reward(xp: Any, angle: Array, speed: Array, action: Array) -> Array:
    """From 0 to 1."""
    height = (1 + xp.cos(angle)) / 2
    calm = (1 + xp.exp(-speed * speed / 25)) / 2
    return (height + height**16) / 2 * calm * (1 - 0.2 * action * action)


def held(xp: Any, before: Array, angle: Array) -> Array:
    """For how many steps in a row the pendulum has been upright."""
    return (before + 1) * (xp.cos(angle) > _UP)


class SwingUp(Task):
    substeps, episode_length = 10, EPISODE_LENGTH
    view = View(distance=1.2, height=0.5, elevation=0)

    def __init__(self) -> None:
        import mujoco

        self.model = mujoco.MjModel.from_xml_string(MJCF)

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        shape = (len(envs), 1)
        return math.pi + random.uniform(-0.2, 0.2, shape), random.uniform(-1, 1, shape)

    def begin(self, xp: Any, random: Random, data: Fields) -> Fields:
        return {"held": xp.zeros(len(data["qpos"]))}

    def judge(self, xp: Any, random: Random, carry: Fields, data: Fields, action: Array) -> Outcome:
        angle, speed = data["qpos"][:, 0], data["qvel"][:, 0]
        carry = {"held": held(xp, carry["held"], angle)}
        return Outcome(reward(xp, angle, speed, action[:, 0]), xp.zeros(len(angle), bool), carry)

    def observe(self, xp: Any, random: Random, carry: Fields, data: Fields) -> Observations:
        return {"policy": observe(xp, data["qpos"][:, 0], data["qvel"][:, 0])}

    def figures(self, xp: Any, carry: Fields, diverged: Array) -> Fields:
        return {"success": carry["held"] >= HELD_STEPS}

    def controller(self) -> dict[str, Any]:
        return {"control_hz": 50}


class SwingUpSettings(TaskSettings, HistorySettings):
    def task(self, count: int = 1) -> Task:
        return SwingUp()

    def build(self, count: int, threads: int = 1, render: bool = False) -> Env:
        return self.with_history(super().build(count, threads, render))
