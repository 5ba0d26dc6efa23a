# Two agents learn Pong against each other, with MADDPG.
env:
  id: pong-duel
  drill: 64
actor:
  envs: 64
algo:
  name: maddpg
  hidden: [64, 64]
  new_steps: 2048
  replay_ratio: 8
  batch_size: 256
  n_steps: 8
  gamma: 0.98
  rivalry: 1.0
  tau: 0.02
  lr: 2e-3
  lr_decay_steps: 500_000
  noise: 1.0  # High noise causes misses, so the agents see more serves.
  warm_up: 20000
pbt:
  objective: rally_length  # The total return of the two agents is the same in every full game.
run:
  steps: null
  seconds: 600
