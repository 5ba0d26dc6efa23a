# A legged robot learns to follow a joystick.
env:
  id: joystick
  stagger: true
  tracking_width: [0.08, 0.15]
  rewards: {velocity_tracking: 3, yaw_tracking: 1.5, fall: -10}
actor:
  envs: 128
algo:
  hidden: [128, 128]
  activation: elu
  lr: 1e-3
  lr_decay_steps: 1_500_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 8192
  minibatch_steps: 1024
  epochs: 3
  gamma: 0.97
  gae_lambda: 0.9
  initial_std: 0.3
  entropy_weight: 0.005
run:
  steps: null
  seconds: 900
