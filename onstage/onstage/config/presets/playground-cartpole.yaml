# Keep a pole upright in MuJoCo Playground (CartpoleBalance). It needs onstage[playground].
env:
  id: CartpoleBalance
run:
  steps: 600_000
