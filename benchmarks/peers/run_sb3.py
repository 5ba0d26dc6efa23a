"""Stable-Baselines3 PPO on Gymnasium's HalfCheetah-v5, on the CPU.

16 environments x 128 steps, minibatches of 256, 5 epochs, learning rate 5e-4, gamma 0.98,
lambda 0.92, initial log std -1, the default 64-64 tanh networks, and VecNormalize on
observations and rewards. DummyVecEnv with two torch threads, the fastest choice on two cores.
"""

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
    envs = VecNormalize(make_vec_env("HalfCheetah-v5", n_envs=16, seed=curve.seed), gamma=0.98)
    model = PPO(
        "MlpPolicy",
        envs,
        n_steps=128,
        batch_size=256,
        n_epochs=5,
        learning_rate=5e-4,
        gamma=0.98,
        gae_lambda=0.92,
        policy_kwargs={"log_std_init": -1.0},
        seed=curve.seed,
        device="cpu",
    )
    model.learn(total_timesteps=10**12, callback=on_step)
    envs.close()


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
