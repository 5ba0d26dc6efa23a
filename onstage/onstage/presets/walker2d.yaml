# A planar biped learns to run (Walker2d-v5).
env:
  id: walker2d
actor:
  envs: 32
algo:
  lr: 2e-3
  momentum: 0.9
  batch_steps: 4096
  minibatch_steps: 1024
  epochs: 4
  # With a shorter horizon it learns to lunge and fall.
  gamma: 0.995
  initial_std: 0.5
  entropy_weight: 0.003
run:
  steps: 10_000_000
