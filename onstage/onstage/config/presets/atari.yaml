# An Atari game from pixels, with PPO. It needs `pip install 'onstage[atari]'`; env.id names the game.
env:
  id: ALE/Pong-v5
actor:
  envs: 8
algo:
  # After Schulman et al. (2017), with the four epochs that most libraries use.
  hidden: []
  lr: 2.5e-4
  lr_decay_steps: 5_000_000
  snippet_length: 128
  batch_steps: 1024
  minibatch_steps: 256
  epochs: 4
  clip: 0.1
  entropy_weight: 0.01
  max_grad_norm: 0.5
  gamma: 0.99
  gae_lambda: 0.95
run:
  steps: 10_000_000
