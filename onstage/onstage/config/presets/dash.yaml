# A one-button runner, with snippet-PPO: on env.level=FILE, or on ever new generated levels.
env:
  id: dash
  rewind_share: 0.875
actor:
  processes: 1  # One keeps the learner busy.
  envs: 96
algo:
  name: snippet-ppo
  normalize_observations: false
  lr: 1.2e-3
  death_floor: 0.5
  entropy_weight: 0.08
  idle_weight: 0.1
  random_actions: 1.0
run:
  steps: 10_000_000
