# A one-legged planar robot learns to hop (Hopper-v5).
env:
  id: hopper
actor:
  envs: 16
algo:
  lr: 1.5e-3
  lr_decay_steps: 500_000
  batch_steps: 1024
  epochs: 3
  clip: 0.3
  gamma: 0.995
  gae_lambda: 0.95
  # With less noise or a longer horizon, the hopper settles for standing still, which earns 1,000.
  initial_std: 0.8
  entropy_weight: 0.008
run:
  steps: 5_000_000
