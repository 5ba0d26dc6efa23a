# A task of the DeepMind Control Suite, with PPO. It needs `pip install 'onstage[dm-control]'`.
env:
  id: dm_control/cartpole-swingup-v0
  action_repeat: 2
algo:
  epochs: 8
  initial_std: 0.7
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0
run:
  steps: 300_000
