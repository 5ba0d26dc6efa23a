# A quadruped learns to run (Ant-v5).
env:
  id: ant
actor:
  envs: 16
algo:
  lr_decay_steps: 400_000
  snippet_length: 32
  batch_steps: 1024
  epochs: 3
  clip: 0.3
  gamma: 0.99
  gae_lambda: 0.9
  initial_std: 0.25
  entropy_weight: 0.003
run:
  steps: 10_000_000
