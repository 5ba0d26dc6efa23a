# Balance a pole on a cart (CartPole-v1). It trains in seconds.
env:
  id: CartPole-v1
algo:
  minibatch_steps: 256
  epochs: 3
  clip: 0.15
  gamma: 0.99
  gae_lambda: 0.95
run:
  steps: 300_000
