"""Tune PPO's learning rate with Optuna, and prune the trials that fall behind.

It needs `pip install optuna`.
"""

import optuna

import onstage

EVAL_STEPS = 10_000


class Pruning(onstage.Callback):
    def __init__(self, trial: optuna.Trial) -> None:
        self.trial = trial

    def on_evaluation(self, event: onstage.EvaluationEvent) -> None:
        # Optuna compares trials at equal steps, and an update ends a little past the round number.
        self.trial.report(event.return_mean, event.env_steps // EVAL_STEPS)
        if self.trial.should_prune():
            raise optuna.TrialPruned  # `train` saves, shuts down, and then raises this.


def objective(trial: optuna.Trial) -> float:
    run = onstage.train(
        "cartpole",
        steps=5 * EVAL_STEPS,
        algo={"lr": trial.suggest_float("lr", 1e-7, 1e-2, log=True)},
        run={"eval_steps": EVAL_STEPS, "lockstep": True},  # In lockstep a study can be repeated.
        callbacks=[Pruning(trial)],
        quiet=True,
    )
    return run.eval_return


study = optuna.create_study(
    direction="maximize",
    sampler=optuna.samplers.RandomSampler(seed=0),
    pruner=optuna.pruners.MedianPruner(n_startup_trials=2),
)
study.optimize(objective, n_trials=5)
pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"Pruned {len(pruned)} trials. The best scored {study.best_value:.0f}: {study.best_params}")
