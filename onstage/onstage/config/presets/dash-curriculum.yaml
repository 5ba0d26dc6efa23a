# The dash game with PPO, on generated levels that a curriculum chooses.
env:
  id: dash
  rewind_share: 0.75
actor:
  processes: 1
  envs: 64
algo:
  optimizer: adam
  hidden: [128, 128]
  activation: relu
  momentum: 0.9
  snippet_length: 64
  batch_steps: 8192
  minibatch_steps: 512
  epochs: 2
  gamma: 0.98
  gae_lambda: 0.9
  entropy_weight: 0.02
  lr_decay_steps: 2_000_000
curriculum:
  name: learnability
run:
  steps: 4_000_000
