env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "pixel_envs:Lamp"
  # Physics for MuJoCo tasks. auto: a GPU's, if any, for 1,024+ envs.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # An observation or reward larger than this ends its episode as diverged.
  value_limit: 1000000.0
  # Past actions that join the observation, to allow for delay.
  action_history: 0
  # Passed to gymnasium.make, or to the factory.
  kwargs: {"side": 8}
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
  envs: 16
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
  name: "ppo"
  # Adam's learning rate.
  lr: 0.001
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1000000
  # Widths of the hidden layers, in the policy and in the critic.
  hidden: [4]
  # Between layers.
  activation: "tanh"
  # Steps in a snippet.
  snippet_length: 64
  # Adam's beta1. Under lag, the usual 0.9 can carry a policy far past the clip.
  momentum: 0.5
  # Steps in each update: a multiple of snippet_length.
  batch_steps: 512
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
  # For old data: an update's KL costs this times the square of the metric drift.
  drift_penalty: 8.0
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
  # Of each batch, which devices fill when there are simulators too.
  real_share: 0.5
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
  steps: 3000
  # Stop this long after the command began (--seconds). null for no limit.
  seconds: null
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
