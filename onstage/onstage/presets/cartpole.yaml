# Balance a pole on a cart (CartPole-v1), in seconds.
env:
  id: CartPole-v1
actor:
  envs: 32
run:
  steps: 300_000
