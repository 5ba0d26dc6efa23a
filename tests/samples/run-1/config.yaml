env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "Pendulum-v1"
  # Only built-in tasks have another back end than cpu.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # An observation or reward larger than this ends its episode as diverged.
  value_limit: 1000000.0
  # Passed to gymnasium.make, or to the factory.
  kwargs: {}
actor:
  # Actors that `train` starts (--actors). null sizes it to the cores.
  processes: null
  # Envs that each actor steps together.
  envs: 16
  # Threads per actor, for built-in physics.
  threads: 1
  # Seconds after which an env that has not returned from a step counts as hung.
  step_timeout: 60.0
  # Shown in logs and the status. null is the host's name.
  name: "sample"
algo:
  # The algorithm.
  name: "ppo"
  # Adam's learning rate.
  lr: 0.001
  # Widths of the hidden layers, in the policy and in the critic.
  hidden: [8]
  # Between layers.
  activation: "tanh"
  # Steps in a snippet.
  snippet_length: 64
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1000000
  # Steps in each update: a multiple of snippet_length.
  batch_steps: 2048
  # Steps in each gradient step.
  minibatch_steps: 512
  # Passes over each batch.
  epochs: 5
  # Discount.
  gamma: 0.99
  # The lambda of V-trace(lambda), which on fresh data is GAE's.
  gae_lambda: 0.95
  # How far an update may move an action's probability, as a ratio less one.
  clip: 0.2
  # Bonus for the policy's entropy.
  entropy_weight: 0.0
  # Weight of the critic's loss.
  value_weight: 0.5
  # Longer gradients are scaled to this.
  max_grad_norm: 1.0
  # First noise on Box actions, whose range is 2 wide. null: 1 / sqrt(actions).
  initial_std: null
  # Snippets begun more than this many policy versions ago are dropped.
  max_lag: 16
run:
  # Seeds weights and envs (--seed).
  seed: 0
  # Stop at this many env steps in all (--steps). null for no limit.
  steps: 3000
  # Stop this long after the command began (--seconds). null for no limit.
  seconds: null
  # Actors wait for each update, so that one seed gives one result.
  lockstep: true
  # auto, cpu, cuda or cuda:N. auto takes CUDA when there is one.
  device: "auto"
  # Threads for torch. null takes the spare cores, up to 4.
  threads: null
  # Time between checkpoints.
  checkpoint_seconds: 30.0
  # Checkpoints kept, besides the best.
  keep_checkpoints: 3
