# Three agents learn to cover three landmarks, with one shared PPO policy. It needs `pip install 'mpe2<1.2'`.
env:
  id: mpe2.simple_spread_v3:parallel_env
  kwargs: {continuous_actions: true}
actor:
  envs: 32
algo:
  hidden: [128, 128, 128]
  activation: relu
  lr: 1.5e-3
  momentum: 0.9
  batch_steps: 16384  # Each reward depends mostly on the other agents, so gradients are noisy.
  minibatch_steps: 1024
  epochs: 4
  gamma: 0.85
  gae_lambda: 0.6
  entropy_weight: 0.03  # The noise stays wide, so agents learn to push with full force.
  drift_penalty: 0
run:
  steps: null
  seconds: 600
