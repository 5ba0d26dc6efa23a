# HalfCheetah, with SAC.
env:
  id: halfcheetah
algo:
  name: sac
  hidden: [128, 128]
  gamma: 0.98
  tau: 0.01
run:
  steps: null
  seconds: 900
