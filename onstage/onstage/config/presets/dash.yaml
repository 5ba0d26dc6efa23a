# The Geometry Dash simulator, with snippet-PPO. It trains on env.level, or else on generated levels.
env:
  id: dash
  rewind_share: 0.9
  randomize: 0.9
actor:
  processes: 1  # One actor is enough to keep the learner busy.
  envs: 64
algo:
  name: snippet-ppo
  hidden: [128, 64]
  normalize_observations: false
  lr: 1.2e-3
  lr_decay_steps: 2_000_000
  td_lambda: 0.9
  gamma: 0.985
  death_floor: 0
  frontier_share: 0
  imitation_weight: 0
  logit_decay: 5e-4
  idle_weight: 0.01
  random_actions: 1.0
  random_hold: 4
  route_steps: 24
  route_windows: 48
  leave_route: true
run:
  steps: 10_000_000
