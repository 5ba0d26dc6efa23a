"""What to tell someone who gives a setting of Stable-Baselines3, sb3-contrib or RL Zoo.

A name that only has another spelling here is in its field's `elsewhere` instead.
"""

import re
from typing import NamedTuple


class Answer(NamedTuple):
    """It is for the algorithms that have all the `algo` settings which it names."""

    key: str
    """Onstage's nearest setting, if there is one."""
    note: str = ""

    def algo_settings(self) -> set[str]:
        return set(re.findall(r"\balgo\.(\w+)", f"{self.key} {self.note}"))


HOLD_SETTINGS = ("policy_kwargs", "replay_buffer_kwargs", "wrapper_kwargs", "normalize")
"""Their values are mappings of further names."""

ALGORITHMS = {
    "recurrentppo": "algo.name=ppo algo.memory=lstm",
    "ppo_lstm": "algo.name=ppo algo.memory=lstm",
    "maskableppo": "algo.name=ppo, which finds the env's masks by itself",
    "ddpg": "algo.name=td3 algo.twin=false algo.policy_delay=1 algo.target_noise=0",
    "her": "algo.hindsight=4, with algo.name=sac, td3 or dqn",
}
MISSING_ALGORITHMS = ("a2c", "trpo", "tqc", "qrdqn", "crossq", "ars")

SCHEDULES = {
    "algo.lr": "Schedules are not supported. With algo.lr_decay_steps, the rate is "
    "lr / (1 + env steps / lr_decay_steps).",
    "algo.clip": "Schedules are not supported.",
}
"""For a value such as RL Zoo's `lin_0.001`, or a function."""

EVALUATE = {
    "n_eval_episodes": "Did you mean episodes=?",
    "eval_episodes": "Did you mean episodes=?",
    "deterministic": "It always takes deterministic actions.",
    "render": "video=FILE films an episode.",
    "return_episode_rewards": "The result has only return_mean and return_std.",
}
"""For the arguments of `evaluate_policy`, given to `onstage.evaluate`."""


def _none(note: str) -> Answer:
    return Answer("", note)


# Each row has names, and then answers, of which the first that suits the algorithm is given.
_ROWS: tuple[tuple[str, *tuple[Answer, ...]], ...] = (
    # The algorithms' constructors.
    (
        "learning_rate lr_schedule",
        Answer("algo.lr", "Give a number. For a constant rate, set algo.lr_decay_steps=null."),
    ),
    (
        "n_steps",
        Answer("algo.n_steps"),
        Answer(
            "algo.batch_steps",
            "That is an update's size, n_steps x n_envs. How far returns look ahead is "
            "algo.snippet_length.",
        ),
    ),
    (
        "batch_size",
        Answer("algo.batch_size"),
        Answer(
            "algo.minibatch_steps",
            "That is the size of a gradient step. An update's size, n_steps x n_envs, is "
            "algo.batch_steps.",
        ),
    ),
    ("clip_range", Answer("algo.clip", "Give a number, not a schedule.")),
    ("clip_range_vf", _none("Values are never clipped: their targets are normalized instead.")),
    ("normalize_advantage", _none("Advantages are always normalized.")),
    (
        "target_kl",
        _none("An update never stops early. algo.desired_kl adapts the learning rate instead."),
    ),
    (
        "ent_coef",
        Answer("algo.entropy_weight"),
        Answer(
            "algo.initial_temperature",
            "The weight is always learned, from this initial value: auto_0.1 is 0.1, auto is 1.",
        ),
    ),
    (
        "use_sde sde_sample_freq use_sde_at_warmup use_expln full_std clip_mean squash_output",
        _none("There is no state-dependent exploration (gSDE). Leave it out."),
    ),
    (
        "train_freq",
        Answer(
            "algo.new_steps",
            "That is train_freq x n_envs, as a multiple of algo.snippet_length. The amount of "
            "training per env step is algo.replay_ratio.",
        ),
    ),
    (
        "gradient_steps",
        Answer(
            "algo.replay_ratio",
            "That is batch_size x gradient_steps / (train_freq x n_envs), or batch_size for -1.",
        ),
    ),
    (
        "target_update_interval",
        Answer(
            "algo.target_period",
            "It counts gradient steps, not env steps: multiply by algo.replay_ratio / "
            "algo.batch_size.",
        ),
        _none("Target networks move at each gradient step. Divide algo.tau by the interval."),
    ),
    (
        "exploration_fraction",
        Answer("algo.epsilon_decay_steps", "That is exploration_fraction x total_timesteps."),
    ),
    (
        "exploration_initial_eps",
        _none("Epsilon starts at 1 if algo.epsilon_decay_steps is above 0, and then decays."),
    ),
    (
        "exploration_final_eps",
        Answer(
            "algo.min_epsilon",
            "Each env has its own rate, from that value to algo.epsilon. For one rate, set both.",
        ),
    ),
    (
        "action_noise noise_type noise_std",
        Answer("algo.noise", "That is the standard deviation. The noise is always Gaussian."),
        _none("Only td3 supports added noise. Other algorithms explore with their own policies."),
    ),
    ("target_noise_clip", _none("The noise is clipped at 2.5 times algo.target_noise.")),
    (
        "replay_buffer_class replay_buffer_kwargs n_sampled_goal",
        Answer("algo.hindsight", "HerReplayBuffer with n_sampled_goal=4 is algo.hindsight=4."),
    ),
    ("goal_selection_strategy", _none("algo.hindsight always uses `future` goals.")),
    ("copy_info_dict online_sampling", _none("algo.hindsight needs no such choice. Leave it out.")),
    ("optimize_memory_usage", _none("Replay always stores each observation once.")),
    ("handle_timeout_termination", _none("Values are always bootstrapped at a time limit.")),
    (
        "rollout_buffer_class rollout_buffer_kwargs",
        _none("To keep other data, write an algorithm: a subclass of onstage.Algorithm."),
    ),
    ("stats_window_size", _none("episode_return is always the mean of the last 100 episodes.")),
    (
        "tensorboard_log tb_log_name log_interval log_path monitor_dir monitor_kwargs",
        _none("Metrics go to the --run-dir each second, in metrics.jsonl and for TensorBoard."),
    ),
    ("verbose progress_bar warn", _none("Progress is always shown, unless quiet=True in Python.")),
    ("device", Answer("run.device")),
    ("env env_id venv", Answer("env.id", "Give an id or module:factory, not an env object.")),
    ("observation_space action_space", _none("The spaces are the env's own.")),
    # Their policies.
    (
        "policy",
        Answer(
            "algo.model",
            "Its default covers MlpPolicy, CnnPolicy and MultiInputPolicy. For an LSTM, give "
            "algo.memory=lstm.",
        ),
    ),
    (
        "policy_kwargs",
        _none(
            "Each key is a separate setting: net_arch is algo.hidden, activation_fn is "
            "algo.activation, and features_extractor_class is algo.model."
        ),
    ),
    ("net_arch", Answer("algo.hidden", "It takes one list, which the policy and critics all use.")),
    ("activation_fn", Answer("algo.activation", "It takes tanh, relu or elu.")),
    (
        "log_std_init",
        Answer("algo.initial_std", "That is exp(log_std_init), for actions from -1 to 1."),
        _none("Only ppo has an initial standard deviation. Leave it out."),
    ),
    ("ortho_init", _none("To choose the initialization, give your own network as algo.model.")),
    (
        "share_features_extractor",
        Answer("algo.share_encoder"),
        _none("Only ppo can share an encoder. Otherwise each network has its own."),
    ),
    ("normalize_images", _none("An encoder always gets uint8 images divided by 255.")),
    (
        "optimizer_class optimizer_kwargs",
        Answer("algo.optimizer", "It is adam or soap."),
        _none("Only ppo has a choice of optimizer. Leave it out."),
    ),
    (
        "n_critics",
        Answer("algo.twin", "true is two critics, and false is one."),
        _none("sac always has two critics."),
    ),
    ("lstm_hidden_size", Answer("algo.memory_size", "Give algo.memory=lstm too.")),
    (
        "n_lstm_layers shared_lstm enable_critic_lstm lstm_kwargs",
        _none("algo.memory=lstm is one layer, which the policy and the critic share."),
    ),
    ("use_masking", Answer("env.action_mask", "Masks are used by default.")),
    # `learn`, and the callbacks.
    ("total_timesteps n_timesteps", Answer("run.steps", "Steps before a resume count too.")),
    (
        "reset_num_timesteps",
        _none("Reuse --run-dir to keep counting steps, or use --checkpoint to count from 0."),
    ),
    (
        "callback callback_on_new_best callback_after_eval max_episodes max_no_improvement_evals "
        "min_evals",
        _none("Give onstage.train callbacks=[...], each a subclass of onstage.Callback."),
    ),
    ("eval_freq", Answer("run.eval_steps", "That is eval_freq x n_envs.")),
    ("eval_env", _none("With run.eval_steps, a run evaluates on copies of its own env.")),
    ("deterministic", _none("Evaluations always take deterministic actions.")),
    ("render", _none("`onstage eval --video FILE` films an episode.")),
    ("save_freq", Answer("run.checkpoint_seconds", "It counts seconds, not steps.")),
    (
        "save_path best_model_save_path name_prefix",
        _none(
            "Checkpoints go to checkpoints/ in the --run-dir, with the best as best.safetensors."
        ),
    ),
    ("save_replay_buffer", Answer("algo.save_replay"), _none("On-policy runs have no replay.")),
    ("save_vecnormalize training", _none("The normalizer is part of the policy, and saved in it.")),
    # Vector envs and wrappers.
    ("n_envs", Answer("actor.envs", "That is the envs per actor: n_envs / actor.processes.")),
    (
        "vec_env_cls vec_env_kwargs start_index",
        _none("Set the number of processes with actor.processes, and of envs with actor.envs."),
    ),
    ("env_kwargs", Answer("env.kwargs")),
    (
        "wrapper_class wrapper_kwargs env_wrapper vec_env_wrapper",
        _none("Wrap the env in a function, and train on module:function. Atari ids come wrapped."),
    ),
    (
        "normalize norm_obs norm_obs_keys",
        Answer("algo.normalize_observations", "It is on by default."),
    ),
    ("norm_reward", _none("Values are scaled for you, and returns stay in the env's units.")),
    ("clip_obs", _none("Normalized observations are always clipped at 10.")),
    (
        "clip_reward",
        Answer("env.clip_rewards", "It is for Atari ids. Other envs' rewards are never clipped."),
    ),
    (
        "frame_stack n_stack channels_order",
        Answer(
            "env.frame_stack",
            "It is for Atari ids. Wrap another env in Gymnasium's FrameStackObservation.",
        ),
    ),
    ("frame_skip", Answer("env.frame_skip", "It is for Atari ids. Others have env.action_repeat.")),
    ("noop_max", Answer("env.noop_max", "It is for Atari ids.")),
    ("screen_size", Answer("env.frame_size", "It is for Atari ids.")),
    ("terminal_on_life_loss", Answer("env.episodic_life", "It is for Atari ids.")),
    ("action_repeat_probability", Answer("env.kwargs.repeat_action_probability")),
)

ANSWERS = {name: tuple(answers) for names, *answers in _ROWS for name in names.split()}
