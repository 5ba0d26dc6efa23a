# A MinAtar game, with PPO. env.id names the game. It needs `pip install 'onstage[minatar]'`.
env:
  id: MinAtar/Breakout-v1
actor:
  envs: 128
algo:
  activation: relu
  normalize_observations: false
  lr: 2.5e-3
  lr_decay_steps: 2_000_000
  snippet_length: 32
  batch_steps: 8192
  minibatch_steps: 1024
  epochs: 2
  gamma: 0.99
  gae_lambda: 0.85
  entropy_weight: 0.01
  max_grad_norm: 0.5
run:
  steps: 10_000_000
