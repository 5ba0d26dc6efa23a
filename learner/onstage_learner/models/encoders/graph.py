"""An encoder as an ONNX graph, and the proof that the graph computes what torch does."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from onstage_learner.models.encoders.cnn import CNN
from onstage_learner.models.encoders.encoder import GLOBAL_TORCH_STATE, Encoder
from onstage_learner.models.encoders.inputs import add_unflatten, needs_standardizing, some_values
from onstage_learner.models.torch_state import plain_attention
from onstage_protos.data.graph import onnx_pb2
from onstage_protos.data.graph.graph import IR_VERSION, OPSET, Graph
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.graph.session import Session
from onstage_protos.data.observations import parts_of, unflatten
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Array, Space
from onstage_protos.data.specs import ACTION_MASK
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError

INPUT, OUTPUT = "normalized", "features"

TOLERANCE = {"cpu": 1e-3, "cuda": 2e-2}
"""A GPU may be set to multiply with 10 bits of precision."""

_PERTURBATION = 0.3
_TRIES = ((1, 0.0, 1.0), (2, -1.0, 0.3), (5, 1.0, 0.3), (4, 0.0, 0.01), (16, 0.0, 4.0))
"""Rows, mean and deviation of each batch, so that a branch on sizes or values goes both ways."""


class EncoderGraph:
    """Raises InputError if the encoder can't be exported, or its graph differs from torch."""

    def __init__(self, encoder: Encoder) -> None:
        self._doubts: list[str] = []
        with GLOBAL_TORCH_STATE, plain_attention():
            with encoder.blamed_for("can't be exported to ONNX, which is how actors run it"):
                self.graph = (
                    _write(encoder) if type(encoder.module) is CNN else self._trace(encoder)
                )
                Session(self.graph)
            self.check(encoder)
            # Other weights show any that are baked into the graph, and layers that begin at zero.
            with _perturbed(encoder):
                self.check(encoder)

    def weights(self, encoder: Encoder) -> dict[str, Tensor]:
        state = encoder.state_dict()
        return {name: state[name] for name in self.graph.inputs if name != INPUT}

    def _trace(self, encoder: Encoder) -> Graph:
        example = torch.from_numpy(_some_inputs(encoder.space, np.random.default_rng(0), 3, 0, 1))
        file = io.BytesIO()
        torch.onnx.register_custom_op_symbolic("aten::vdot", _vdot, OPSET)  # type: ignore[attr-defined]
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            # The tracing exporter takes a fraction of a second, and the compiler's takes several.
            torch.onnx.export(
                encoder,
                (example,),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_axes={INPUT: {0: "N"}, OUTPUT: {0: "N"}},
                export_params=False,
                keep_initializers_as_inputs=True,
                do_constant_folding=False,
            )
        self._doubts = [
            f"{warning.filename}:{warning.lineno}"
            for warning in seen
            if warning.category.__name__ == "TracerWarning"
            and not warning.filename.startswith(torch.__path__[0])
        ]
        model = onnx_pb2.Model.FromString(file.getvalue())
        model.DiscardUnknownFields()  # Such as the nodes' names, and paths of this machine.
        model.ir_version = IR_VERSION
        graph = Graph(model.SerializeToString())
        if INPUT not in graph.inputs:
            raise InputError(
                f"its features do not follow from its input by torch's operations{self._hint()}. "
                "Use torch in place of NumPy or Python numbers"
            )
        return graph

    @torch.no_grad()
    def check(self, encoder: Encoder) -> None:
        """Compares the graph with torch, at the encoder's present weights."""
        random, session = np.random.default_rng(0), Session(self.graph)
        tensors = self.weights(encoder)
        device = next(
            (tensor.device for tensor in encoder.state_dict().values()), torch.device("cpu")
        )
        weights: Tensors = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        for rows, mean, deviation in _TRIES:
            inputs = _some_inputs(encoder.space, random, rows, mean, deviation)
            with encoder.blamed_for(f"fails on a batch of {rows}"), encoder.in_float32():
                expected = encoder(torch.from_numpy(inputs).to(device)).cpu().numpy()
            weights = dict(weights)  # A session may load new weights in another way for more rows.
            try:
                (found,) = session.run(weights, {INPUT: inputs})
                (alone,) = session.run(weights, {INPUT: inputs[-1:]})
            except InputError as error:
                raise encoder.refusal(
                    f"has an ONNX graph that does not take every batch size{self._hint()}. Write "
                    f"x.shape[0] in place of len(x), and give squeeze() its axis. {error}"
                ) from None
            tolerance = TOLERANCE[device.type]
            if expected.shape != (rows, encoder.size):
                raise encoder.refusal(
                    f"returns {list(expected.shape)} for a batch of {rows}. It must return [batch, "
                    "features], with the same number of features for every batch"
                )
            if not _agree(found, expected, tolerance):
                raise encoder.refusal(
                    "gives other features in torch than in its ONNX graph, which actors run"
                    f"{self._hint()}. In eval mode it must draw no random numbers, keep no state, "
                    "and use torch.where in place of an `if` on a tensor"
                )
            if not _agree(alone, found[-1:], tolerance):
                raise encoder.refusal(
                    "gives an observation features that depend on the rest of its batch, even in "
                    "eval mode, so actors would not run the function that is trained. Use "
                    "LayerNorm, or BatchNorm with running statistics"
                )

    def _hint(self) -> str:
        places = ", ".join(dict.fromkeys(self._doubts))
        return f" (tracing turned a tensor into a constant at {places})" if places else ""


def _write(encoder: Encoder) -> Graph:
    """The built-in encoder's graph, for which torch's exporter is not needed."""
    assert isinstance(encoder.module, CNN)
    builder = PolicyBuilder({name: x.cpu().numpy() for name, x in encoder.state_dict().items()})
    rows = builder.input(INPUT, np.float32, [None, encoder.space.size])
    features = encoder.module.add_to(builder, "module", add_unflatten(builder, encoder.space, rows))
    builder.output(OUTPUT, features, np.float32, [None, encoder.size])
    return builder.build()


def _vdot(graph: Any, a: Any, b: Any) -> Any:
    """Spectral normalization uses it, and the exporter lacks it."""
    return graph.op("MatMul", a, b)


def same_function(one: PolicyData, other: PolicyData) -> bool:
    """Whether two policies' graphs give the same outputs, both with the weights of `one`.

    Either may take an action mask, which then allows every action.
    """
    if one.graph.digest == other.graph.digest:
        return True
    our_inputs, their_inputs = (p.graph.inputs | {ACTION_MASK: None} for p in (one, other))
    if (our_inputs, one.graph.outputs) != (their_inputs, other.graph.outputs):
        return False
    random, parts = np.random.default_rng(0), parts_of(one.observation)
    pieces = []
    for name, part in parts.items():
        normal = random.standard_normal((16, part.size))
        if (mean := one.weights.get(f"{name}.mean")) is not None:
            pieces.append(mean + normal / one.weights[f"{name}.scale"])
        else:
            pieces.append(some_values(part, normal, random))
    obs = unflatten(parts, np.concatenate(pieces, axis=1))
    for agent in one.each_agent():
        obs[ACTION_MASK + agent.suffix] = np.ones((16, sum(agent.action.choices)), bool)
        obs[f"state{agent.suffix}"] = random.uniform(-1, 1, (16, one.state_size))
    ours, theirs = (Session(policy.graph).run(one.weights, obs) for policy in (one, other))
    return all(_agree(a, b, TOLERANCE["cpu"]) for a, b in zip(ours, theirs, strict=True))


def _agree(found: Array, expected: Array, tolerance: float) -> bool:
    if found.shape != expected.shape:
        return False
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    return np.allclose(found, expected, rtol=0, atol=tolerance * size, equal_nan=True)


def _some_inputs(
    space: Space, random: np.random.Generator, rows: int, mean: float, deviation: float
) -> Array:
    """[rows, size], as the normalizer might give them."""
    pieces = []
    for part in parts_of(space).values():
        floats = random.normal(mean, deviation, (rows, part.size))
        values = floats if needs_standardizing(part) else some_values(part, floats, random)
        pieces.append(values / 255 if part.is_image else values)
    return np.concatenate(pieces, axis=1, dtype=np.float32)


def perturb(module: nn.Module, random: np.random.Generator) -> None:
    """Adds noise to its parameters, and to the buffers of the modules in it that are a user's."""
    with torch.inference_mode():  # Only there can a buffer that was made there be written to.
        for parameter in module.parameters():
            if parameter.is_floating_point():
                inputs = parameter[0].numel() if parameter.ndim > 1 else 1
                noise = torch.as_tensor(random.standard_normal(parameter.shape, np.float32))
                parameter.add_(noise.to(parameter), alpha=_PERTURBATION / max(1, inputs) ** 0.5)
        saved = module.state_dict()
        for name, buffer in module.named_buffers():
            owner = module.get_submodule(name.rpartition(".")[0])
            if name in saved and buffer.is_floating_point() and not is_onstages(owner):
                noise = torch.as_tensor(random.random(buffer.shape, np.float32))
                buffer.add_(noise.to(buffer), alpha=_PERTURBATION)  # A variance stays positive.


def is_onstages(thing: object) -> bool:
    return type(thing).__module__.startswith("onstage_learner.")


@contextlib.contextmanager
def _perturbed(encoder: Encoder) -> Iterator[None]:
    state = {name: tensor.clone() for name, tensor in encoder.state_dict().items()}
    perturb(encoder, np.random.default_rng(0))
    try:
        yield
    finally:
        encoder.load_state_dict(state)
