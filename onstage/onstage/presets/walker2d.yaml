# A planar biped learns to run (Walker2d-v5).
env:
  id: walker2d
actor:
  envs: 32
run:
  steps: 10_000_000
