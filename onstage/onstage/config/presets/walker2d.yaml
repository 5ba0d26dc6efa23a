# A planar biped learns to run (Walker2d-v5).
env:
  id: walker2d
actor:
  envs: 16
algo:
  lr: 1.2e-3
  snippet_length: 32
  batch_steps: 1024
  epochs: 3
  clip: 0.3
  gamma: 0.994
  gae_lambda: 0.92
  # With less noise, the walker settles on a slower gait.
  initial_std: 0.7
  entropy_weight: 0.002
run:
  steps: 10_000_000
