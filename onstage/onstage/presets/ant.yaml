# A quadruped learns to run (Ant-v5).
env:
  id: ant
actor:
  envs: 32
algo:
  lr: 7e-4
  momentum: 0.9
  snippet_length: 32
  gamma: 0.98
  gae_lambda: 0.9
  initial_std: 0.25
run:
  steps: 10_000_000
