# A planar cheetah learns to run (Gymnasium's HalfCheetah-v5).
env:
  id: halfcheetah
actor:
  envs: 32
algo:
  lr: 3e-3
  lr_decay_steps: 500_000
  minibatch_steps: 1024
  epochs: 3
  clip: 0.3
  gamma: 0.985
  gae_lambda: 0.9
  # With more noise the cheetah often flips over early, and then learns to scoot along on its back.
  initial_std: 0.2
  entropy_weight: 0.004
run:
  steps: 10_000_000
