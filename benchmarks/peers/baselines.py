"""What Stable-Baselines3 and SBX share: their settings, their envs and their training loop.

Their published settings are RL Zoo's for the v4 tasks, from hyperparams/ppo.yml and sac.yml.
"""

import math

import gymnasium
import numpy as np
from curve import Curve
from evaluation import Evaluation
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

ZOO_PPO = {
    "learning_rate": (2.0633e-05, 9.80828e-05, 5.05041e-05, 3e-4, 3.56987e-05),
    "n_steps": (512, 512, 512, 2048, 512),
    "batch_size": (64, 32, 32, 64, 256),
    "n_epochs": (20, 5, 20, 10, 5),
    "gamma": (0.98, 0.999, 0.99, 0.99, 0.95),
    "gae_lambda": (0.92, 0.99, 0.95, 0.95, 0.9),
    "clip_range": (0.1, 0.2, 0.1, 0.2, 0.3),
    "ent_coef": (0.000401762, 0.00229519, 0.000585045, 0.0, 0.00238306),
    "vf_coef": (0.58096, 0.835671, 0.871923, 0.5, 0.431892),
    "max_grad_norm": (0.8, 0.7, 1.0, 0.5, 2.0),
}
ZOO_TASKS = ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")
"""The order of the values in `ZOO_PPO`."""
ZOO_WIDE_NETWORKS = ("HalfCheetah", "Hopper", "Humanoid")


class PoolVecEnv(VecEnv):
    def __init__(self, curve: Curve, count: int) -> None:
        from pool import Pool

        self._pool = pool = Pool(curve, count)
        high = pool.action_space.high.astype(np.float32)
        super().__init__(count, pool.observation_space, gymnasium.spaces.Box(-high, high))

    def reset(self) -> np.ndarray:
        return self._pool.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple:
        obs, final, rewards, terminated, truncated = self._pool.step(self._actions)
        ended, infos = terminated | truncated, [{} for _ in obs]
        for i in np.flatnonzero(ended):
            infos[i] = {"terminal_observation": final[i], "TimeLimit.truncated": truncated[i]}
        return obs, rewards, ended, infos

    def get_attr(self, *_, **__) -> list:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def make_envs(curve: Curve, count: int) -> VecEnv:
    """EnvPool's, unless the candidate asks for Gymnasium's, or one env leaves a pool no work."""
    if curve.preset.envpool and count > 1:
        return PoolVecEnv(curve, count)
    return make_vec_env(f"{curve.task}-v5", n_envs=count, seed=curve.seed)


def ppo_arguments(curve: Curve, activations: dict) -> dict:
    """`activations` has the library's own function or class for each name."""
    s = curve.preset
    if s.recipe == "published":
        envs = 1
        settings = {key: row[ZOO_TASKS.index(curve.task)] for key, row in ZOO_PPO.items()}
        settings["learning_rate"] *= s.lr_factor
        if curve.task in ZOO_WIDE_NETWORKS:
            settings["policy_kwargs"] = {
                "log_std_init": -2,
                "ortho_init": False,
                "net_arch": [256, 256],
                "activation_fn": activations["relu"],
            }
    else:
        envs = s.envs
        settings = {
            "learning_rate": lambda _: curve.lr(),
            "n_steps": s.batch_steps // s.envs,
            "batch_size": s.minibatch_steps,
            "n_epochs": s.epochs,
            "gamma": s.gamma,
            "gae_lambda": s.gae_lambda,
            "clip_range": s.clip,
            "ent_coef": s.entropy_weight,
            "vf_coef": s.value_weight,
            "max_grad_norm": s.max_grad_norm,
            "policy_kwargs": {
                "log_std_init": math.log(s.std),
                "ortho_init": True,
                "net_arch": s.hidden,
                "activation_fn": activations[s.activation],
            },
        }
    return settings | {"env": VecNormalize(make_envs(curve, envs), gamma=settings["gamma"])}


def sac_arguments(curve: Curve) -> dict:
    s = curve.preset
    if s.recipe == "published":
        lr = 3e-4 * s.lr_factor
        return {"env": make_envs(curve, 1), "learning_starts": 10_000, "learning_rate": lr}
    return {
        "env": VecNormalize(make_envs(curve, s.envs), norm_reward=False),
        "learning_starts": s.warm_up,
        "learning_rate": s.lr * s.lr_factor,
        "train_freq": s.new_steps // s.envs,
        "gradient_steps": round(s.new_steps * s.replay_ratio / s.batch_size),
        "batch_size": s.batch_size,
        "gamma": s.gamma,
        "tau": s.tau,
        "ent_coef": f"auto_{s.initial_temperature}",
        "policy_kwargs": {"net_arch": s.hidden},
    }


def learn(curve: Curve, model) -> None:
    def act(obs: np.ndarray) -> np.ndarray:
        normalizer = model.get_vec_normalize_env()
        obs = normalizer.normalize_obs(obs) if normalizer else obs
        return model.predict(obs, deterministic=True)[0]

    evaluation = Evaluation(curve, act) if curve.preset.algorithm == "sac" else None

    def on_step(rollout: dict, _globals: dict) -> bool:
        curve.env_steps = model.num_timesteps
        # The library counts PPO's epochs, and SAC's gradient steps.
        curve.updates = model._n_updates // getattr(model, "n_epochs", 1)
        # Monitor sits inside VecNormalize, so these returns are raw. A pool reports its own.
        curve.add_returns(info["episode"]["r"] for info in rollout["infos"] if "episode" in info)
        if evaluation:
            evaluation.run_if_due()
        return not curve.expired()

    model.learn(total_timesteps=10**12, callback=on_step)
    model.env.close()
