"""Sample Factory's PPO on Gymnasium's v4 tasks (it needs Gymnasium 0.29, which has no v5).

Its published settings are sf_examples/mujoco, the recipe behind its published MuJoCo scores: 64
environments x 64 steps, minibatches of 1,024, 2 epochs, learning rate 2.95e-3 falling linearly to
10 million steps, gamma 0.99, lambda 0.95, a 64-64 tanh network, normalized observations and
returns. Onstage's settings replace parts of that recipe, and keep its linear schedule.

The environments run in 2 workers in place of 8. Its EnvPool recipe is no faster on two cores. It
has no option for torch.compile. `env_steps` is the learner's count, so it rises a batch at a time.
"""

from curve import Curve, recording

# isort: split
import torch

# The strategy Sample Factory asks for starts a daemon that outlives the run. This is at module
# level so that it also applies in the spawned workers.
torch.multiprocessing.set_sharing_strategy = lambda _strategy: None

WORKERS = 2


def settings(s) -> dict:
    if s.recipe == "published":
        return {"num_envs_per_worker": 64 // WORKERS, "learning_rate": 2.95e-3 * s.lr_factor}
    return {
        "num_envs_per_worker": s.envs // WORKERS,
        "learning_rate": s.lr * s.lr_factor,
        "rollout": s.batch_steps // s.envs,
        "batch_size": s.minibatch_steps,
        "num_batches_per_epoch": s.batch_steps // s.minibatch_steps,
        "shuffle_minibatches": True,
        "num_epochs": s.epochs,
        "gamma": s.gamma,
        "gae_lambda": s.gae_lambda,
        "ppo_clip_ratio": s.clip,
        "exploration_loss_coeff": s.entropy_weight,
        "value_loss_coeff": s.value_weight,
        "max_grad_norm": s.max_grad_norm,
        "initial_stddev": s.std,
        "nonlinearity": s.activation,
        "actor_critic_share_weights": False,
    }


def train(curve: Curve) -> None:
    import numpy as np
    from sample_factory.algo.utils.misc import EPISODIC, LEARNER_ENV_STEPS
    from sample_factory.train import make_runner
    from sf_examples.mujoco import train_mujoco as recipe

    def on_steps(runner, message, _policy):
        curve.env_steps = message[LEARNER_ENV_STEPS]
        curve.updates = curve.env_steps // (
            runner.cfg.batch_size * runner.cfg.num_batches_per_epoch
        )
        if curve.expired():
            runner._stop_training()  # Its own time limit leaves out start-up.

    def on_episodes(_runner, message, _policy):
        curve.add_returns(np.atleast_1d(message[EPISODIC]["reward"]))

    task = {"Walker2d": "walker"}.get(curve.task, curve.task.lower())
    flags = [f"--env=mujoco_{task}", "--device=cpu", f"--seed={curve.seed}"]
    flags += [f"--num_workers={WORKERS}"]
    flags += [f"--{key}={value}" for key, value in settings(curve.preset).items()]
    if curve.preset.recipe == "ours":
        flags += ["--encoder_mlp_layers", *map(str, curve.preset.hidden)]
    recipe.register_mujoco_components()
    _, runner = make_runner(recipe.parse_mujoco_cfg(flags))
    runner.policy_msg_handlers[LEARNER_ENV_STEPS].append(on_steps)
    runner.register_episodic_stats_handler(on_episodes)
    if status := runner.init() or runner.run():
        raise SystemExit(f"Sample Factory ended with status {status}")


if __name__ == "__main__":
    with recording(__doc__) as curve:
        train(curve)
