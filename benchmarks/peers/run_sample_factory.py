"""Sample Factory PPO on HalfCheetah, on the CPU, with either of the package's MuJoCo recipes.

By default, sf_examples/mujoco on Gymnasium's HalfCheetah-v4 (it needs Gymnasium 0.29, which
has no v5): 64 environments x 64 steps, minibatches of 1,024, 2 epochs, learning rate 2.95e-3
falling linearly, a 64-64 tanh network. The environments run in 2 workers in place of 8.

With SAMPLE_FACTORY_ENVPOOL=1, sf_examples/envpool/mujoco on EnvPool's HalfCheetah-v5 in place of
v4: one process, 64 environments x 256 steps, minibatches of 2,048, 5 epochs, a KL-adaptive
learning rate starting at 5e-4, a 128-64-32 ELU network.

Both use gamma 0.99 and lambda 0.95, normalize observations and returns, and end at 10 million
steps if time has not run out. `env_steps` is the learner's count, so it rises a batch at a time.
"""

import os

from curve import Curve, recording

# isort: split
import torch

# The strategy Sample Factory asks for starts a daemon that outlives the run. This is at module
# level so that it also applies in the spawned workers.
torch.multiprocessing.set_sharing_strategy = lambda _strategy: None


def make_envpool(_name, cfg, _env_config, render_mode=None):
    import envpool
    from sf_examples.envpool.envpool_wrappers import EnvPoolResetFixWrapper

    pool = envpool.make_gymnasium(
        "HalfCheetah-v5",
        num_envs=cfg.env_agents,
        num_threads=cfg.envpool_num_threads,
        seed=cfg.seed,
    )
    # Gymnasium 0.29's close() reads these two, and EnvPool never sets them.
    pool.closed, pool.viewer = False, None
    envs = EnvPoolResetFixWrapper(pool)
    envs.num_agents = cfg.env_agents
    return envs


def train(curve: Curve) -> None:
    import numpy as np
    from sample_factory.algo.utils.misc import EPISODIC, LEARNER_ENV_STEPS
    from sample_factory.envs.env_utils import register_env
    from sample_factory.train import make_runner

    def on_steps(runner, message, _policy):
        curve.env_steps = message[LEARNER_ENV_STEPS]
        if curve.expired():
            runner._stop_training()  # Its own time limit leaves out start-up.

    def on_episodes(_runner, message, _policy):
        curve.add_returns(np.atleast_1d(message[EPISODIC]["reward"]))

    flags = ["--env=mujoco_halfcheetah", "--device=cpu", f"--seed={curve.seed}"]
    if os.environ.get("SAMPLE_FACTORY_ENVPOOL") == "1":
        from sf_examples.envpool.mujoco import train_envpool_mujoco as recipe

        register_env("mujoco_halfcheetah", make_envpool)
    else:
        from sf_examples.mujoco import train_mujoco as recipe

        recipe.register_mujoco_components()
        flags += ["--num_workers=2", "--num_envs_per_worker=32"]

    _, runner = make_runner(recipe.parse_mujoco_cfg(flags))
    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(on_steps)
    runner.register_episodic_stats_handler(on_episodes)
    if status := runner.init() or runner.run():
        raise SystemExit(f"Sample Factory ended with status {status}")


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
