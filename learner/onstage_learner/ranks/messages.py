"""What the learner's process and its ranks send each other, as plain data."""

from dataclasses import replace
from typing import Any

from onstage_learner.algorithms import settings_class
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.settings import RunSettings
from onstage_learner.training.building import Beginning
from onstage_learner.training.handover import SavedWeights, TrainingPlan
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec

Message = dict[str, Any]

FEED_CALLS = (
    *("batch_size", "sample", "await_new", "expire", "draw", "draw_ahead", "sizes"),
    *("ranks", "bars", "episodes", "has_selected_policy"),
)
FEED_NOTES = ("prioritize", "note_lag")
"""The feed's methods that give nothing back, so that a rank need not wait for them."""


def describe_algo(algo: AlgorithmSettings) -> Message:
    return algo.model_dump(mode="json")


def read_algo(values: Message) -> AlgorithmSettings:
    return settings_class(values["name"]).parse("algo", values)


def describe_plan(plan: TrainingPlan) -> Message:
    return plan._asdict() | {"run": plan.run.model_dump(), "algo": describe_algo(plan.algo)}


def read_plan(values: Message) -> TrainingPlan:
    run, algo = RunSettings.parse("run", values["run"]), read_algo(values["algo"])
    return TrainingPlan(run, algo, values["threads"], values["trainers_here"])


def describe_beginning(beginning: Beginning) -> list[Any]:
    spec, start, saved, algo, task_state = beginning
    weights = saved and [saved.spec.model_dump_json(), saved.state, saved.policy.to_bytes()]
    return [spec.model_dump_json(), start, weights, algo and describe_algo(algo), task_state]


def read_beginning(values: list[Any]) -> Beginning:
    spec, start, saved, algo, task_state = values
    weights = None
    if saved:
        policy = PolicyData.from_bytes(saved[2], "the saved policy")
        weights = SavedWeights(EnvSpec.model_validate_json(saved[0]), saved[1], policy)
    algo = read_algo(algo) if algo else None
    return Beginning(EnvSpec.model_validate_json(spec), start, weights, algo, task_state)


class PolicyStream:
    """One end of a stream of policies. After the first, as a rule only their weights travel."""

    def __init__(self) -> None:
        self._last: PolicyData | None = None

    def describe(self, policy: PolicyData) -> Any:
        last, self._last = self._last, replace(policy, weights={})
        return policy.weights if last == self._last else policy.to_bytes()

    def read(self, sent: Any) -> PolicyData:
        if isinstance(sent, bytes):
            self._last = PolicyData.from_bytes(sent, "the trained policy")
            return self._last
        assert self._last is not None
        # Copied, or a policy that is kept would keep the whole message.
        return replace(self._last, weights={name: x.copy() for name, x in sent.items()})
