# A legged robot learns to follow a joystick.
env:
  id: joystick
  stagger: true
  policy_sees: [gyro, gravity, angles, speeds, angle_changes, last_action, action_before, command, gait_phase]
  critic_sees: [base_velocity, foot_contacts, scripted_action]
  pure_commands: {straight: 0.2, strafe: 0.1, turn: 0.05}
  push_every: 120
  swing_height: 0.025
  tracking_width: [0.08, 0.15]
  rewards:
    velocity_tracking: 3
    yaw_tracking: 1.5
    velocity_error: -3
    yaw_error: -1
    alive: 3
    fall: -10
    pose: -0.2
    slip: -0.1
    energy: -1e-3
    action_rate: -0.15
    action_acceleration: -0.05
actor:
  envs: 128
algo:
  optimizer: adam  # Here SOAP takes longer, and needs about as many steps.
  hidden: [128, 128]
  activation: elu
  lr: 1e-3
  lr_decay_steps: 1_000_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 4096
  minibatch_steps: 512
  epochs: 3
  gamma: 0.975
  gae_lambda: 0.8
  initial_std: 0.13
  entropy_weight: 0.002
run:
  steps: null
  seconds: 900
