"""Stable-Baselines3 PPO on Gymnasium's v5 tasks, on the CPU, with the settings of Onstage's preset.

It has VecNormalize on observations and rewards, and DummyVecEnv with two torch threads, the fastest
choice on two cores.
"""

import math

from curve import Curve, recording


def train(curve: Curve) -> None:
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def on_step(rollout: dict, _globals: dict) -> bool:
        curve.env_steps = model.num_timesteps
        # Monitor sits inside VecNormalize, so these returns are raw.
        curve.add_returns(info["episode"]["r"] for info in rollout["infos"] if "episode" in info)
        return not curve.expired()

    torch.set_num_threads(2)
    s = curve.preset
    activations = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU}
    envs = make_vec_env(f"{curve.task}-v5", n_envs=s.envs, seed=curve.seed)
    model = PPO(
        "MlpPolicy",
        VecNormalize(envs, gamma=s.gamma),
        n_steps=s.batch_steps // s.envs,
        batch_size=s.minibatch_steps,
        n_epochs=s.epochs,
        learning_rate=lambda _: curve.lr(),
        gamma=s.gamma,
        gae_lambda=s.gae_lambda,
        ent_coef=s.entropy_weight,
        max_grad_norm=s.max_grad_norm,
        policy_kwargs={
            "log_std_init": math.log(s.std),
            "net_arch": s.hidden,
            "activation_fn": activations[s.activation],
        },
        seed=curve.seed,
        device="cpu",
    )
    model.learn(total_timesteps=10**12, callback=on_step)
    envs.close()


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
