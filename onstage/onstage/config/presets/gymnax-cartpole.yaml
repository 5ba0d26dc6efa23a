# Balance a pole on a cart in Gymnax (CartPole-v1). It needs `pip install 'onstage[gymnax]'`.
env:
  id: gymnax/CartPole-v1
algo:
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0
run:
  steps: 300_000
