# A planar biped learns to run (Walker2d-v5).
env:
  id: walker2d
actor:
  envs: 32
algo:
  lr: 2e-3
  lr_decay_steps: 2_000_000
  momentum: 0.9
  batch_steps: 4096
  minibatch_steps: 1024
  epochs: 4
  gamma: 0.992
  initial_std: 0.7
  entropy_weight: 0.001
run:
  steps: 10_000_000
