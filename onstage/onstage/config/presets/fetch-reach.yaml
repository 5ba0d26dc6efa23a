# Gymnasium-Robotics' FetchReach from its sparse reward, with SAC and hindsight replay.
env:
  id: FetchReach-v4
actor:
  envs: 4
algo:
  name: sac
  hindsight: 4
  hidden: [64, 64]
  new_steps: 256
  warm_up: 1000
  warm_up_hold: 4
  gamma: 0.95
  tau: 0.02
run:
  steps: 15_000
