env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "river_crossing:River"
  # Physics for MuJoCo tasks. auto: a GPU's, if any, for 1,024+ envs.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # An observation or reward larger than this ends its episode as diverged.
  value_limit: 1000000.0
  # Past actions that join the observation, to allow for delay.
  action_history: 0
  # Passed to gymnasium.make, or to the factory.
  kwargs: {}
  # The env's own steps in each of Onstage's, with one action.
  action_repeat: 1
  # Whether it has several agents. null tells that from its spaces.
  multi_agent: null
  # Of several agents, how many have to be done to end the episode.
  ends_when: "any"
  # With ends_when=all: the cost of being done while others play on.
  out_penalty: 1.0
  # From an agent's output in [-1, 1] to its action: bins, or module:function.
  mapper: null
actor:
  # Actors that `train` starts (--actors). null sizes it to the cores.
  processes: 1
  # Envs that each actor steps together.
  envs: 2
  # Threads per actor, for built-in physics.
  threads: 1
  # Seconds after which an env that has not returned from a step counts as hung.
  step_timeout: 60.0
  # Shown in logs and the status. null is the host's name.
  name: null
device:
  # module:Class, file.py:Class, wire, pendulum or quadruped.
  driver: null
  # Given to the driver: a serial port, udp://HOST:PORT, or rig to emulate.
  port: null
  # Passed to the driver too.
  kwargs: {}
  # Of its stop and its spool. null: made from the driver's and the port's.
  name: null
  # The control rate. null: a deployed policy's, or else the driver's.
  hz: null
  # The least action, in its units: one, or one each.
  action_low: []
  # The greatest.
  action_high: []
  # The most that an action may change in a second: one, or one each.
  slew: []
  # [low, high] by place in the flat observation. Past one, it is stopped.
  state_limits: {}
  # It is stopped after this long with no reading. null: 0.2 s, or 3 ticks.
  stale_seconds: null
  # Go on by itself after those two stops, which otherwise latch.
  resume: false
  # Before each reset.
  wait_for_person: false
  # Take up new weights only between episodes.
  hold_weights: false
  # In a population, take other members' policies.
  allow_swaps: false
  # While the learner is away: stop, or continue with the last policy.
  when_away: "stop"
  # The folder for snippets that the learner has not saved yet.
  spool: null
  # The most that it, or a recording, holds. It is stopped when full.
  spool_mb: 1024.0
algo:
  # The algorithm.
  name: "snippet-ppo"
  # Adam's learning rate.
  lr: 0.001
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1000000
  # Widths of the hidden layers, in the policy and in the critic.
  hidden: [8]
  # Between layers.
  activation: "relu"
  # Steps in a window.
  snippet_length: 8
  # Scale each by its running mean and deviation. Bad for sparse ones.
  normalize_observations: true
  # Grade each step on this many from it on. 0 grades it on its window's outcome.
  look_ahead: 6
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
  new_windows: 16
  # Windows drawn for each update.
  batch_windows: 16
  # The least share of deaths in a batch, where there are that many.
  death_floor: 0.3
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
  entropy_weight: 0.02
  # Bonus for the chance of action 0, so that it acts only for a reason.
  idle_weight: 0.0
  # How much a new policy favours action 0, among choices.
  idle_logit: 0.0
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
  # Each attempt's own frontier lies further back, by this much on average.
  frontier_setback: 0.0
  # The chance of keeping the last action in place of a sample.
  sticky_actions: 0.0
  # The chance of a random action, while there is a route that does not clear. Each attempt draws its own, down to a fiftieth of this.
  random_actions: 0.0
  # The most steps that one is kept for.
  random_hold: 1
  # Of self-imitation. 0: none.
  imitation_weight: 0.1
  # Its gradient steps in each update.
  imitation_epochs: 1
  # Windows drawn for them.
  imitation_windows: 8
  # What `best` holds, furthest attempts first.
  best_windows: 16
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
  # With no route, the run's policy is the mean of the weights over about this many updates. Its steady actions change far less.
  averaged_updates: 50
  # Actors try policies with no sampling. Once one clears a level that is the same every time, the run's policy is the newest that has.
  trials: true
curriculum:
  # Who chooses an env's levels: none (the env), accel, uniform or easy.
  name: "none"
  # Steps on a level. null: the env's time limit, or 1,000.
  visit_steps: null
  # Scales easy levels: 0 is the easiest, and 1 uniform.
  easy: 0.3
  # Levels that accel keeps.
  capacity: 4000
  # The chance of replaying one, and not trying a new one.
  replay: 0.8
  # Rank r has the weight r^(-1 / this).
  temperature: 0.3
  # The share of replays that go by age instead.
  staleness: 0.3
  # Numbers changed in a replay's child. 0: no child.
  mutations: 2
  # How far each goes up or down.
  mutation_size: 0.1
  # Which of accel's levels train the policy. The rest are only scored.
  train_on: "replayed"
pbt:
  # Train as a population (--population).
  enabled: false
  # Its members (--population).
  num_policies: 4
  # Which of them this command is. null: all of them.
  policy_idx: null
  # The folder that members share. null: the run folder.
  directory: null
  # Its env steps between comparisons. null: 100,000, or 20,000 off-policy.
  interval_steps: null
  # A dotted address in what the env reports. null: the algorithm's.
  objective: null
  # Leaders and underperformers are this many deviations from the mean,
  threshold_std: 0.1
  # or this far, if that is more.
  threshold_abs: 0.05
  # mutate_float or mutate_discount, by setting. null: the algorithm's.
  mutation: null
  # The chance that each of those changes.
  mutation_rate: 0.25
  # Of the factor by which mutate_float multiplies or divides.
  change_range: [1.1, 2.0]
  # Members start from algo.lr / this up to algo.lr x this.
  lr_spread: 10.0
  # Comparisons sat out after a change.
  grace_intervals: 1
run:
  # Seeds weights and envs (--seed).
  seed: 0
  # Stop at this many env steps in all (--steps). null for no limit.
  steps: 1500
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
