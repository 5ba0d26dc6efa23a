# Keep a pole upright in MuJoCo Playground (CartpoleBalance). It needs `pip install 'onstage[playground]'`.
env:
  id: CartpoleBalance
algo:
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0
run:
  steps: 600_000
