# A one-button runner, with snippet-PPO: on env.level=FILE, or on ever new generated levels.
env:
  id: dash
  rewind_share: 0.75
actor:
  envs: 64
algo:
  name: snippet-ppo
  normalize_observations: false
run:
  steps: 10_000_000
