# HalfCheetah, with TD3.
env:
  id: halfcheetah
  first_episode: 100  # Otherwise one early fall fills replay, and the cheetah learns to run on its back.
algo:
  name: td3
  hidden: [128, 128]
  warm_up_hold: 1
  gamma: 0.98
  tau: 0.01
  noise: 0.2
run:
  steps: null
  seconds: 900
