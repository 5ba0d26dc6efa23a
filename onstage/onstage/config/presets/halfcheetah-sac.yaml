# HalfCheetah, with SAC.
env:
  id: halfcheetah
  first_episode: 100  # Otherwise one early fall fills replay, and the cheetah learns to run on its back.
algo:
  name: sac
  hidden: [128, 128]
  warm_up_hold: 1
  gamma: 0.98
  tau: 0.01
run:
  steps: null
  seconds: 900
