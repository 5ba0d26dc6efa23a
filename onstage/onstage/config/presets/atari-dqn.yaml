# An Atari game from pixels, with DQN and a million steps of replay. It needs `pip install 'onstage[atari]'`.
env:
  id: ALE/Pong-v5
actor:
  envs: 16
algo:
  name: dqn
  hidden: []
  lr: 2.5e-4
  lr_decay_steps: null
  replay_ratio: 4
  batch_size: 64
  capacity: 1_000_000
  warm_up: 20_000
  target_period: 500
  min_epsilon: 0.005
  epsilon_decay_steps: 100_000
run:
  steps: 10_000_000
