# A quadruped learns to run (Ant-v5).
env:
  id: ant
actor:
  envs: 32
algo:
  lr: 1e-3
  lr_decay_steps: 1_500_000
  momentum: 0.9
  snippet_length: 32
  # With smaller batches, a shorter horizon and less noise, the ant is slower and tips over more.
  batch_steps: 8192
  minibatch_steps: 1024
  epochs: 4
  gae_lambda: 0.9
  initial_std: 0.3
  entropy_weight: 0.003
  gamma: 0.99
run:
  steps: 10_000_000
