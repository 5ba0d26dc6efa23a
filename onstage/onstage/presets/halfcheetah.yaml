# A planar cheetah learns to run (Gymnasium's HalfCheetah-v5).
env:
  id: halfcheetah
actor:
  envs: 32
run:
  steps: 10_000_000
