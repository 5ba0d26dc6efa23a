# A MinAtar game, with PQN. It needs `pip install 'onstage[minatar]'`; env.id names the game.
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
  lr_decay_steps: 2_000_000
run:
  steps: 10_000_000
