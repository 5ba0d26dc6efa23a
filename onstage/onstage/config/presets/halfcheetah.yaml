# A planar cheetah learns to run (Gymnasium's HalfCheetah-v5).
env:
  id: halfcheetah
actor:
  envs: 64
algo:
  lr: 3e-3
  momentum: 0.9
  snippet_length: 64
  batch_steps: 4096
  minibatch_steps: 1024
  epochs: 3
  gamma: 0.98
  gae_lambda: 0.92
  # With more noise the cheetah often flips over early, and then learns to scoot along on its back.
  initial_std: 0.25
  entropy_weight: 0
run:
  steps: 10_000_000
