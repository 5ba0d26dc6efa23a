# A humanoid learns to run (Humanoid-v5).
env:
  id: humanoid
actor:
  envs: 32
run:
  steps: 10_000_000
