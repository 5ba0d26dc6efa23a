"""Small legged envs, and robots that are laid out as makers' files are."""

from pathlib import Path

import numpy as np

from onstage_actors.collect.rollout import stack
from onstage_envs.registry import parse_env

TASKS = ("joystick", "getup", "jump")
EXACT = {"noise": 0, "randomize": False}


def build(task="joystick", count=4, seed=0, **settings):
    env = parse_env({"id": task, **settings}).build(count)
    env.reset(seed)
    return env


def actions(steps, count=4, size=0.3, joints=12):
    return np.random.default_rng(1).uniform(-size, size, (steps, count, joints))


def play(env, steps=30, size=0.3):
    drawn = actions(steps, env.count, size, env.spec.action.size)
    return stack([env.step(action) for action in drawn])


def earned(term, task="joystick", steps=30, size=0.3, **settings):
    """[steps, envs]: what one term paid, at a scale of 1."""
    env = build(task, rewards={term: 1}, **settings)
    return np.diff(play(env, steps, size).metrics[f"reward_{term}"], axis=0, prepend=0)


def _leg(name, x, y):
    return f"""
      <body name="{name}_hip" pos="{0.2 * x} {0.05 * y} 0">
        <inertial pos="0 0 0" mass="0.7" diaginertia="0.001 0.001 0.001"/>
        <joint name="{name}_abduct" class="abduction" axis="{y} 0 0"/>
        <body name="{name}_thigh" pos="0 {0.09 * y} 0">
          <joint name="{name}_swing" class="hip"/>
          <geom class="collision" type="cylinder" size="0.04 0.02" quat="1 1 0 0"/>
          <geom class="collision" type="box" size="0.015 0.012 0.1" pos="0 0 -0.1"/>
          <body name="{name}_calf" pos="0 0 -0.22">
            <joint name="{name}_bend" class="knee"/>
            <geom class="collision" type="capsule" size="0.012" fromto="0 0 0 0 0 -0.19"/>
            <geom name="{name}" class="foot"/>
          </body>
        </body>
      </body>"""


def write_menagerie_robot(changes=()):
    """Returns its scene file. `changes` are pairs of texts to replace, in the robot's own file."""
    legs = {"RR": (-1, -1), "FR": (1, -1), "FL": (1, 1), "RL": (-1, 1)}
    motors = (
        f'<motor class="{kind}" name="{leg}_{joint}" joint="{leg}_{joint}"/>'
        for joint, kind in (("bend", "knee"), ("abduct", "dog"), ("swing", "dog"))
        for leg in legs
    )
    text = f"""<mujoco model="dog">
  <compiler angle="radian" meshdir="assets" autolimits="true"/>
  <option cone="elliptic" impratio="100"/>
  <default>
    <default class="dog">
      <geom friction="0.6" margin="0.001" condim="1"/>
      <joint axis="0 1 0" damping="2" armature="0.01" frictionloss="0.2"/>
      <motor ctrlrange="-24 24"/>
      <default class="abduction"><joint range="-1 1"/></default>
      <default class="hip"><joint range="-1.5 3.5"/></default>
      <default class="knee"><joint range="-2.7 -0.85"/>
        <motor ctrlrange="-20 20" gear="2"/>
      </default>
      <default class="visual"><geom type="mesh" contype="0" conaffinity="0" group="2"/></default>
      <default class="collision">
        <geom group="3" mass="0.4"/>
        <default class="foot">
          <geom size="0.022" pos="0 0 -0.22" priority="1" solimp="0.015 1 0.022" condim="6"/>
        </default>
      </default>
    </default>
  </default>
  <asset><mesh file="trunk.obj"/></asset>
  <worldbody>
    <body name="trunk" pos="0 0 0.45" childclass="dog">
      <inertial pos="0.02 0 0" mass="7" diaginertia="0.03 0.1 0.11"/>
      <freejoint/>
      <site name="imu"/>
      <geom class="visual" mesh="trunk"/>
      <geom class="collision" type="box" size="0.19 0.05 0.055"/>
      {"".join(_leg(name, *place) for name, place in legs.items())}
    </body>
  </worldbody>
  <actuator>{"".join(motors)}</actuator>
  <sensor><gyro site="imu"/></sensor>
  <keyframe><key name="home" qpos="0 0 0.28 1 0 0 0 {"0 0.9 -1.8 " * 4}"/></keyframe>
</mujoco>"""
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    folder = Path("my dog")
    (folder / "assets").mkdir(parents=True, exist_ok=True)
    corners = [(x, y, z) for x in (-0.2, 0.2) for y in (-0.05, 0.05) for z in (-0.05, 0.05)]
    faces = "1 2 4 3", "5 7 8 6", "1 5 6 2", "3 4 8 7", "1 3 7 5", "2 6 8 4"
    lines = [*(f"v {x} {y} {z}" for x, y, z in corners), *(f"f {face}" for face in faces)]
    (folder / "assets" / "trunk.obj").write_text("\n".join(lines))
    (folder / "dog.xml").write_text(text)
    (folder / "scene.xml").write_text("""<mujoco model="dog scene">
  <include file="dog.xml"/>
  <asset>
    <texture type="skybox" builtin="gradient" width="32" height="192"/>
    <texture type="2d" name="groundplane" builtin="checker" width="32" height="32"/>
    <material name="groundplane" texture="groundplane"/>
  </asset>
  <worldbody>
    <light pos="0 0 1.5" directional="true"/>
    <geom name="floor" size="0 0 0.05" type="plane" material="groundplane"/>
    <body name="ball" pos="1 0 0.1"><freejoint/><geom size="0.1"/></body>
  </worldbody>
</mujoco>""")
    return str(folder / "scene.xml")


def _urdf_link(name, mass, shape="", at="0 0 0"):
    collision = f'<collision><origin xyz="{at}"/><geometry>{shape}</geometry></collision>'
    inertia = " ".join(f'i{axes}="{0.005 * mass * (axes[0] == axes[1])}"' for axes in _PRODUCTS)
    return f"""<link name="{name}">
  <inertial><origin xyz="{at}"/><mass value="{mass}"/><inertia {inertia}/></inertial>
  <visual><geometry><mesh filename="package://walker/meshes/{name}.dae"/></geometry></visual>
  {collision if shape else ""}</link>"""


def _urdf_joint(parent, child, at, axis=None, span=(-2, 2), effort=30):
    motion = f'<axis xyz="{axis}"/><limit lower="{span[0]}" upper="{span[1]}" effort="{effort}"/>'
    return f"""<joint name="{child}_joint" type="{"revolute" if axis else "fixed"}">
  <parent link="{parent}"/><child link="{child}"/><origin xyz="{at}"/>{motion if axis else ""}
  </joint>"""


_PRODUCTS = ("xx", "yy", "zz", "xy", "xz", "yz")
X, Y, Z = "1 0 0", "0 1 0", "0 0 1"


def _write_urdf(parts):
    path = Path("walker", "urdf", "walker.urdf")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'<robot name="walker">{"".join(parts)}</robot>')
    return str(path)


def write_urdf_animal(rows=2, scale=1.0):
    """With straight legs, fixed feet, and meshes that are not there. Lengths are times `scale`."""
    s, kg, nm = scale, scale**3, 30 * scale**4
    parts = [
        _urdf_link("trunk", 3 * rows * kg, f'<box size="{0.2 * rows * s} {0.1 * s} {0.1 * s}"/>')
    ]
    for row in range(rows):
        for side, y in (("right", -s), ("left", s)):
            hip, thigh, shin, foot = (f"{side}{row}_{n}" for n in ("hip", "thigh", "shin", "foot"))
            x, down, middle = 0.4 * s * ((rows - 1) / 2 - row), f"0 0 {-0.2 * s}", f"0 0 {-0.1 * s}"
            rod = f'<cylinder radius="{0.015 * s}" length="{0.17 * s}"/>'
            parts += [
                _urdf_link(hip, 0.6 * kg),
                _urdf_joint("trunk", hip, f"{x} {0.05 * y} 0", X, (-1, 1), nm),
                _urdf_link(thigh, 0.9 * kg, rod, middle),
                _urdf_joint(hip, thigh, f"0 {0.08 * y} 0", Y, (-1.5, 3), nm),
                _urdf_link(shin, 0.2 * kg, rod, middle),
                _urdf_joint(thigh, shin, down, Y, (-2.7, -0.5), 1.5 * nm),
                _urdf_link(foot, 0.05 * kg, f'<sphere radius="{0.02 * s}"/>'),
                _urdf_joint(shin, foot, down),
            ]
    return _write_urdf(parts)


def write_urdf_humanoid():
    """Its root is the chest, so the legs hang from a waist. Its hands reach below its hips."""
    rod = '<cylinder radius="0.035" length="0.24"/>'
    parts = [
        _urdf_link("chest", 10, '<box size="0.15 0.22 0.3"/>', "0 0 0.15"),
        _urdf_link("pelvis", 4, '<sphere radius="0.06"/>'),
        _urdf_joint("chest", "pelvis", "0 0 -0.05", Z),
    ]
    for side, y in (("left", 1), ("right", -1)):
        chain = [
            ("hip_yaw", 0.5, f"0 {0.1 * y} -0.05", Z, (-1, 1), "", "0 0 0"),
            ("hip_roll", 0.5, "0 0 0", X, (-0.6, 0.6), "", "0 0 0"),
            ("thigh", 2.5, "0 0 0", Y, (-2, 1), rod, "0 0 -0.15"),
            ("knee", 1.5, "0 0 -0.3", Y, (-0.1, 2.5), rod, "0 0 -0.15"),
            ("ankle", 0.1, "0 0 -0.3", Y, (-1, 0.7), "", "0 0 0"),
            ("foot", 0.5, "0 0 0", X, (-0.4, 0.4), '<box size="0.2 0.08 0.02"/>', "0.03 0 -0.04"),
        ]
        parent = "pelvis"
        for name, mass, place, axis, span, shape, at in chain:
            child = f"{side}_{name}"
            parts += [
                _urdf_link(child, mass, shape, at),
                _urdf_joint(parent, child, place, axis, span, 90),
            ]
            parent = child
        parts += [
            _urdf_link(f"{side}_arm", 1, rod, "0 0 -0.12"),
            _urdf_joint("chest", f"{side}_arm", f"0 {0.2 * y} 0.28", Y, effort=20),
            _urdf_link(f"{side}_elbow", 0.6, rod, "0 0 -0.12"),
            _urdf_joint(f"{side}_arm", f"{side}_elbow", "0 0 -0.25", Y, effort=5),
        ]
    return _write_urdf(parts)
