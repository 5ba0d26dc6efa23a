env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "joystick"
  # Physics for built-in tasks. auto: a GPU's, if any, for 1,024+ envs.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # An observation or reward larger than this ends its episode as diverged.
  value_limit: 1000000.0
  # fourbar, serial, or the path of an MJCF file.
  robot: "fourbar"
  # Its base's body. null: that with the free joint.
  base: null
  # Its feet's geoms. Empty: the lowest of each leg.
  feet: []
  # A keyframe in which it stands, or 3 or 12 angles. null: its own keyframe.
  home: null
  # Scales the task's lengths. null: its height in that pose, over 0.13 m.
  size: null
  # Servo stiffness. null: the model's, or for torque motors 3 x its mass.
  kp: null
  # Servo damping. null: the model's, or for torque motors kp / 40.
  kd: null
  # In Nm. null: the model's.
  max_torque: null
  # Newton's, at most, in each step.
  solver_iterations: 10
  # Cut first episodes short, so that a batch has all stages of one.
  stagger: true
  # The policy's observation, in order.
  policy_sees: ["gyro", "gravity", "angles", "speeds", "last_action", "command", "gait_phase"]
  # What the critic sees besides, with no noise.
  critic_sees: ["base_velocity", "foot_contacts"]
  # Scales the noise on the policy's senses.
  noise: 1.0
  # Radians for an action of 1: for all joints, a leg's 3, or each of 12.
  action_scale: [0.5, 0.8, 0.8]
  # Targets reach the servos one step late, unless latency is set.
  action_delay: true
  # The scale of each term. The reward is their sum, times the control step.
  rewards: {"height": 1.0, "pose": -0.5, "tilt": -5.0, "vertical_speed": -2.0, "roll_pitch_rate": -0.05, "drift": 0.0, "yaw_rate": 0.0, "torque": -0.0002, "torque_rate": 0.0, "torque_limit": 0.0, "energy": -0.002, "action_rate": -0.25, "action_acceleration": -0.1, "joint_speed": 0.0, "joint_limits": 0.0, "slip": -0.25, "feet_landing": 0.0, "toggle_flat": 0.0, "fall": -1.0, "velocity_tracking": 3.0, "yaw_tracking": 1.5, "air_time": 2.0, "swing_phase": 1.0, "contact_match": 1.0, "stand_still": -0.5, "stand_feet_down": 0.0}
  # A base under this has fallen.
  fall_height: 0.06
  # So has one tilted past this.
  fall_tilt_deg: 66.0
  # What differs between envs. false turns all of it off.
  randomize: {"ground_friction": true, "base_mass": true, "link_masses": true, "gain": true, "damping": true, "centre_of_mass": false, "joint_gains": false, "joint_damping": false, "joint_armature": false, "joint_friction": false, "foot_friction": false, "motor_strength": false}
  # Named sets of options, under any that are given with them: movement.
  bundles: []
  # Each episode delays targets by up to this many 4 ms.
  latency: 0
  # Each episode puts each encoder off by up to this many radians.
  encoder: 0.0
  # Half the envs show the policy a mirrored world.
  symmetry: false
  # Judge pose and height by how it really stands, so that sag is free.
  real_pose_ref: false
  # The share of the last filtered action that is kept.
  action_filter: 0.0
  # End the episode when a linkage opens past this.
  max_toggle_deg: null
  # Tilt up to this is free.
  orientation_tol_deg: 0.0
  # The range of forward commands, in m/s.
  vx: [-0.6, 0.6]
  # Of sideways ones.
  vy: [-0.4, 0.4]
  # Of turning ones, in rad/s.
  yaw: [-0.7, 0.7]
  # Of heights, in m, for a robot of size 1.
  height: [0.09, 0.17]
  # Steps between commands.
  command_every: 250
  # Of commands, which ask it to stand.
  stand_share: 0.15
  # The speed that a push adds, in m/s.
  push: 0.4
  # Steps between pushes.
  push_every: 200
  # How high feet should lift.
  swing_height: 0.03
  # Tracking pays exp(-error^2 / this), for velocity and for yaw.
  tracking_width: [0.08, 0.15]
  # The chance of each kind of command with one thing in it.
  pure_commands: {"turn": 0.0, "strafe": 0.0, "arc": 0.0, "slow": 0.0, "fast": 0.0, "backward": 0.0}
  # Sooner or later, end episodes that get nowhere.
  no_progress: false
  # The longest swing that is paid.
  air_time_cap: null
  # Take errors as shares of the command.
  tracking_relative: false
  # Pay only for velocity and yaw together.
  tracking_product: false
  # Of a kernel that is ten times as wide.
  tracking_far_weight: 0.0
  # Pay for the gait as far as it tracks.
  shaping_tracking_gate: false
actor:
  # Actors that `train` starts (--actors). null sizes it to the cores.
  processes: null
  # Envs that each actor steps together.
  envs: 128
  # Threads per actor, for built-in physics.
  threads: 1
  # Seconds after which an env that has not returned from a step counts as hung.
  step_timeout: 60.0
  # Shown in logs and the status. null is the host's name.
  name: null
algo:
  # The algorithm.
  name: "ppo"
  # Adam's learning rate.
  lr: 0.001
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1500000
  # Widths of the hidden layers, in the policy and in the critic.
  hidden: [128, 128]
  # Between layers.
  activation: "elu"
  # Steps in a snippet.
  snippet_length: 32
  # Adam's beta1. Under lag, the usual 0.9 can carry a policy far past the clip.
  momentum: 0.9
  # Steps in each update: a multiple of snippet_length.
  batch_steps: 8192
  # Steps in each gradient step.
  minibatch_steps: 1024
  # Passes over each batch.
  epochs: 3
  # Discount.
  gamma: 0.97
  # The lambda of V-trace(lambda), which on fresh data is GAE's.
  gae_lambda: 0.9
  # How far an update may move an action's probability, as a ratio less one.
  clip: 0.2
  # Bonus for the policy's entropy.
  entropy_weight: 0.003
  # Weight of the critic's loss.
  value_weight: 0.5
  # Longer gradients are scaled to this.
  max_grad_norm: 1.0
  # First noise on Box actions, whose range is 2 wide. null: 1 / sqrt(actions).
  initial_std: 0.3
  # Snippets begun more than this many policy versions ago are dropped.
  max_lag: 16
run:
  # Seeds weights and envs (--seed).
  seed: 0
  # Stop at this many env steps in all (--steps). null for no limit.
  steps: null
  # Stop this long after the command began (--seconds). null for no limit.
  seconds: 900.0
  # Actors wait for each update, so that one seed gives one result.
  lockstep: false
  # auto, cpu, cuda or cuda:N. auto takes CUDA when there is one.
  device: "auto"
  # Threads for torch. null takes the spare cores, up to 4.
  threads: null
  # Time between checkpoints.
  checkpoint_seconds: 30.0
  # Checkpoints kept, besides the best.
  keep_checkpoints: 3
