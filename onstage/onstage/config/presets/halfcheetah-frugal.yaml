# HalfCheetah, with frugal-sac, which needs few env steps.
env:
  id: halfcheetah
  first_episode: 100  # Otherwise one early fall fills replay, and the cheetah learns to run on its back.
actor:
  envs: 4
algo:
  name: frugal-sac
  hidden: [192, 192]
  warm_up_hold: 1
  new_steps: 128
  batch_size: 256
  replay_ratio: 256
  gamma: 0.98
run:
  steps: 100_000
