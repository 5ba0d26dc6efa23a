"""rsl_rl's PPO on the CPU: on EnvPool's v5 tasks, or on a batch of Onstage's own envs.

Its published settings are Isaac Lab's: those of the flat-ground Go1 task for the Go1, and those
that the Ant and Humanoid tasks share for the rest. They were made for 4,096 envs on a GPU. Here
they get as many envs as Onstage has, and normalized observations, since these tasks do not scale
their observations by hand.

On the Go1, both libraries get the same observations for the policy and for the critic. rsl_rl does
not imitate the task's scripted gait or mirror its weights, as Onstage's preset does.
"""

import contextlib
import statistics
from collections import deque

from curve import Curve, recording

# isort: split
import numpy as np
import torch
from rsl_rl.env import VecEnv
from rsl_rl.runners import OnPolicyRunner
from tensordict import TensorDict
from torch_threads import widen_for


class OutOfTimeError(Exception):
    """Leaves the training loop, which has no wall-time limit of its own."""


class Envs(VecEnv):
    """Turns the arrays of a subclass's `advance` into what rsl_rl expects."""

    def __init__(self, groups: dict[str, np.ndarray], actions: int) -> None:
        self.num_envs, self.num_actions = len(groups["policy"]), actions
        self.device, self.cfg = "cpu", {}
        self._observe(groups)

    def _observe(self, groups: dict[str, np.ndarray]) -> None:
        tensors = {name: torch.tensor(rows, dtype=torch.float32) for name, rows in groups.items()}
        self._obs = TensorDict(tensors, [self.num_envs])

    def get_observations(self) -> TensorDict:
        return self._obs

    def step(self, actions: torch.Tensor) -> tuple:
        groups, rewards, terminated, truncated = self.advance(actions.numpy())
        self._observe(groups)
        rewards, ended = torch.tensor(rewards, dtype=torch.float32), terminated | truncated
        return self._obs, rewards, torch.tensor(ended), {"time_outs": torch.tensor(truncated)}


class PoolEnvs(Envs):
    def __init__(self, curve: Curve) -> None:
        from pool import Pool

        self._pool = Pool(curve, curve.preset.envs)
        # rsl_rl does not normalize values, and its tasks pay about a hundredth of what these pay.
        self._reward_scale = 0.01
        super().__init__({"policy": self._pool.reset()}, self._pool.action_space.shape[0])

    def advance(self, actions: np.ndarray) -> tuple:
        obs, _, rewards, terminated, truncated = self._pool.step(actions)
        return {"policy": obs}, rewards * self._reward_scale, terminated, truncated


class OnstageEnvs(Envs):
    """Steps the batch on all cores, and scores its episodes as Onstage's learner does."""

    def __init__(self, curve: Curve) -> None:
        from onstage_envs.registry import parse_env
        from onstage_protos.runtime.processes import available_cores

        self._env = parse_env(curve.preset.env).build(curve.preset.envs, available_cores())
        self._curve, self._returns = curve, np.zeros(curve.preset.envs)
        self._errors: deque[float] = deque(maxlen=100)
        super().__init__(self._env.reset(curve.seed), self._env.spec.action.elements)

    def advance(self, actions: np.ndarray) -> tuple:
        space = self._env.spec.action
        step = self._env.step(actions.clip(space.low, space.high))
        self._curve.env_steps += int(step.valid.sum())
        self._returns += step.reward
        ended = step.terminated | step.truncated
        scored = ended & np.logical_not(step.metrics.get("practice", False))
        if scored.any():
            self._curve.add_returns(self._returns[scored])
            errors = step.metrics["velocity_error"][scored]
            self._errors.extend(errors[np.isfinite(errors)].tolist())
            self._curve.metrics["figures/velocity_error"] = statistics.fmean(self._errors)
        self._returns[ended] = 0
        # The step after an episode's end only resets. As a time-out, it has almost no advantage.
        truncated = (step.truncated & ~step.terminated) | ~step.valid
        return step.obs, step.reward, step.terminated, truncated


def published(s, is_legged: bool) -> tuple[int, dict, dict]:
    """The length of a rollout, the settings of the networks, and those of the algorithm."""
    algorithm = {
        "learning_rate": (1e-3 if is_legged else 5e-4) * s.lr_factor,
        "schedule": "adaptive",
        "desired_kl": 0.01,
        "num_learning_epochs": 5,
        "num_mini_batches": 4,
        "gamma": 0.99,
        "lam": 0.95,
        "entropy_coef": 0.01 if is_legged else 0.0,
    }
    hidden = [128, 128, 128] if is_legged else [400, 200, 100]
    return 24 if is_legged else 32, {"hidden_dims": hidden, "activation": "elu"}, algorithm


def ours(s) -> tuple[int, dict, dict]:
    algorithm = {
        "learning_rate": s.lr * s.lr_factor,
        "schedule": "fixed",
        "num_learning_epochs": s.epochs,
        "num_mini_batches": s.batch_steps // s.minibatch_steps,
        "gamma": s.gamma,
        "lam": s.gae_lambda,
        "clip_param": s.clip,
        "entropy_coef": s.entropy_weight,
        "value_loss_coef": s.value_weight,
        "use_clipped_value_loss": False,
        "max_grad_norm": s.max_grad_norm,
    }
    return s.batch_steps // s.envs, {"hidden_dims": s.hidden, "activation": s.activation}, algorithm


def train(curve: Curve) -> None:
    s, is_legged = curve.preset, curve.task == "joystick"
    torch.manual_seed(curve.seed)
    envs = OnstageEnvs(curve) if is_legged else PoolEnvs(curve)
    steps, network, algorithm = ours(s) if s.recipe == "ours" else published(s, is_legged)
    network |= {"class_name": "MLPModel", "obs_normalization": True}
    noise = {"class_name": "GaussianDistribution", "init_std": 1.0}
    if s.recipe == "ours":
        noise |= {"init_std": s.std, "std_type": "log"}
    config = {
        "num_steps_per_env": steps,
        "obs_groups": {"actor": ["policy"], "critic": list(envs.get_observations().keys())},
        "actor": network | {"distribution_cfg": noise},
        "critic": network,
        "algorithm": algorithm | {"class_name": "PPO", "rnd_cfg": None, "symmetry_cfg": None},
        "torch_compile_mode": "default" if s.compile else None,
        "check_for_nan": False,
    }
    runner = OnPolicyRunner(envs, config)
    runner.alg.update = widen_for(runner.alg.update, s.threads)

    def after_update(*_) -> None:
        curve.updates += 1
        if s.recipe == "ours":
            for group in runner.alg.optimizer.param_groups:
                group["lr"] = curve.lr()
        if curve.expired():
            raise OutOfTimeError

    runner.iteration_callbacks.append(after_update)
    with contextlib.suppress(OutOfTimeError):
        runner.learn(10**9)


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
