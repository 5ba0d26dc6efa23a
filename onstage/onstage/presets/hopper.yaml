# One planar leg learns to hop (Hopper-v5).
env:
  id: hopper
actor:
  envs: 32
run:
  steps: 5_000_000
