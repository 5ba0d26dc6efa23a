# A quadruped learns to run (Ant-v5).
env:
  id: ant
actor:
  envs: 32
algo:
  momentum: 0.9
  snippet_length: 32
  batch_steps: 4096
  minibatch_steps: 1024
  epochs: 4
  gamma: 0.985
  gae_lambda: 0.9
  initial_std: 0.25
  entropy_weight: 0.003
run:
  steps: 10_000_000
