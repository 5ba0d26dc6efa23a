env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "goal_envs:BitFlip"
  # Physics for MuJoCo tasks. auto: a GPU's, if any, for 1,024+ envs.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # Past actions that join the observation, to allow for delay.
  action_history: 0
  # Passed to gymnasium.make, or to the factory.
  kwargs: {"bits": 3}
  # The env's own steps in each of Onstage's, with one action.
  action_repeat: 1
  # Parts of a Dict observation that no network gets, such as [mission].
  leave_out: []
  # Whether to honour the env's action masks. null: if it has any.
  action_mask: null
  # Whether it has several agents. null: as the algorithm has.
  multi_agent: null
  # Of several agents, how many have to be done to end the episode.
  ends_when: "any"
  # With ends_when=all: the cost of being done while others play on.
  out_penalty: 1.0
  # From an agent's output in [-1, 1] to its action: bins, or module:function.
  mapper: null
  # Set by onstage.train: checksums of what its script changed for the env.
  script_state: []
actor:
  # Actors that `train` starts (--actors). null sizes it to the cores.
  processes: null
  # Envs that each actor steps together.
  envs: 4
  # Threads per actor, for built-in physics.
  threads: 1
  # Seconds after which an env that has not returned from a step counts as hung.
  step_timeout: 60.0
  # Shown in logs and the status. null is the host's name.
  name: null
device:
  # The least action, in its units: one number, or one for each element.
  # For this limit and the next two, null takes the policy's, and [] lifts it.
  action_low: null
  # The greatest.
  action_high: null
  # The most that an action may change in a second: one, or one each.
  slew: null
  # [low, high] by place in the flat observation. Past one, it is stopped.
  # null takes the policy's, and [null, null] lifts the limit on a place.
  state_limits: null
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
  # It is stopped after this long with no reading. null: 0.2 s, or 3 ticks.
  stale_seconds: null
  # Go on by itself after a stop for state or for stale readings.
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
  # Give this run the steps in `spool` that name no run, as in format 1.
  adopt_spool: false
  # The most that a spool, or a recording, holds. It is stopped when full.
  spool_mb: 1024.0
algo:
  # mlp, cnn, auto (cnn for images), or your own: file.py:Class or module:Class.
  model: "auto"
  # Arguments for that class. For cnn: layers and width.
  model_kwargs: {}
  # A recurrent layer after any encoder, for envs that hide their state.
  memory: "none"
  # That layer's width.
  memory_size: 64
  # Widths of the layers after any encoder.
  hidden: [8]
  # Between layers.
  activation: "relu"
  # For cnn, and off-policy hidden layers. auto: bfloat16 on a CPU that has it.
  precision: "auto"
  # Scale observations by their running mean and deviation. Bad if sparse.
  normalize_observations: true
  # The algorithm.
  name: "dqn"
  # Adam's learning rate.
  lr: 0.001
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1000000
  # Steps in a snippet.
  snippet_length: 16
  # Env steps for each update: a multiple of snippet_length.
  new_steps: 64
  # Steps sampled for each one stored. batch_size gives a gradient step for each.
  replay_ratio: 8.0
  # Steps in each gradient step.
  batch_size: 32
  # Steps that replay keeps.
  capacity: 1000000
  # Steps in replay before it learns. A new run acts at random first.
  warm_up: 64
  # The most steps for which a warm-up action is repeated.
  warm_up_hold: 1
  # Save replay with each checkpoint, and restore it.
  save_replay: true
  # Discount.
  gamma: 0.99
  # Rewards in each target, before the value.
  n_steps: 3
  # How far it moves each time. 1 is a copy.
  tau: 1.0
  # Snippets are drawn by their TD error to this power. 0 is uniform.
  priority_exponent: 0.6
  # Importance weights' power: 1 fully corrects for priorities.
  importance_exponent: 0.5
  # For goal envs: copies of each step, with goals that were reached later.
  hindsight: 1
  # Longer gradients are scaled to this.
  max_grad_norm: 10.0
  # Of each batch, which devices fill when there are simulators too.
  real_share: 0.5
  # Share of each batch for takeovers and recordings.
  demo_share: 0.5
  # Folders that `onstage actor --record` has written.
  demos: []
  # Learn a state's value and each action's advantage.
  dueling: true
  # The chance of a random action, in the envs that explore most.
  epsilon: 0.4
  # That chance in the envs that explore least. Others lie between.
  min_epsilon: 0.001
  # Env steps over which both chances fall from 1 to those values.
  epsilon_decay_steps: 0
  # The network chooses the next action, and the target network values it.
  double: true
  # Gradient steps between two moves of the target network.
  target_period: 25
curriculum:
  # Who chooses an env's levels: none (the env), accel, uniform or easy.
  name: "none"
  # Steps on a level. null: the time limit, or an episode.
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
  steps: 200
  # Stop this long after the command began (--seconds). null for no limit.
  seconds: null
  # Actors wait for each update, so that one seed gives one result.
  lockstep: true
  # auto, cpu, cuda or cuda:N. auto takes the first GPU that torch can run on.
  device: "cpu"
  # Threads for torch. null takes the spare cores, up to 4.
  threads: null
  # Time between checkpoints.
  checkpoint_seconds: 30.0
  # Checkpoints kept, besides the best.
  keep_checkpoints: 3
  # Env steps between evaluations, which choose the best checkpoint. null: none.
  eval_steps: null
  # Episodes in each evaluation. null: as in `onstage eval`, which is mostly 10.
  eval_episodes: null
  # Stop at this mean return: of an evaluation, or else of 100 training episodes.
  stop_at_return: null
