# A MinAtar game, with PQN. env.id names the game. It needs `pip install 'onstage[minatar]'`.
env:
  id: MinAtar/Breakout-v1
actor:
  envs: 64
algo:
  name: pqn
  model_kwargs: {width: 0}
  hidden: [128]
  snippets: 64
  minibatch_steps: 256
  q_lambda: 0.85
  lr: 2e-3
  lr_decay_steps: 500_000
  epsilon: 0.1
  min_epsilon: 0.002
  epsilon_decay_steps: 100_000
run:
  steps: 10_000_000
