# A blind legged robot learns slopes, stairs and rubble.
env:
  id: terrain
  stagger: true
  policy_sees: [gyro, gravity, angles, speeds, angle_changes, last_action, action_before, command, gait_phase]
  critic_sees: [base_velocity, foot_contacts, foot_heights, scripted_action, height_map]
  terrain_bias: 0.6
  on_base_contact: true
  quick_if_tall: false
  swing_height: 0.07
  tracking_width: 0.15
  rewards:
    velocity_tracking: 3
    yaw_tracking: 1.5
    velocity_error: -3
    yaw_error: -1
    alive: 3
    fall: -10
    height: 0.5
    tilt: -1
    vertical_speed: -0.5
    pose: -0.1
    slip: -0.1
    energy: -5e-4
    action_rate: -0.1
    action_acceleration: -0.03
actor:
  envs: 128
algo:
  optimizer: adam
  hidden: [128, 128]
  activation: elu
  lr: 1e-3
  lr_decay_steps: 2_000_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 4096
  minibatch_steps: 512
  epochs: 3
  gamma: 0.98
  gae_lambda: 0.9
  initial_std: 0.18
  entropy_weight: 0.006
run:
  steps: null
  seconds: 1800
