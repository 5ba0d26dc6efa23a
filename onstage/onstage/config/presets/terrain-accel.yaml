# A legged robot learns on levels that ACCEL evolves. Start it from a joystick run.
env:
  id: arena
  bundles: terrain
  terrain_bias: 1.0
  policy_sees: [gyro, gravity, angles, speeds, angle_changes, last_action, action_before, command, gait_phase]
  swing_height: 0.06
  tracking_width: [0.08, 0.15]
  rewards: {velocity_tracking: 4, yaw_tracking: 1.5, height: 0.5, tilt: -2, pose: -0.2, vertical_speed: -1}
actor:
  envs: 128
algo:
  optimizer: adam
  hidden: [128, 128]
  activation: elu
  lr: 6e-4
  lr_decay_steps: 3_000_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 8192
  minibatch_steps: 1024
  epochs: 3
  gamma: 0.98
  gae_lambda: 0.9
  initial_std: 0.3
  entropy_weight: 0.005
curriculum:
  name: accel
run:
  steps: null
  seconds: 1800
