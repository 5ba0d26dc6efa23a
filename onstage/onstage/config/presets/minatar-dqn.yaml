# A MinAtar game, with DQN. env.id names the game. It needs `pip install 'onstage[minatar]'`.
env:
  id: MinAtar/Breakout-v1
actor:
  envs: 32
algo:
  name: dqn
  model_kwargs: {width: 0}
  hidden: [128]
  new_steps: 2048
  replay_ratio: 2
  batch_size: 256
  capacity: 200_000
  warm_up: 10_000
  n_steps: 5
  lr: 2e-3
  lr_decay_steps: 500_000
  epsilon: 0.1
  min_epsilon: 0.002
  epsilon_decay_steps: 100_000
run:
  steps: 10_000_000
