# One planar leg learns to hop (Hopper-v5).
env:
  id: hopper
actor:
  envs: 32
algo:
  momentum: 0.8
  batch_steps: 4096
  epochs: 8
  gamma: 0.995
  # Without this it may settle for standing still, which pays 1,000.
  entropy_weight: 0.005
run:
  steps: 5_000_000
