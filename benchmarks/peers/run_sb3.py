"""Stable-Baselines3's PPO and SAC on the v5 tasks, on the CPU. baselines.py has the settings.

`compile` applies torch.compile to the networks that an update runs.
"""

from curve import Curve, recording

# isort: split
import torch
from baselines import PoolVecEnv, learn, ppo_arguments, sac_arguments
from stable_baselines3 import PPO, SAC
from torch_threads import widen_for

ACTIVATIONS = {"tanh": torch.nn.Tanh, "relu": torch.nn.ReLU, "elu": torch.nn.ELU}


def train(curve: Curve) -> None:
    s, shared = curve.preset, {"seed": curve.seed, "device": "cpu"}
    torch.set_num_threads(s.threads)
    if s.algorithm == "ppo":
        model = PPO("MlpPolicy", **ppo_arguments(curve, ACTIVATIONS), **shared)
        if s.compile:
            model.policy.evaluate_actions = torch.compile(model.policy.evaluate_actions)
    else:
        model = SAC("MlpPolicy", **sac_arguments(curve), **shared)
        if s.compile:
            model.actor.action_log_prob = torch.compile(model.actor.action_log_prob)
            model.critic.compile()
            model.critic_target.compile()
    if isinstance(model.env.unwrapped, PoolVecEnv):
        model.train = widen_for(model.train, s.threads)
    learn(curve, model)


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
