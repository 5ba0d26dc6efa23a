# The dash game with geometry-dash-rl's published settings. It first clones algo.demos, if given.
env:
  id: dash
  action_repeat: 1
  frame_stack: 2
  sees_position: false
actor:
  processes: 1
  envs: 16
algo:
  name: snippet-ppo
  normalize_observations: false
  snippet_length: 60
  look_ahead: 0
  gamma: 0.99
  buffer_windows: 256
  max_age: 4
  new_windows: 32
  batch_windows: 32
  death_floor: 0.3
  lr: 5e-5
  lr_decay_steps: null
  momentum: 0.9
  clip: 0.1
  clip_around: actor
  entropy_weight: 0.01
  epochs: 4
  value_epochs: 1
  adaptive_frontier: false
  imitation_windows: 16
  best_strata: 1
  best_per_attempt: 256
  recent_share: 0
  route_steps: 0
  averaged_updates: 1
run:
  steps: 2_000_000
