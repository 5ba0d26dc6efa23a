"""RLtools' PPO and SAC, through its Python interface with MKL, on Gymnasium's v5 tasks.

RLtools compiles C++ for each task and each choice of settings. The result is kept in the peer's
environment, and the comparison compiles it before the clock starts.

Its published PPO settings are those of its zoo's only MuJoCo task (src/rl/zoo/ant-v4/ppo.h). The
zoo has no SAC for MuJoCo, so SAC's are the defaults of the Python interface. With Onstage's
settings the learning rate is constant and ELU becomes GELU, since the interface has neither.
The interface steps its envs one after another, on one core. `threads` is MKL's.
"""

import hashlib
import os
import sys
import tempfile

from curve import Curve, recording

# isort: split
import gymnasium
import numpy as np

ACTIVATIONS = {"tanh": "FAST_TANH", "relu": "RELU", "elu": "GELU"}
WARM_UP_STEPS = 1000
"""Random steps that give PPO's normalizers their first statistics."""


class Moments:
    """A running mean and deviation, which take in new samples only when refreshed."""

    def __init__(self) -> None:
        self.samples: list = []
        self.mean, self.scale = 0.0, 1.0
        self._count = self._sum = self._squares = 0.0

    def refresh(self) -> None:
        samples, self.samples = np.array(self.samples), []
        self._count += len(samples)
        self._sum += samples.sum(axis=0)
        self._squares += np.square(samples).sum(axis=0)
        self.mean = self._sum / self._count
        variance = np.maximum(self._squares / self._count - self.mean**2, 0)
        self.scale = (variance + 1e-8) ** -0.5


class Env:
    """One env with actions from -1 to 1, which reports its steps and returns to the curve."""

    def __init__(self, curve: Curve, seeds: np.random.Generator) -> None:
        wrapped = gymnasium.make(f"{curve.task}-v5")
        # RLtools applies the spec's time limit itself, so the wrappers would only cost time.
        self.spec, self._env, self._curve = wrapped.spec, wrapped.unwrapped, curve
        self.observation_space = wrapped.observation_space
        self.action_space = gymnasium.spaces.Box(-1, 1, wrapped.action_space.shape)
        self._high, self._return = wrapped.action_space.high, None
        self._env.reset(seed=int(seeds.integers(2**31)))

    def reset(self) -> tuple:
        if self._return is not None:
            self._curve.add_returns([self._return])
        self._return = None
        return self._env.reset()

    def step(self, action: np.ndarray) -> tuple:
        result = self._env.step(action.clip(-1, 1) * self._high)
        self._return = (self._return or 0.0) + result[1]
        self._curve.env_steps += 1
        return result


class NormalizedEnv(Env):
    """Normalizes observations, as the zoo does. The interface's own option has no effect in 2.2.1.

    With Onstage's settings, it also divides rewards by the deviation of the discounted return.
    """

    def __init__(
        self, curve: Curve, seeds: np.random.Generator, observations: Moments, returns: Moments
    ) -> None:
        super().__init__(curve, seeds)
        self._observations, self._returns, self._discounted = observations, returns, 0.0
        self._scales_rewards = curve.preset.recipe == "ours"

    def _normalize(self, obs: np.ndarray) -> np.ndarray:
        self._observations.samples.append(obs)
        return ((obs - self._observations.mean) * self._observations.scale).clip(-10, 10)

    def reset(self) -> tuple:
        obs, info = super().reset()
        self._discounted = 0.0
        return self._normalize(obs), info

    def step(self, action: np.ndarray) -> tuple:
        obs, reward, *rest = super().step(action)
        self._discounted = self._curve.preset.gamma * self._discounted + reward
        self._returns.samples.append(self._discounted)
        if self._scales_rewards:
            reward *= self._returns.scale
        return self._normalize(obs), reward, *rest


def networks(hidden: list[int], activation: str) -> dict:
    network = {
        "HIDDEN_DIM": hidden[0],
        "NUM_LAYERS": len(hidden) + 1,
        "ACTIVATION_FUNCTION": ACTIVATIONS[activation],
    }
    return {f"{who}_{key}": network[key] for who in ("ACTOR", "CRITIC") for key in network}


def ppo_settings(task: str, s) -> dict:
    if s.recipe == "published":
        return networks([256, 256], "relu") | {
            "N_ENVIRONMENTS": 64,
            "ON_POLICY_RUNNER_STEPS_PER_ENV": 64,
            "BATCH_SIZE": 2048,
            "N_EPOCHS": 4,
            "ACTION_ENTROPY_COEFFICIENT": 0.0,
            "NORMALIZE_ADVANTAGE": False,
            "ADAPTIVE_LEARNING_RATE": True,
            "OPTIMIZER_ALPHA": 1e-3 * s.lr_factor,
        }
    high = gymnasium.make(f"{task}-v5").action_space.high.max()
    return networks(s.hidden, s.activation) | {
        "N_ENVIRONMENTS": s.envs,
        "ON_POLICY_RUNNER_STEPS_PER_ENV": s.batch_steps // s.envs,
        "BATCH_SIZE": s.minibatch_steps,
        "N_EPOCHS": s.epochs,
        "GAMMA": s.gamma,
        "LAMBDA": s.gae_lambda,
        "EPSILON_CLIP": s.clip,
        "INITIAL_ACTION_STD": round(s.std / float(high), 4),
        "ACTION_ENTROPY_COEFFICIENT": s.entropy_weight,
        "OPTIMIZER_ALPHA": s.lr * s.lr_factor,
    }


def sac_settings(s) -> dict:
    if s.recipe == "published":
        return {"REPLAY_BUFFER_CAP": 10**6, "OPTIMIZER_ALPHA": 1e-3 * s.lr_factor}
    # Each turn of its loop steps every env once, and then makes one gradient step.
    envs = round(s.batch_size / s.replay_ratio)
    return networks(s.hidden, "relu") | {
        "N_ENVIRONMENTS": envs,
        "N_WARMUP_STEPS": s.warm_up // envs,
        "REPLAY_BUFFER_CAP": 10**6 // envs,
        "ACTOR_BATCH_SIZE": s.batch_size,
        "CRITIC_BATCH_SIZE": s.batch_size,
        "GAMMA": s.gamma,
        "ACTOR_POLYAK": 1 - s.tau,
        "CRITIC_POLYAK": 1 - s.tau,
        "ALPHA": s.initial_temperature,
        "OPTIMIZER_ALPHA": s.lr * s.lr_factor,
    }


def build(curve: Curve, algorithm: str, make_env, settings: dict):
    """The training loop's state. Compiles the loop, unless that has been done before."""
    os.environ["MKL_NUM_THREADS"] = str(curve.preset.threads)
    scratch, tempfile.tempdir = tempfile.tempdir, sys.prefix  # Its cache goes in that folder.
    import rltools

    tempfile.tempdir = scratch
    module = getattr(rltools, algorithm)(
        make_env,
        interface_name=hashlib.sha256(repr((curve.task, settings)).encode()).hexdigest()[:12],
        enable_evaluation=False,
        force_blas=True,
        STEP_LIMIT=10**9,
        **settings,
    )
    return module.State(curve.seed)


def train_ppo(curve: Curve) -> None:
    seeds, observations, returns = np.random.default_rng(curve.seed), Moments(), Moments()

    def make_env() -> NormalizedEnv:
        return NormalizedEnv(curve, seeds, observations, returns)

    state = build(curve, "PPO", make_env, ppo_settings(curve.task, curve.preset))
    env = make_env()
    for action in seeds.uniform(-1, 1, (WARM_UP_STEPS, *env.action_space.shape)):
        _, _, terminated, *_ = env.step(action)
        if terminated:
            env.reset()
    while not curve.expired():
        observations.refresh()
        returns.refresh()
        state.step()
        curve.updates += 1


def train_sac(curve: Curve) -> None:
    from evaluation import Evaluation

    seeds, settings = np.random.default_rng(curve.seed), sac_settings(curve.preset)
    state = build(curve, "SAC", lambda: Env(curve, seeds), settings)
    evaluation = Evaluation(curve, lambda obs: np.stack([*map(state.action, obs.astype("f4"))]))
    for _ in range(settings.get("N_WARMUP_STEPS", 100)):
        state.step()
    while not curve.expired():
        state.step()
        curve.updates += 1
        evaluation.run_if_due()


if __name__ == "__main__":
    with recording(__doc__) as curve:
        {"ppo": train_ppo, "sac": train_sac}[curve.preset.algorithm](curve)
