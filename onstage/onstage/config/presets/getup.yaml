# A legged robot learns to get up after a fall.
env:
  id: getup
  stagger: true
  rewards: {upright: 2, rise: 4, height: 3, stillness: 2, posture: 5, toggle_flat: -3, joint_speed: -5e-4, action_rate: -0.05}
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
  batch_steps: 4096
  minibatch_steps: 512
  epochs: 3
  gamma: 0.985
  gae_lambda: 0.9
  initial_std: 0.6
  entropy_weight: 0.012
run:
  steps: null
  seconds: 900
