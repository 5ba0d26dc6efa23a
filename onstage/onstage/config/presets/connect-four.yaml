# Connect Four, by self-play. It needs `pip install 'pettingzoo[classic]'`.
env:
  id: pettingzoo.classic.connect_four_v3:env
actor:
  envs: 128
algo:
  model: mlp
  hidden: [256, 256]
  activation: relu
  snippet_length: 32
  batch_steps: 8192
  minibatch_steps: 512
  epochs: 2
  gamma: 0.98
  gae_lambda: 0.8
  lr_decay_steps: 5_000_000
  pool_steps: 200_000
run:
  steps: null
  seconds: 3600
