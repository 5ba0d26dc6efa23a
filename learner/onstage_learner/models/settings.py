"""The settings that describe a model. They need no torch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, JsonValue

from onstage_learner.models.encoders.images import CNNSettings, has_image, layout_of
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.settings import Settings, elsewhere
from onstage_protos.runtime.user_code import from_any_folder, names_code

BUILT_IN_MODELS = ("auto", "mlp", "cnn")
STATE_VECTORS = {"gru": 1, "lstm": 2}
"""How many vectors of `memory_size` each kind of memory keeps."""

CLASSES_GIVEN: dict[str, type[Any]] = {}
"""The encoders that were given as classes in this process, by the names that settings have."""

Activation = Literal["tanh", "relu", "elu"]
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
        description="The network: `mlp`, `cnn`, or your own encoder as `file.py:Class` or "
        "`module:Class`. `auto` uses `cnn` if the observation has an image, and `mlp` "
        "otherwise.",
        json_schema_extra=elsewhere("features_extractor_class", "encoder", "network", "policy"),
    )
    model_kwargs: dict[str, JsonValue] = Field(
        {},
        description="Keyword arguments for the encoder that `model` names. `cnn` accepts "
        "`layers`, a list of `[channels, kernel, stride]`, and `width`, the size of "
        "its linear layer.",
        json_schema_extra=elsewhere("features_extractor_kwargs", "policy_kwargs"),
    )
    memory: Literal["none", "gru", "lstm"] = Field(
        "none",
        description="Recurrent layer of the policy: `none`, `gru` or `lstm`. Use one when a "
        "single observation does not show the whole state. Only PPO supports memory.",
    )
    memory_size: int = Field(
        64,
        gt=0,
        le=4096,
        description="Number of units in the recurrent layer that `memory` adds.",
        json_schema_extra=elsewhere("lstm_hidden_size", "rnn_size"),
    )
    hidden: Widths = Field(
        (64, 64),
        description="Sizes of the hidden layers. The policy and the critic each get their own "
        "layers, after the encoder if there is one. `[]` means no hidden layers.",
    )
    activation: Activation = Field(
        "tanh", description="Activation function of the hidden layers: `tanh`, `relu` or `elu`."
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto",
        description="`float32` or `bfloat16`, for `cnn`, off-policy hidden layers and "
        "snippet-PPO's first layer. `auto` is `float32`, except for `cnn` and large layers on a "
        "CPU with AVX-512 BF16.",
    )
    normalize_observations: bool = Field(
        True,
        description="Whether to normalize observations by their running mean and standard "
        "deviation. Turn it off for sparse observations, or if your encoder needs the "
        "raw values.",
    )

    @property
    def has_own_encoder(self) -> bool:
        """Whether `model` names a user's class."""
        return names_code(str(self.model))

    def encodes(self, space: Space) -> bool:
        """Whether observations of that space go through an encoder.

        Raises InputError if the settings ask for convolutions, and the space has nothing for them.
        """
        if self.model == "auto":
            found = has_image(space)
            if self.model_kwargs and not found:
                raise InputError(
                    "algo.model_kwargs configures an encoder, but algo.model=auto finds no image "
                    f"in {space!s:.300}. Set algo.hidden to size the MLP, or set algo.model=cnn"
                )
            return found
        if self.model == "cnn":
            arrays = [part for _, part in space.leaves() if part.kind != "discrete"]
            if not any(layout_of(part.shape) for part in arrays):
                raise InputError(
                    f"algo.model=cnn needs an array of 2 to 4 axes, and the observation is "
                    f"{space!s:.300}. Use algo.model=mlp"
                )
        return self.model != "mlp"

    def for_weights_of(self, saved: PolicyData) -> Self:
        """`auto` stands for the model that made a checkpoint, which may be flat even for images."""
        if self.has_own_encoder:
            return self
        was = "cnn" if any(name.startswith("encoder") for name in saved.weights) else "mlp"
        asked = "cnn" if self.model == "auto" and self.model_kwargs else self.model
        if asked not in ("auto", was):
            given = "algo.model_kwargs" if self.model == "auto" else f"algo.model={self.model}"
            raise InputError(
                f"the checkpoint was trained with algo.model={was}, and can't go on with {given}"
            )
        return self.model_copy(update={"model": was})

    def check_model(self) -> None:
        """Raises InputError for what is plainly wrong. It imports nothing, and so is quick."""
        source = str(self.model).rpartition(":")[0]
        if source.endswith(".py") and not Path(source).is_file():
            raise InputError(f"can't import '{self.model}': there is no file {source}")
        if self.model_kwargs and self.model == "mlp":
            raise InputError(
                "algo.model=mlp takes no algo.model_kwargs. Set algo.hidden to size its layers"
            )
        if self.model_kwargs and not self.has_own_encoder:
            CNNSettings.parse("algo.model_kwargs", self.model_kwargs)

    def architecture(self) -> dict[str, object]:
        """The settings that a checkpoint's weights are tied to."""
        shape = self.model_dump(mode="json", include={"hidden", "activation"})
        if self.has_own_encoder:  # By its class alone, since a user's file may have moved.
            shape["model"] = self.model.rpartition(":")[2]
        if self.memory != "none":
            shape |= {"memory": self.memory, "memory_size": self.memory_size}
        return shape
