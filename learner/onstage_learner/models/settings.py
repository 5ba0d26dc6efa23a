"""The settings that describe a model. They need no torch."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, JsonValue

from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import Settings, elsewhere
from onstage_protos.runtime.user_code import from_any_folder, names_code

BUILT_IN_MODELS = ("auto", "mlp")

CLASSES_GIVEN: dict[str, type[Any]] = {}
"""The encoders that were given as classes in this process, by the names that settings have."""

Widths = Annotated[
    tuple[Annotated[int, Field(gt=0, le=16384)], ...],
    Field(max_length=16, json_schema_extra=elsewhere("net_arch", "hidden_sizes", "layers")),
]


def _check_model(name: str) -> str | None:
    if not (name in BUILT_IN_MODELS or names_code(name)):
        raise ValueError(f"it must be {', '.join(BUILT_IN_MODELS)}, file.py:Class or module:Class")
    return from_any_folder(name)


class ModelSettings(Settings):
    """A model is an optional encoder, an optional memory, then an MLP, then a head."""

    model: Annotated[str, AfterValidator(_check_model)] = Field(
        "auto",
        description="auto or mlp, or an encoder of your own, as file.py:Class or module:Class.",
        json_schema_extra=elsewhere("features_extractor_class", "encoder", "network", "policy"),
    )
    model_kwargs: dict[str, JsonValue] = Field(
        {},
        description="Arguments for that class.",
        json_schema_extra=elsewhere("features_extractor_kwargs", "policy_kwargs"),
    )
    memory: Literal["none", "gru", "lstm"] = Field(
        "none", description="A recurrent layer after any encoder, for envs that hide their state."
    )
    memory_size: int = Field(
        64,
        gt=0,
        le=4096,
        description="That layer's width.",
        json_schema_extra=elsewhere("lstm_hidden_size", "rnn_size"),
    )
    hidden: Widths = Field(
        (64, 64),
        description="Widths of the layers after any encoder, in the policy and in the critic.",
    )
    activation: Literal["tanh", "relu", "elu"] = Field("tanh", description="Between layers.")
    normalize_observations: bool = Field(
        True, description="Scale observations by their running mean and deviation. Bad if sparse."
    )

    @property
    def has_encoder(self) -> bool:
        return names_code(str(self.model))

    def check_model(self) -> None:
        """Raises InputError for what is plainly wrong. It imports nothing, and so is quick."""
        source = str(self.model).rpartition(":")[0]
        if source.endswith(".py") and not Path(source).is_file():
            raise InputError(f"can't import '{self.model}': there is no file {source}")
        if self.model_kwargs and self.model in BUILT_IN_MODELS:
            raise InputError(f"algo.model={self.model} takes no algo.model_kwargs. See algo.hidden")

    def architecture(self) -> dict[str, object]:
        """The settings that a checkpoint's weights are tied to."""
        shape = self.model_dump(mode="json", include={"hidden", "activation"})
        if self.has_encoder:  # By its class alone, since a user's file may have moved.
            shape["model"] = self.model.rpartition(":")[2]
        if self.memory != "none":
            shape |= {"memory": self.memory, "memory_size": self.memory_size}
        return shape
