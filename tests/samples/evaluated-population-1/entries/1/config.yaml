env:
  id: Pendulum-v1
algo:
  hidden: [4]
run:
  eval_steps: 2000
  stop_at_return: -1900
