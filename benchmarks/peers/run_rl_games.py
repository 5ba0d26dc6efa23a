"""rl_games PPO on EnvPool's HalfCheetah-v5, on the CPU.

The settings come from the package's configs/mujoco/halfcheetah_envpool.yaml: 64 environments x
256 steps, minibatches of 2,048, 5 epochs, a KL-adaptive learning rate starting at 5e-4, gamma
0.99, lambda 0.95, a shared 128-64-32 ELU network, normalized observations and values.
Changed here: v5 in place of v4, no epoch limit, one torch thread (on two cores that is faster than
two), and torch.compile off (compiling held up the first update by over 25 s).
"""

import contextlib
from importlib.resources import files

from curve import Curve, recording


class OutOfTimeError(Exception):
    """Leaves the training loop, which has no wall-time limit of its own."""


def train(curve: Curve) -> None:
    import yaml
    from rl_games.common.algo_observer import AlgoObserver
    from rl_games.torch_runner import Runner

    class Observer(AlgoObserver):
        def after_init(self, algo):
            self.agent = algo

        def process_infos(self, infos, done_indices):
            # Runs after each vector step, while finished episodes still hold their raw totals.
            curve.env_steps += self.agent.num_actors
            if len(done_indices):
                curve.add_returns(self.agent.current_rewards[done_indices].flatten().tolist())
            if curve.expired():
                raise OutOfTimeError

    recipe = files("rl_games") / "configs/mujoco/halfcheetah_envpool.yaml"
    params = yaml.safe_load(recipe.read_text())["params"]
    params["seed"] = curve.seed + 1  # rl_games takes 0 to mean unseeded.
    params["torch_threads"] = 1
    params["config"].update(
        device="cpu",
        max_epochs=-1,
        print_stats=False,
        torch_compile=False,
        env_config={"env_name": "HalfCheetah-v5", "env_type": "gymnasium"},
    )
    runner = Runner(Observer())
    runner.load({"params": params})
    with contextlib.suppress(OutOfTimeError):
        runner.run({"train": True})


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
