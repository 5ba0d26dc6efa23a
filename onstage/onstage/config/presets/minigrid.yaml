# Fetch a key and open a door, with PPO. It needs `pip install 'onstage[minigrid]'`.
env:
  id: MiniGrid-DoorKey-5x5-v0
  leave_out: [mission]
algo:
  minibatch_steps: 256
  epochs: 4
  entropy_weight: 0.01
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
run:
  steps: 100_000
