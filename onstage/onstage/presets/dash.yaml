# A one-button runner, with snippet-PPO: on env.level=FILE, or on ever new generated levels.
env:
  id: dash
  rewind_share: 0.875
actor:
  envs: 32
algo:
  name: snippet-ppo
  normalize_observations: false
  lr: 1.5e-3
  buffer_windows: 128
  look_ahead: 32
  gamma: 0.96
  sticky_actions: 0.15
  random_actions: 1.0
run:
  steps: 10_000_000
