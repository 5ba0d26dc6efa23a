# Balance a pole on a cart in Gymnax (CartPole-v1). It needs onstage[gymnax].
env:
  id: gymnax/CartPole-v1
run:
  steps: 300_000
