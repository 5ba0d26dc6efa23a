"""The evaluator that runs beside a learner, for `run.eval_steps`."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from onstage.config.sources import Config
from onstage.launch.local_actors import ACTOR_NICENESS, patience_to_close
from onstage_envs.adapters.factories import IN_THIS_PROCESS
from onstage_envs.realtime.no_simulator import NoSimulator
from onstage_learner.settings import RunSettings
from onstage_protos.runtime.errors import InputError

if TYPE_CHECKING:
    from onstage_learner.evaluation.evaluations import Scorer


def check_evaluation(config: Config) -> None:
    """Refuses `run.eval_steps` unless a simulator on this machine can play the evaluations."""
    if not config.run.eval_steps:
        return
    settings = config.env.for_evaluation()
    if config.device.named or isinstance(settings, NoSimulator) or settings.real_time:
        raise InputError(
            "run.eval_steps needs a simulator: a device or a live game can't be evaluated while it "
            "trains. Use `onstage eval` afterwards"
        )
    try:
        settings.check()
    except InputError as error:
        raise InputError(
            f"run.eval_steps plays on the learner's machine, which can't use the env: {error}"
        ) from None


def with_eval_episodes(config: Config) -> RunSettings:
    """The `run` section, with the env's usual number in place of `eval_episodes=null`."""
    if config.run.eval_episodes or not config.run.eval_steps:
        return config.run
    usual = config.env.for_evaluation().evaluation()
    return config.run.model_copy(update={"eval_episodes": usual.episodes})


@contextlib.contextmanager
def evaluating_beside(
    config: Config, logs: Path, hurry: Callable[[], bool]
) -> Iterator["Scorer | None"]:
    """Starts a learner's evaluator, if the run has evaluations."""
    if not config.run.eval_steps:
        yield None
        return
    from onstage_actors.evaluation.background import EvaluatorProcess, EvaluatorThread
    from onstage_actors.evaluation.evaluator import EvaluationPlan

    tree = config.to_tree()
    plan = EvaluationPlan(tree["env"], tree["actor"], config.run.eval_episodes)
    evaluator: EvaluatorProcess | EvaluatorThread
    if config.env.id in IN_THIS_PROCESS:
        evaluator = EvaluatorThread(plan)
    else:
        evaluator = EvaluatorProcess(plan, ACTOR_NICENESS, logs / "evaluator.log")
    try:
        yield evaluator
    finally:
        evaluator.stop(patience_to_close(config), hurry)
