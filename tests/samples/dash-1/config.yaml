env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "dash"
  # cpu: the simulator. live: a game process for each env. auto: cpu, or attach.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # An observation or reward larger than this ends its episode as diverged.
  value_limit: 1000000.0
  # A file (kept here as NAME#COPY), a built-in level, generated:N or generated.
  level: "voyage"
  # For generated levels: density, tightness, blocks, pads, orbs, ship, gravity and speed, from 0 to 1. null draws them for each level.
  traits: null
  # Ticks in a step. The game has 120 a second.
  action_repeat: 3
  # Steps that the policy sees at once.
  frame_stack: 1
  # Show the policy where in the level it is. null: unless levels are generated.
  sees_position: true
  # Share of simulated envs that practise: after a death they go back a little.
  rewind_share: 0.875
  # How far back, at most.
  rewind_seconds: 3.0
  # Shared memory of running games, such as /gdrl_ipc_v3, to play in place of starting any.
  attach: []
  # The x that counts as full progress in an attached game, with no env.level.
  attached_length: 30000.0
  # Of the games that it starts. 1 is real time.
  game_speed: 1.0
actor:
  # Actors that `train` starts (--actors). null sizes it to the cores.
  processes: 1
  # Envs that each actor steps together.
  envs: 96
  # Threads per actor, for built-in physics.
  threads: 1
  # Seconds after which an env that has not returned from a step counts as hung.
  step_timeout: 60.0
  # Shown in logs and the status. null is the host's name.
  name: null
algo:
  # The algorithm.
  name: "snippet-ppo"
  # Adam's learning rate.
  lr: 0.0012
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1000000
  # Widths of the hidden layers, in the policy and in the critic.
  hidden: [64, 64]
  # Between layers.
  activation: "relu"
  # Steps in a window.
  snippet_length: 32
  # Scale each by its running mean and deviation. Bad for sparse ones.
  normalize_observations: false
  # Grade each step on this many from it on. 0 grades it on its window's outcome.
  look_ahead: 36
  # Discount.
  gamma: 0.965
  # The grade for surviving.
  survival_reward: 1.0
  # Less this, discounted, for a death.
  death_penalty: 1.0
  # Added, discounted, for a finish.
  finish_bonus: 0.0
  # Added for progress within the window, at this much for a whole level.
  progress_reward: 0.0
  # Add the value at a survived window's end. Needs look_ahead 0.
  bootstrap: false
  # What `alive` and `death` hold together.
  buffer_windows: 256
  # Windows begun more than this many updates ago are dropped.
  max_age: 32
  # Windows that must arrive for each update.
  new_windows: 128
  # Windows drawn for each update.
  batch_windows: 128
  # The least share of deaths in a batch, where there are that many.
  death_floor: 0.5
  # Steps in each gradient step.
  minibatch_steps: 512
  # Passes over each batch.
  epochs: 2
  # Further passes, for the value alone.
  value_epochs: 0
  # The first updates fit only the value.
  warm_up_updates: 3
  # How far an update may move an action's probability, as a ratio less one.
  clip: 0.2
  # The policy at the update's start, or the one that acted.
  clip_around: "start"
  # Bonus for the policy's entropy.
  entropy_weight: 0.08
  # Bonus for the chance of action 0, so that it acts only for a reason.
  idle_weight: 0.1
  # Weight of the critic's loss, before clipping.
  value_weight: 0.5
  # Divide them by their recent spread.
  normalize_advantages: true
  # Adam's beta1.
  momentum: 0.8
  # Longer gradients are scaled to this.
  max_grad_norm: 0.5
  # Actors are greedy up to this share of the furthest progress. 0: never.
  frontier_share: 0.8
  # Updates before there is a frontier.
  frontier_after: 5
  # Updates over which the furthest is taken.
  frontier_memory: 20
  # Draw the frontier back when the median attempt falls short of it.
  adaptive_frontier: true
  # The chance of keeping the last action in place of a sample.
  sticky_actions: 0.0
  # The chance of a random action, while there is a route that does not clear. Each attempt draws its own, down to a fiftieth of this.
  random_actions: 1.0
  # Of self-imitation. 0: none.
  imitation_weight: 0.1
  # Its gradient steps in each update.
  imitation_epochs: 1
  # Windows drawn for them.
  imitation_windows: 8
  # What `best` holds, furthest attempts first.
  best_windows: 256
  # Equal stretches of the level, among which `best` is shared.
  best_strata: 8
  # The most that one attempt may offer to it.
  best_per_attempt: 16
  # Share of those windows from recent attempts that beat the median.
  recent_share: 0.25
  # Gradient steps in each update that copy the furthest attempt outright, in an env where the same actions always give the same attempt. 0: none.
  route_steps: 8
  # Windows of it drawn for them.
  route_windows: 32
  # Once the route clears, PPO moves the policy at this share of lr.
  settled_lr_share: 0.1
  # Recordings to clone first: .npz files, or folders of them.
  demos: []
  # While cloning, add the env's teacher's answers to the policy's play.
  dagger: false
  # What `demos` holds.
  demo_windows: 8192
  # Updates spent cloning, if there are any.
  clone_updates: 200
  # The learning rate for them.
  clone_lr: 0.001
  # Of the KL term that keeps to the cloned policy: first and last.
  kl_weight: [0.3, 0.05]
  # Env steps over which it falls.
  kl_steps: 200000
  # With no route, the run's policy is the mean of the weights over about this many updates. Its likeliest actions are far steadier.
  averaged_updates: 50
  # Actors try policies with no sampling. Once one clears a level that is the same every time, the run's policy is the newest that has.
  trials: true
run:
  # Seeds weights and envs (--seed).
  seed: 0
  # Stop at this many env steps in all (--steps). null for no limit.
  steps: null
  # Stop this long after the command began (--seconds). null for no limit.
  seconds: 60.0
  # Actors wait for each update, so that one seed gives one result.
  lockstep: false
  # auto, cpu, cuda or cuda:N. auto takes CUDA when there is one.
  device: "auto"
  # Threads for torch. null takes the spare cores, up to 4.
  threads: null
  # Time between checkpoints.
  checkpoint_seconds: 30.0
  # Checkpoints kept, besides the best.
  keep_checkpoints: 3
