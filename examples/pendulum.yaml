# onstage train examples/pendulum.yaml
env:
  id: Pendulum-v1
  kwargs:
    g: 9.81
algo:
  gamma: 0.95
run:
  steps: 300_000
