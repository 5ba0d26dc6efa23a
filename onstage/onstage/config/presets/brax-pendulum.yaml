# Keep a pole upright in Brax (inverted_pendulum). It needs `pip install 'onstage[brax]'`.
env:
  id: brax/inverted_pendulum
algo:
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0
run:
  steps: 400_000
