# One dash policy for any level: a larger network that trains on new generated levels.
env:
  id: dash
  rewind_share: 0.95
  rewind_seconds: 2
  randomize: 0.3
actor:
  processes: 1
  envs: 128
algo:
  name: snippet-ppo
  hidden: [256, 128]
  normalize_observations: false
  lr: 1.2e-3
  lr_decay_steps: 6_000_000
  td_lambda: 0.85
  gamma: 0.98
  look_ahead: 0
  epochs: 1
  momentum: 0.9
  buffer_windows: 256
  new_windows: 192
  batch_windows: 192
  death_floor: 0.4
  frontier_share: 0
  imitation_weight: 0
  entropy_weight: 0.01
  logit_decay: 1e-4
  idle_weight: 0.02
run:
  steps: 40_000_000
