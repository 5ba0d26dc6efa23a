# A planar biped learns to run (Walker2d-v5).
env:
  id: walker2d
actor:
  envs: 32
algo:
  momentum: 0.9
  batch_steps: 4096
  epochs: 8
  gamma: 0.995
  initial_std: 0.5
run:
  steps: 10_000_000
