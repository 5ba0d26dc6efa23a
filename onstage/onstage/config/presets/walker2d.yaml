# A planar biped learns to run (Walker2d-v5).
env:
  id: walker2d
actor:
  envs: 64
algo:
  lr: 1.5e-3
  lr_decay_steps: 4_000_000
  momentum: 0.9
  activation: elu
  # With smaller batches and less noise, the walker starts moving twice as soon, but stays slow.
  batch_steps: 8192
  minibatch_steps: 1024
  epochs: 4
  initial_std: 1.0
  entropy_weight: 0.003
  gamma: 0.99
  gae_lambda: 0.95
run:
  steps: 10_000_000
