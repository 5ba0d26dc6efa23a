"""The settings of DQN and PQN."""

from typing import ClassVar, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from onstage_learner.algorithms.off_policy.settings import OffPolicySettings
from onstage_learner.algorithms.on_policy import OnPolicySettings
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.models.settings import Widths
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.settings import Share, elsewhere

_EXPLORATION = ("epsilon", "min_epsilon")


class QSettings(AlgorithmSettings):
    """What DQN and PQN share: the network, and how actors explore."""

    MASKS = True

    snippet_length: int = Field(32, ge=2, le=10_000, description="Steps in a snippet.")
    hidden: Widths = Field((128, 128), description="Widths of the layers after any encoder.")
    activation: Literal["tanh", "relu", "elu"] = Field("relu", description="Between layers.")
    dueling: bool = Field(True, description="Learn a state's value and each action's advantage.")
    epsilon: float = Field(
        0.4,
        gt=0,
        le=1,
        description="The chance of a random action, in the envs that explore most.",
        json_schema_extra=elsewhere("exploration_initial_eps"),
    )
    min_epsilon: float = Field(
        0.001,
        gt=0,
        le=1,
        description="That chance in the envs that explore least. Others lie between.",
        json_schema_extra=elsewhere("exploration_final_eps"),
    )
    epsilon_decay_steps: NonNegativeInt = Field(
        0,
        description="Env steps over which both chances fall from 1 to those values.",
        json_schema_extra=elsewhere("exploration_fraction"),
    )
    max_grad_norm: PositiveFloat = Field(10.0, description="Longer gradients are scaled to this.")

    def epsilon_at(self, env_steps: int) -> tuple[float, float]:
        """The highest and the lowest chance of a random action."""
        left = max(0, 1 - env_steps / self.epsilon_decay_steps) if self.epsilon_decay_steps else 0
        highest, lowest = self.epsilon, min(self.min_epsilon, self.epsilon)
        return highest + left * (1 - highest), lowest + left * (1 - lowest)

    def architecture(self) -> dict[str, object]:
        return super().architecture() | {"dueling": self.dueling}

    def misfit(self, spec: EnvSpec) -> str:
        is_one_choice = spec.action.choices and spec.action.elements == 1
        if not (is_one_choice or spec.agents):
            return f"{self.name} needs one Discrete action, and the env has {spec.action}"
        return super().misfit(spec)


class DQNSettings(QSettings, OffPolicySettings):
    MUTABLE = (*OffPolicySettings.MUTABLE, *_EXPLORATION, "target_period")
    MUTATION: ClassVar[dict[str, str]] = {
        "lr": "mutate_float",
        "gamma": "mutate_discount",
        "epsilon": "mutate_float",
    }

    name: str = Field("dqn", description="The algorithm.")
    replay_ratio: float = Field(
        8.0,
        gt=0,
        le=100_000,
        description="Steps sampled for each one stored. batch_size gives a gradient step for each.",
        json_schema_extra=elsewhere("samples_per_insert", "gradient_steps", "utd"),
    )
    batch_size: int = Field(128, ge=1, le=1 << 20, description="Steps in each gradient step.")
    warm_up_hold: int = Field(
        1, ge=1, le=10_000, description="The most steps for which a warm-up action is repeated."
    )
    n_steps: int = Field(3, ge=1, le=100, description="Rewards in each target, before the value.")
    double: bool = Field(
        True,
        description="The network chooses the next action, and the target network values it.",
        json_schema_extra=elsewhere("double_q"),
    )
    target_period: PositiveInt = Field(
        25,
        description="Gradient steps between two moves of the target network.",
        json_schema_extra=elsewhere("target_update_interval", "target_network_frequency"),
    )
    tau: float = Field(1.0, gt=0, le=1, description="How far it moves each time. 1 is a copy.")
    priority_exponent: Share = Field(
        0.6, description="Snippets are drawn by their TD error to this power. 0 is uniform."
    )


class PQNSettings(QSettings, OnPolicySettings):
    MUTABLE = (
        *AlgorithmSettings.MUTABLE,
        *_EXPLORATION,
        *("gamma", "q_lambda", "epochs", "minibatch_steps"),
    )
    MUTATION: ClassVar[dict[str, str]] = DQNSettings.MUTATION | {"q_lambda": "mutate_discount"}

    name: str = Field("pqn", description="The algorithm.")
    minibatch_steps: PositiveInt = Field(128, description="Steps in each gradient step.")
    epochs: PositiveInt = Field(2, description="Passes over each batch.")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount.")
    q_lambda: Share = Field(0.65, description="The lambda of Q(lambda).")
    max_lag: NonNegativeInt = Field(
        16, description="Snippets begun more than this many policy versions ago are dropped."
    )
