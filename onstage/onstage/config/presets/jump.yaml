# A legged robot learns to jump on command.
env:
  id: jump
  stagger: true
  rewards: {apex: 20, flight: 5, crouch: 8, height: 2, yaw_rate: -0.2, toggle_flat: -20, fall: -3}
  critic_sees: [base_velocity, foot_contacts, base_height, torques, jump_state]
actor:
  envs: 128
algo:
  optimizer: adam
  hidden: [128, 128]
  activation: elu
  lr: 1e-3
  lr_decay_steps: 1_500_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 8192
  minibatch_steps: 1024
  epochs: 3
  gamma: 0.98
  gae_lambda: 0.9
  initial_std: 0.35
  entropy_weight: 0.003
run:
  steps: null
  seconds: 900
