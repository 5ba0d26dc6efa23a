# An Atari game from pixels, with PPO. It needs `pip install 'onstage[atari]'`; env.id names the game.
env:
  id: ALE/Pong-v5
  # Half the usual 84, for a network that a CPU trains three times as fast. Some games need 84.
  frame_size: 42
actor:
  envs: 16
algo:
  hidden: []
  lr: 8e-4
  lr_decay_steps: 600_000
  momentum: 0.8
  batch_steps: 2048
  minibatch_steps: 256
  epochs: 3
  gamma: 0.99
  gae_lambda: 0.95
  entropy_weight: 0.01
  max_grad_norm: 0.5
run:
  steps: 10_000_000
