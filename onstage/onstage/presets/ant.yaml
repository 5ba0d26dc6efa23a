# A quadruped learns to run (Ant-v5).
env:
  id: ant
actor:
  envs: 32
run:
  steps: 10_000_000
