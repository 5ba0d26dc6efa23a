# Connect Four, by self-play. It needs `pip install 'pettingzoo[classic]'`.
env:
  id: pettingzoo.classic.connect_four_v3:raw_env  # Without the wrappers that check each move.
actor:
  envs: 128
algo:
  model_kwargs: {layers: [[128, 4, 1]], width: 128}  # A filter sees a whole line of four.
  hidden: [64]
  activation: relu
  lr: 2e-3
  lr_decay_steps: 5_000_000
  momentum: 0.9
  snippet_length: 32
  batch_steps: 8192
  minibatch_steps: 512
  epochs: 2
  gamma: 0.98
  gae_lambda: 0.3  # The outcome says little about one move, so advantages rely on the critic.
  value_weight: 2
  pool_steps: 200_000
run:
  steps: null
  seconds: 900
