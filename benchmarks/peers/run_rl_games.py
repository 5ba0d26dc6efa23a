"""rl_games' PPO on EnvPool's v5 tasks, on the CPU.

Its published settings are the package's configs/mujoco/TASK_envpool.yaml. Onstage's settings
replace parts of that file, and keep its normalization of observations and values.
"""

import contextlib
import math
from importlib.resources import files

from curve import Curve, recording

# isort: split
import yaml
from rl_games.common.algo_observer import AlgoObserver
from rl_games.torch_runner import Runner
from torch_threads import widen_for


class OutOfTimeError(Exception):
    """Leaves the training loop, which has no wall-time limit of its own."""


class Observer(AlgoObserver):
    def __init__(self, curve: Curve) -> None:
        self._curve = curve

    def after_init(self, algo) -> None:
        self._agent = algo
        algo.train_actor_critic = widen_for(algo.train_actor_critic, self._curve.preset.threads)

    def process_infos(self, infos, done_indices) -> None:
        # Runs after each vector step, while finished episodes still hold their raw totals.
        curve, agent = self._curve, self._agent
        curve.env_steps += agent.num_actors
        curve.updates = agent.epoch_num - 1
        if len(done_indices):
            curve.add_returns(agent.current_rewards[done_indices].flatten().tolist())
        if curve.expired():
            raise OutOfTimeError

    def after_steps(self) -> None:
        if self._curve.preset.recipe == "ours":
            self._agent.last_lr = self._curve.lr()
            self._agent.update_lr(self._curve.lr())


def use_ours(params: dict, s) -> None:
    network = params["network"]
    network["separate"] = True
    network["mlp"].update(units=s.hidden, activation=s.activation, initializer={"name": "default"})
    head = network["space"]["continuous"]
    head["sigma_init"]["val"] = math.log(s.std)
    # The first actions should be near zero, or they would drown out the small initial noise.
    head["mu_init"] = {"name": "orthogonal_initializer", "gain": 0.01}
    params["config"].update(
        num_actors=s.envs,
        horizon_length=s.batch_steps // s.envs,
        minibatch_size=s.minibatch_steps,
        mini_epochs=s.epochs,
        learning_rate=s.lr,
        lr_schedule=None,
        gamma=s.gamma,
        tau=s.gae_lambda,
        e_clip=s.clip,
        entropy_coef=s.entropy_weight,
        grad_norm=s.max_grad_norm,
        clip_value=False,
    )


def train(curve: Curve) -> None:
    s, recipe = (
        curve.preset,
        files("rl_games") / f"configs/mujoco/{curve.task.lower()}_envpool.yaml",
    )
    params = yaml.safe_load(recipe.read_text())["params"]
    # rl_games takes 0 to mean unseeded, and EnvPool seeds env i with seed + i.
    params["seed"] = 1000 * curve.seed + 1
    params["torch_threads"] = 1
    if s.recipe == "ours":
        use_ours(params, s)
    params["config"].update(
        learning_rate=float(params["config"]["learning_rate"]) * s.lr_factor,
        device="cpu",
        mixed_precision=False,  # It is for CUDA only.
        max_epochs=-1,
        print_stats=False,
        torch_compile=s.compile,
        env_config={"env_name": f"{curve.task}-v5", "env_type": "gymnasium"},
    )
    runner = Runner(Observer(curve))
    runner.load({"params": params})
    with contextlib.suppress(OutOfTimeError):
        runner.run({"train": True})


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
