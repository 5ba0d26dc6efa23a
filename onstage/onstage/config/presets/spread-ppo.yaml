# Three agents learn to cover three landmarks, with one shared PPO policy. It needs `pip install 'mpe2<1.2'`.
env:
  id: mpe2.simple_spread_v3:parallel_env
  kwargs: {continuous_actions: true}
algo:
  hidden: [128, 128]
  gamma: 0.9
  gae_lambda: 0.8
run:
  steps: null
  seconds: 600
