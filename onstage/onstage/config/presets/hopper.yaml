# A one-legged planar robot learns to hop (Hopper-v5).
env:
  id: hopper
actor:
  envs: 32
algo:
  lr: 2e-3
  momentum: 0.8
  epochs: 4
  gamma: 0.993
  # With less noise, the hopper may settle for standing still, which has a return of 1,000.
  initial_std: 0.7
  entropy_weight: 0.01
  gae_lambda: 0.95
run:
  steps: 5_000_000
