env:
  # A built-in task, a Gymnasium id, or module:factory.
  id: "toy_envs:Levelled"
  # Physics for MuJoCo tasks. auto: a GPU's, if any, for 1,024+ envs.
  backend: "auto"
  # Time limit in steps. null keeps the env's own.
  episode_length: null
  # Past actions that join the observation, to allow for delay.
  action_history: 0
  # Passed to gymnasium.make, or to the factory.
  kwargs: {}
  # The env's own steps in each of Onstage's, with one action.
  action_repeat: 1
  # Parts of a Dict observation that no network gets, such as [mission].
  leave_out: []
  # Whether to honour the env's action masks. null: if it has any.
  action_mask: null
  # Whether it has several agents. null: with MADDPG, or in PettingZoo.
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
  # Actors that `train` starts (--actors). null sizes it to the cores or GPUs.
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
  # Widths of the layers after any encoder, in the policy and in the critic.
  hidden: [4]
  # Between layers.
  activation: "tanh"
  # For cnn, off-policy hidden layers, and snippet-PPO's first layer if it has many inputs. auto: bfloat16 on a CPU that has it.
  precision: "auto"
  # Scale observations by their running mean and deviation. Bad if sparse.
  normalize_observations: true
  # The algorithm.
  name: "ppo"
  # Adam's learning rate.
  lr: 0.001
  # The rate is lr / (1 + env steps / this). null keeps it constant.
  lr_decay_steps: 1000000
  # Steps in a snippet.
  snippet_length: 16
  # One encoder for the policy and the critic. null: for images, and with memory.
  share_encoder: null
  # Ties the MLPs' left and right weights, in an env that has a mirror.
  symmetry: true
  # Raises or lowers the rate, to keep each update's KL near this. null: off.
  desired_kl: null
  # Adam's beta1. Under lag, the usual 0.9 can carry a policy far past the clip.
  momentum: 0.5
  # Steps in an update: a multiple of snippet_length. It grows for many envs.
  batch_steps: 256
  # Steps in each gradient step.
  minibatch_steps: 256
  # Passes over each batch.
  epochs: 5
  # Discount. auto rises from 0.99 to 0.9975 between 0.3 and 1.2 million steps.
  gamma: "auto"
  # The lambda of V-trace(lambda), which on fresh data is GAE's.
  gae_lambda: 0.97
  # How far an update may move an action's probability, as a ratio less one.
  clip: 0.2
  # For old data: an update's KL costs this times the square of the metric drift.
  drift_penalty: 8.0
  # Bonus for entropy. auto: for a Box, 0.03 / its size, up to 0.01; otherwise 0.
  entropy_weight: "auto"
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
  # A run or policy file to imitate, which may see the critic's inputs too.
  teacher: null
  # First weight of half the squared distance from the teacher's action.
  teacher_weight: 10.0
  # Env steps over which that weight falls to zero.
  teacher_steps: 5000000
  # The same for a script that the env offers to a new policy.
  script_steps: 300000
  # One policy for agents with the same spaces. null: if their names differ only in a number.
  share_policy: null
  # Each agent's critic sees every agent's observation (MAPPO).
  central_critic: false
  # Play past policies too. null: in a zero-sum game for two who take turns.
  self_play: null
  # Past policies that self-play keeps.
  pool_size: 16
  # Env steps between two policies that join that pool.
  pool_steps: 50000
  # Share of self-play's games that are against the pool.
  pool_share: 0.3
curriculum:
  # Who chooses levels: none (the env), learnability, accel, uniform or easy.
  name: "learnability"
  # The share of learnability's levels that are uniform.
  uniform: 0.5
  # Steps on a level. null: an episode, or the time limit.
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
  # false leaves the members alone, as a control.
  select: true
  # Members that lag stop early, if they share cores under run.seconds.
  retire: true
  # The fewest that make a score.
  min_episodes: 10
  # Its env steps between comparisons. null: about 25,000 at first, then more.
  interval_steps: null
  # A dotted address in what the env reports. null: the algorithm's.
  objective: null
  # Leaders and underperformers are this many deviations from the mean,
  threshold_std: 0.1
  # or this far, if that is more.
  threshold_abs: 0.05
  # An underperformer also trails the best by this share of the gain so far.
  threshold_gain: 0.25
  # mutate_float or mutate_discount, by setting. null: the algorithm's.
  mutation: null
  # The chance that each of those changes.
  mutation_rate: 0.6
  # Of the factor by which mutate_float multiplies or divides.
  change_range: [1.2, 3.0]
  # Members start from algo.lr / this up to algo.lr x this.
  lr_spread: 10.0
  # Comparisons sat out after a change.
  grace_intervals: 0
run:
  # Seeds weights and envs (--seed).
  seed: 0
  # Stop at this many env steps in all (--steps). null for no limit.
  steps: 1500
  # Stop this long after the command began (--seconds). null for no limit.
  seconds: null
  # Actors wait for each update, so that one seed gives one result.
  lockstep: false
  # auto, cpu, cuda or cuda:N. auto takes the first GPU that torch can run on.
  device: "auto"
  # Threads for torch. null takes the spare cores, up to 4.
  threads: null
  # Ranks that train the policy together (--learners). null is 1. With 0 the command's own process trains, as a debugger needs.
  learners: null
  # Where snippets are held. auto: Reverb on x86-64 Linux, else embedded.
  replay: "auto"
  # Time between checkpoints.
  checkpoint_seconds: 30.0
  # Checkpoints kept, besides the best. At least 2.
  keep_checkpoints: 3
  # Env steps between evaluations, which choose the best checkpoint. null: none.
  eval_steps: null
  # Episodes in each evaluation. null: as in `onstage eval`, which is mostly 10.
  eval_episodes: null
  # Stop at this mean return: of an evaluation, or else of 100 training episodes.
  stop_at_return: null
