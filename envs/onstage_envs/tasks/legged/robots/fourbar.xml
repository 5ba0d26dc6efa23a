<!--
A 14 kg quadruped whose legs are four-bar linkages, drawn at rest, 0.09 m high.

Each hip rolls, and holds two motors on one axis. They turn the thigh and the crank (0.125 m), which
carry the shin and the rod (0.21 m), which meet at the foot. Turning them together swings the leg,
and apart lengthens it. A `_toggle` joint reads the angle between crank and rod: at 180 degrees the
leg is straight, and snaps through.
-->
<mujoco model="fourbar">
  <compiler angle="radian"/>
  <option integrator="Euler">
    <flag eulerdamp="disable"/>
  </option>

  <default>
    <joint axis="0 1 0" damping="0.01" armature="0.001"/>
    <geom type="capsule" size="0.011" mass="0.08" contype="0" conaffinity="0" rgba="0.8 0.82 0.85 1"/>
    <position kp="20" kv="1" forcerange="-9 9"/>
    <equality solref="0.008 1" solimp="0.98 0.995 0.001"/>
    <default class="driven"><joint damping="0.02" armature="0.01" frictionloss="0.05"/></default>
    <default class="knee"><joint axis="0 -1 0" ref="0.424331" range="0.15 6.13"/></default>
    <default class="toggle"><joint ref="0.424331"/></default>
    <default class="motors"><geom size="0.035" mass="0.9" rgba="0.2 0.22 0.25 1"/></default>
    <default class="bumper"><geom type="sphere" size="0.018" mass="0" contype="1" rgba="0.2 0.22 0.25 1"/></default>
    <default class="thigh"><geom fromto="0 0 0 0.099151 0 0.076119"/></default>
    <default class="shin"><geom fromto="0 0 0 -0.099151 0 -0.185119"/></default>
    <default class="crank"><geom fromto="0 0 0 -0.099151 0 0.076119" rgba="0.3 0.55 0.85 1"/></default>
    <default class="rod"><geom fromto="0 0 0 0.099151 0 -0.185119" rgba="0.3 0.55 0.85 1"/></default>
    <default class="foot">
      <geom type="sphere" size="0.046" pos="-0.099151 0 -0.185119" mass="0.12" contype="1" solref="0.01 1" rgba="0.12 0.12 0.12 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base" pos="0 0 0.09">
      <freejoint/>
      <geom type="box" size="0.17 0.08 0.05" mass="8.64" contype="1" rgba="0.95 0.55 0.15 1"/>
      <geom type="box" pos="0.17 0 0.01" size="0.004 0.045 0.012" mass="0" rgba="0.1 0.1 0.1 1"/>
      <body name="fl_hip" pos="0.162 0.06 0.065">
        <joint name="fl_roll" class="driven" axis="1 0 0" range="-0.5 1.4"/>
        <geom class="motors" fromto="0 0 0 0 0.04 0"/>
        <geom class="bumper" pos="0 0.04 0" size="0.035"/>
        <body name="fl_thigh" pos="0 0.07 0">
          <joint name="fl_thigh" class="driven" range="-2.4 3.6"/>
          <geom class="thigh"/>
          <geom class="bumper" pos="0.099151 0 0.076119"/>
          <body name="fl_shin" pos="0.099151 0 0.076119">
            <joint name="fl_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="fl_foot" class="foot"/>
          </body>
        </body>
        <body name="fl_crank" pos="0 0.07 0">
          <joint name="fl_crank" class="driven" range="-3.6 2.4"/>
          <geom class="crank"/>
          <geom class="bumper" pos="-0.099151 0 0.076119"/>
          <body name="fl_rod" pos="-0.099151 0 0.076119">
            <joint name="fl_toggle" class="toggle"/>
            <geom class="rod"/>
          </body>
        </body>
      </body>
      <body name="fr_hip" pos="0.162 -0.06 0.065">
        <joint name="fr_roll" class="driven" axis="1 0 0" range="-1.4 0.5"/>
        <geom class="motors" fromto="0 0 0 0 -0.04 0"/>
        <geom class="bumper" pos="0 -0.04 0" size="0.035"/>
        <body name="fr_thigh" pos="0 -0.07 0">
          <joint name="fr_thigh" class="driven" range="-2.4 3.6"/>
          <geom class="thigh"/>
          <geom class="bumper" pos="0.099151 0 0.076119"/>
          <body name="fr_shin" pos="0.099151 0 0.076119">
            <joint name="fr_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="fr_foot" class="foot"/>
          </body>
        </body>
        <body name="fr_crank" pos="0 -0.07 0">
          <joint name="fr_crank" class="driven" range="-3.6 2.4"/>
          <geom class="crank"/>
          <geom class="bumper" pos="-0.099151 0 0.076119"/>
          <body name="fr_rod" pos="-0.099151 0 0.076119">
            <joint name="fr_toggle" class="toggle"/>
            <geom class="rod"/>
          </body>
        </body>
      </body>
      <body name="rl_hip" pos="-0.162 0.06 0.065">
        <joint name="rl_roll" class="driven" axis="1 0 0" range="-0.5 1.4"/>
        <geom class="motors" fromto="0 0 0 0 0.04 0"/>
        <geom class="bumper" pos="0 0.04 0" size="0.035"/>
        <body name="rl_thigh" pos="0 0.07 0">
          <joint name="rl_thigh" class="driven" range="-2.4 3.6"/>
          <geom class="thigh"/>
          <geom class="bumper" pos="0.099151 0 0.076119"/>
          <body name="rl_shin" pos="0.099151 0 0.076119">
            <joint name="rl_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="rl_foot" class="foot"/>
          </body>
        </body>
        <body name="rl_crank" pos="0 0.07 0">
          <joint name="rl_crank" class="driven" range="-3.6 2.4"/>
          <geom class="crank"/>
          <geom class="bumper" pos="-0.099151 0 0.076119"/>
          <body name="rl_rod" pos="-0.099151 0 0.076119">
            <joint name="rl_toggle" class="toggle"/>
            <geom class="rod"/>
          </body>
        </body>
      </body>
      <body name="rr_hip" pos="-0.162 -0.06 0.065">
        <joint name="rr_roll" class="driven" axis="1 0 0" range="-1.4 0.5"/>
        <geom class="motors" fromto="0 0 0 0 -0.04 0"/>
        <geom class="bumper" pos="0 -0.04 0" size="0.035"/>
        <body name="rr_thigh" pos="0 -0.07 0">
          <joint name="rr_thigh" class="driven" range="-2.4 3.6"/>
          <geom class="thigh"/>
          <geom class="bumper" pos="0.099151 0 0.076119"/>
          <body name="rr_shin" pos="0.099151 0 0.076119">
            <joint name="rr_knee" class="knee"/>
            <geom class="shin"/>
            <geom name="rr_foot" class="foot"/>
          </body>
        </body>
        <body name="rr_crank" pos="0 -0.07 0">
          <joint name="rr_crank" class="driven" range="-3.6 2.4"/>
          <geom class="crank"/>
          <geom class="bumper" pos="-0.099151 0 0.076119"/>
          <body name="rr_rod" pos="-0.099151 0 0.076119">
            <joint name="rr_toggle" class="toggle"/>
            <geom class="rod"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <connect body1="fl_rod" body2="fl_shin" anchor="0.099151 0 -0.185119"/>
    <connect body1="fr_rod" body2="fr_shin" anchor="0.099151 0 -0.185119"/>
    <connect body1="rl_rod" body2="rl_shin" anchor="0.099151 0 -0.185119"/>
    <connect body1="rr_rod" body2="rr_shin" anchor="0.099151 0 -0.185119"/>
  </equality>

  <actuator>
    <position joint="fl_roll"/>
    <position joint="fl_thigh"/>
    <position joint="fl_crank"/>
    <position joint="fr_roll"/>
    <position joint="fr_thigh"/>
    <position joint="fr_crank"/>
    <position joint="rl_roll"/>
    <position joint="rl_thigh"/>
    <position joint="rl_crank"/>
    <position joint="rr_roll"/>
    <position joint="rr_thigh"/>
    <position joint="rr_crank"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0.13 1 0 0 0
      0 0.485499 0.774533 -0.485499 0.774533
      0 0.485499 0.774533 -0.485499 0.774533
      0 0.485499 0.774533 -0.485499 0.774533
      0 0.485499 0.774533 -0.485499 0.774533"/>
  </keyframe>
</mujoco>
