# Three agents learn to cover three landmarks, with MADDPG. It needs `pip install 'mpe2<1.2'`.
env:
  id: mpe2.simple_spread_v3:parallel_env
  kwargs: {continuous_actions: true}
algo:
  name: maddpg
  hidden: [128, 128]
  replay_ratio: 48
  batch_size: 512
  n_steps: 3
  gamma: 0.9
  tau: 0.01
  noise: 0.3
run:
  steps: null
  seconds: 1800
