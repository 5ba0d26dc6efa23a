# The dash game in real time. It starts its own games, or attaches to a running game (env.attach=NAME).
env:
  id: dash
  backend: live
  sees_position: null  # Memorize the level: live games give too few attempts to learn by sight.
actor:
  envs: 12
algo:
  name: snippet-ppo
  normalize_observations: false
  lr: 1.2e-3
  new_windows: 8
  batch_windows: 32
  buffer_windows: 64
  minibatch_steps: 256
  entropy_weight: 0.08
  idle_weight: 0.2
  idle_logit: 2.5
  frontier_share: 0.96
  frontier_setback: 0.06
  adaptive_frontier: false  # frontier_setback has the same purpose.
  frontier_memory: 100
  setback_steps: 56
  sticky_actions: 0.1
  random_actions: 0.2
  random_hold: 20
run:
  steps: 1_000_000
