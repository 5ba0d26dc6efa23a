# A MinAtar game, with PPO. It needs `pip install 'onstage[minatar]'`; env.id names the game.
env:
  id: MinAtar/Breakout-v1
actor:
  envs: 32
algo:
  activation: relu
  normalize_observations: false
  lr: 2.5e-3
  lr_decay_steps: 2_000_000
  batch_steps: 4096
  minibatch_steps: 512
  epochs: 3
  entropy_weight: 0.01
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
run:
  steps: 10_000_000
