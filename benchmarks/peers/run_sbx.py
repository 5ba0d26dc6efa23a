"""SBX's PPO and SAC on the v5 tasks, on the CPU. baselines.py has the settings.

SBX is Stable-Baselines3 with its networks and updates in JAX, which uses every core.
"""

from curve import Curve, recording

# isort: split
from baselines import learn, ppo_arguments, sac_arguments
from flax import linen
from sbx import PPO, SAC

ACTIVATIONS = {"tanh": linen.tanh, "relu": linen.relu, "elu": linen.elu}


def train(curve: Curve) -> None:
    if curve.preset.algorithm == "ppo":
        model = PPO("MlpPolicy", **ppo_arguments(curve, ACTIVATIONS), seed=curve.seed)
    else:
        model = SAC("MlpPolicy", **sac_arguments(curve), seed=curve.seed)
    learn(curve, model)


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
