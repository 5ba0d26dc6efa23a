# A task that needs memory, with recurrent PPO. It needs `pip install 'onstage[popgym]'`.
env:
  id: popgym-PositionOnlyCartPoleEasy-v0
actor:
  envs: 32
algo:
  memory: gru
  minibatch_steps: 512
  epochs: 4
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
run:
  steps: 2_000_000
