<!-- A 12 kg quadruped with plain three-joint legs, of the size of a Unitree Go1. -->
<mujoco model="serial">
  <compiler angle="radian"/>
  <option integrator="Euler">
    <flag eulerdamp="disable"/>
  </option>

  <default>
    <joint axis="0 1 0" damping="0.05" armature="0.01" frictionloss="0.05"/>
    <geom type="capsule" contype="0" conaffinity="0" rgba="0.8 0.82 0.85 1"/>
    <position kp="40" kv="1" forcerange="-24 24"/>
    <default class="motors"><geom size="0.04" mass="0.7" rgba="0.2 0.22 0.25 1"/></default>
    <default class="shoulder"><geom type="sphere" size="0.04" mass="0.6" contype="1" rgba="0.2 0.22 0.25 1"/></default>
    <default class="thigh"><geom fromto="0 0 0 0 0 -0.21" size="0.018" mass="0.25"/></default>
    <default class="knee"><geom type="sphere" size="0.022" mass="0.03" contype="1" rgba="0.2 0.22 0.25 1"/></default>
    <default class="shin"><geom fromto="0 0 0 0 0 -0.21" size="0.011" mass="0.11"/></default>
    <default class="foot">
      <geom type="sphere" size="0.023" pos="0 0 -0.21" mass="0.06" contype="1" solref="0.01 1" rgba="0.12 0.12 0.12 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base" pos="0 0 0.28">
      <freejoint/>
      <geom type="box" size="0.19 0.055 0.055" mass="5" contype="1" rgba="0.3 0.55 0.85 1"/>
      <geom type="box" pos="0.22 0 0.01" size="0.04 0.035 0.035" mass="0" rgba="0.1 0.1 0.1 1"/>
      <body name="fl_hip" pos="0.19 0.05 0">
        <joint name="fl_roll" axis="1 0 0" range="-0.85 0.85"/>
        <geom class="motors" fromto="0 0 0 0 0.04 0"/>
        <body name="fl_thigh" pos="0 0.08 0">
          <joint name="fl_thigh" range="-0.7 4.2"/>
          <geom class="shoulder"/>
          <geom class="thigh"/>
          <body name="fl_shin" pos="0 0 -0.21">
            <joint name="fl_knee" range="-2.8 -0.8"/>
            <geom class="knee"/>
            <geom class="shin"/>
            <geom name="fl_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="fr_hip" pos="0.19 -0.05 0">
        <joint name="fr_roll" axis="1 0 0" range="-0.85 0.85"/>
        <geom class="motors" fromto="0 0 0 0 -0.04 0"/>
        <body name="fr_thigh" pos="0 -0.08 0">
          <joint name="fr_thigh" range="-0.7 4.2"/>
          <geom class="shoulder"/>
          <geom class="thigh"/>
          <body name="fr_shin" pos="0 0 -0.21">
            <joint name="fr_knee" range="-2.8 -0.8"/>
            <geom class="knee"/>
            <geom class="shin"/>
            <geom name="fr_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rl_hip" pos="-0.19 0.05 0">
        <joint name="rl_roll" axis="1 0 0" range="-0.85 0.85"/>
        <geom class="motors" fromto="0 0 0 0 0.04 0"/>
        <body name="rl_thigh" pos="0 0.08 0">
          <joint name="rl_thigh" range="-0.7 4.2"/>
          <geom class="shoulder"/>
          <geom class="thigh"/>
          <body name="rl_shin" pos="0 0 -0.21">
            <joint name="rl_knee" range="-2.8 -0.8"/>
            <geom class="knee"/>
            <geom class="shin"/>
            <geom name="rl_foot" class="foot"/>
          </body>
        </body>
      </body>
      <body name="rr_hip" pos="-0.19 -0.05 0">
        <joint name="rr_roll" axis="1 0 0" range="-0.85 0.85"/>
        <geom class="motors" fromto="0 0 0 0 -0.04 0"/>
        <body name="rr_thigh" pos="0 -0.08 0">
          <joint name="rr_thigh" range="-0.7 4.2"/>
          <geom class="shoulder"/>
          <geom class="thigh"/>
          <body name="rr_shin" pos="0 0 -0.21">
            <joint name="rr_knee" range="-2.8 -0.8"/>
            <geom class="knee"/>
            <geom class="shin"/>
            <geom name="rr_foot" class="foot"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <actuator>
    <position joint="fl_roll"/>
    <position joint="fl_thigh"/>
    <position joint="fl_knee"/>
    <position joint="fr_roll"/>
    <position joint="fr_thigh"/>
    <position joint="fr_knee"/>
    <position joint="rl_roll"/>
    <position joint="rl_thigh"/>
    <position joint="rl_knee"/>
    <position joint="rr_roll"/>
    <position joint="rr_thigh"/>
    <position joint="rr_knee"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.28 1 0 0 0  0 0.93 -1.86  0 0.93 -1.86  0 0.93 -1.86  0 0.93 -1.86"/>
  </keyframe>
</mujoco>
