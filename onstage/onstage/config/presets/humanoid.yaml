# A humanoid learns to run (Humanoid-v5).
env:
  id: humanoid
actor:
  envs: 16
algo:
  lr_decay_steps: 200_000
  snippet_length: 32
  epochs: 3
  clip: 0.3
  gamma: 0.99
  gae_lambda: 0.85
  initial_std: 0.3
  entropy_weight: 0.001
run:
  steps: 10_000_000
