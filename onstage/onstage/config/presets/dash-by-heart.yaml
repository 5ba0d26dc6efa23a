# Memorize one dash level with fixed timing: the policy sees its position, and imitates one route.
env:
  id: dash
  sees_position: null
  rewind_share: 0.875
actor:
  processes: 1  # One actor is enough to keep the learner busy.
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
