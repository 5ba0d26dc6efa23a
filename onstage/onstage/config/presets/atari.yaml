# An Atari game from pixels, with PPO. env.id names the game. It needs `pip install 'onstage[atari]'`.
# The frames and the network are small, for a CPU, and tuned on Pong.
# `env.frame_size=84 algo.model_kwargs.layers=null` gives the usual sizes, which some games need.
env:
  id: ALE/Pong-v5
  frame_size: 42
actor:
  envs: 16
algo:
  model_kwargs:
    layers: [[16, 6, 3], [32, 3, 2]]
  hidden: []
  lr: 1e-3
  lr_decay_steps: 300_000
  momentum: 0.8
  snippet_length: 32
  batch_steps: 2048
  minibatch_steps: 256
  epochs: 3
  gamma: 0.99
  gae_lambda: 0.8
  entropy_weight: 0.01
  max_grad_norm: 0.5
run:
  steps: 10_000_000
