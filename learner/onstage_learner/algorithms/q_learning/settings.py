"""The settings of DQN and PQN."""

from typing import ClassVar

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from onstage_learner.algorithms.off_policy.settings import OffPolicySettings
from onstage_learner.algorithms.on_policy import OnPolicySettings
from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.models.settings import Activation, Widths
from onstage_protos.data.specs import EnvSpec
from onstage_protos.runtime.settings import Share, elsewhere

_EXPLORATION = ("epsilon", "min_epsilon")


class QSettings(AlgorithmSettings):
    """What DQN and PQN share: the network, and how actors explore."""

    MASKS = True

    snippet_length: int = AlgorithmSettings.with_default("snippet_length", 32)
    hidden: Widths = Field(
        (128, 128),
        description="Sizes of the Q-network's hidden layers, after the encoder if there is one.",
    )
    activation: Activation = AlgorithmSettings.with_default("activation", "relu")
    dueling: bool = Field(
        True,
        description="Whether to use a dueling network, which learns the state's value and each "
        "action's advantage. The two share all hidden layers.",
    )
    epsilon: float = Field(
        0.4,
        gt=0,
        le=1,
        description="Highest probability of a random action. Each env explores at its own rate, "
        "between `min_epsilon` and `epsilon` on a log scale.",
        json_schema_extra=elsewhere("exploration_initial_eps"),
    )
    min_epsilon: float = Field(
        0.001,
        gt=0,
        le=1,
        description="Lowest probability of a random action. Set `min_epsilon` equal to `epsilon` "
        "to make all envs explore at the same rate.",
        json_schema_extra=elsewhere("exploration_final_eps"),
    )
    epsilon_decay_steps: NonNegativeInt = Field(
        0,
        description="Env steps over which the exploration rates fall linearly from 1 to `epsilon` "
        "and `min_epsilon`. 0 uses the final rates from the start.",
        json_schema_extra=elsewhere("exploration_fraction"),
    )
    max_grad_norm: PositiveFloat = Field(
        10.0,
        description="Maximum norm of the gradient. A gradient with a larger norm is scaled down "
        "before the optimizer uses it.",
    )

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

    name: str = Field(
        "dqn",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    replay_ratio: float = Field(
        8.0,
        gt=0,
        le=100_000,
        description="Steps sampled from replay for each new env step. Adding actors does not "
        "change the ratio. A value equal to `batch_size` gives one gradient step per env step.",
        json_schema_extra=elsewhere("samples_per_insert", "gradient_steps", "utd"),
    )
    batch_size: int = Field(
        128,
        ge=1,
        le=1 << 20,
        description="Number of steps sampled from replay for each gradient step.",
    )
    warm_up_hold: int = Field(
        1,
        ge=1,
        le=10_000,
        description="Maximum number of steps for which each random action of the warm-up is "
        "repeated. Long repeats reach distant states, such as the flag in "
        "MountainCar, but can tip a robot over.",
    )
    n_steps: int = Field(
        3,
        ge=1,
        le=100,
        description="Number of rewards in each n-step target, before it bootstraps from a value. "
        "A target has fewer at the end of an episode or of a snippet.",
    )
    double: bool = Field(
        True,
        description="Whether to use double Q-learning, in which the trained network chooses the "
        "next action and the target network gives its value.",
        json_schema_extra=elsewhere("double_q"),
    )
    target_period: PositiveInt = Field(
        25,
        description="How often the target network is updated, in gradient steps.",
        json_schema_extra=elsewhere("target_update_interval", "target_network_frequency"),
    )
    tau: float = Field(
        1.0,
        gt=0,
        le=1,
        description="Fraction by which the target network moves toward the trained network, once "
        "every `target_period` gradient steps. 1 makes a full copy.",
    )
    priority_exponent: Share = Field(
        0.6,
        description="Exponent of prioritized replay (alpha). Whole snippets are sampled in "
        "proportion to their mean TD error raised to this power. 0 samples uniformly.",
    )


class PQNSettings(QSettings, OnPolicySettings):
    MUTABLE = (
        *AlgorithmSettings.MUTABLE,
        *_EXPLORATION,
        *("gamma", "q_lambda", "epochs", "minibatch_steps"),
    )
    MUTATION: ClassVar[dict[str, str]] = DQNSettings.MUTATION | {"q_lambda": "mutate_discount"}

    name: str = Field(
        "pqn",
        description="The algorithm: `ppo`, `snippet-ppo`, `dqn`, `pqn`, `sac`, `frugal-sac`, "
        "`td3` or `maddpg`. For your own, name its settings class as `file.py:Class` "
        "or `module:Class`.",
    )
    minibatch_steps: PositiveInt = Field(
        128,
        description="Minibatch size: the number of env steps that each gradient step trains on.",
    )
    epochs: PositiveInt = Field(2, description="Number of passes over the batch in each update.")
    gamma: float = Field(0.99, ge=0, le=1, description="Discount factor for future rewards.")
    q_lambda: Share = Field(
        0.65,
        description="Lambda of the Q(lambda) targets. 0 gives one-step targets, and higher values "
        "give more weight to longer returns.",
    )
    max_lag: NonNegativeInt = Field(
        16,
        description="Maximum age of training data, in policy versions. The learner drops a "
        "snippet that began more versions ago.",
    )
