# A humanoid learns to run (Humanoid-v5).
env:
  id: humanoid
actor:
  envs: 32
algo:
  lr: 4e-4
  momentum: 0.9
  hidden: [128, 128]
  activation: elu
  snippet_length: 32
  batch_steps: 4096
  gamma: 0.985
  gae_lambda: 0.9
  initial_std: 0.5
  entropy_weight: 0
run:
  steps: 10_000_000
