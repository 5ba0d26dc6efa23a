# dash on live game processes, in real time: started here, or running already (env.attach=NAME).
env:
  id: dash
  backend: live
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
  idle_weight: 0.1
  frontier_share: 0.85
  frontier_memory: 100
  sticky_actions: 0.1
  random_actions: 0.3
run:
  steps: 1_000_000
