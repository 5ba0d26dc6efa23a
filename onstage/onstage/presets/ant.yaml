# A quadruped learns to run (Ant-v5).
env:
  id: ant
actor:
  envs: 32
algo:
  lr: 1.2e-3
  # Its noise shrinks to a third, and steps that do not shrink faster keep tipping it over.
  lr_decay_steps: 400_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 4096
  minibatch_steps: 1024
  epochs: 4
  gamma: 0.985
  gae_lambda: 0.9
  initial_std: 0.25
  entropy_weight: 0.002
run:
  steps: 10_000_000
