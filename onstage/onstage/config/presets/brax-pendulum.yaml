# Keep a pole upright in Brax (inverted_pendulum). It needs onstage[brax].
env:
  id: brax/inverted_pendulum
run:
  steps: 400_000
