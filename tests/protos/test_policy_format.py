import dataclasses

import numpy as np
import onnx
import pytest
import safetensors.numpy

from harness import SPEC, linear_policy
from onstage_protos.data import tensor_file
from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.graph.layers import PolicyBuilder
from onstage_protos.data.graph.session import Session
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.runtime.errors import InputError

POLICY = linear_policy(SPEC, ([[0], [1], [2]], [1]))
WEIGHTS = POLICY.weights


def test_a_policy_file_is_ordinary_safetensors_with_an_ordinary_onnx_graph():
    tensors = safetensors.numpy.load(POLICY.to_bytes())
    assert tensors["weights.0.weight"].tolist() == [[0], [1], [2]]
    model = onnx.load_from_string(tensors["graph"].tobytes())
    onnx.checker.check_model(model, full_check=True)
    assert [value.name for value in model.graph.input] == ["policy", "0.weight", "0.bias"]


def test_no_cut_or_changed_byte_gives_another_policy():
    data = POLICY.to_bytes()
    for position in range(len(data)):
        with pytest.raises(DamagedError, match="the file"):
            PolicyData.from_bytes(data[:position], "the file")
        flipped = bytearray(data)
        flipped[position] ^= 1
        with pytest.raises(DamagedError, match="the file"):
            PolicyData.from_bytes(bytes(flipped), "the file")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head": "categorical"}, "has no head 'categorical'"),
        ({"head": "squashed"}, "outputs do not suit"),
        ({"state_size": 4}, "outputs do not suit"),
        ({"weights": {**WEIGHTS, "0.weight": np.zeros((4, 1), "f4")}}, "not its graph's inputs"),
        ({"weights": {**WEIGHTS, "log_std": np.zeros(2, "f4")}}, "no log_std"),
        ({"weights": {**WEIGHTS, "0.bias": np.float32([np.nan])}}, "not finite"),
        ({"weights": {**WEIGHTS, "0.bias": np.float32([np.inf])}}, "not finite"),
    ],
)
def test_a_policy_that_could_not_run_is_refused(changes, message):
    with pytest.raises(DamagedError, match=message):
        PolicyData.from_bytes(dataclasses.replace(POLICY, **changes).to_bytes(), "it")


def test_weights_alone_are_of_use_only_with_their_own_graph():
    data, other = (
        POLICY.to_bytes(with_graph=False),
        linear_policy(SPEC, ([[0]] * 3, [0]), ([[0]], [0])),
    )
    assert PolicyData.from_bytes(data, "it", POLICY.graph).graph is POLICY.graph
    for known in (None, other.graph):
        with pytest.raises(DamagedError, match="graph is missing"):
            PolicyData.from_bytes(data, "it", known)


def with_external_data(model):
    tensor = model.graph.initializer.add(name="far", data_type=1, dims=[1])
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="a-file")


def with_a_custom_operator(model):
    model.graph.node[0].domain = "com.example"


def with_a_function(model):
    model.functions.add(name="Gemm")


def with_a_loop_in_a_branch(model):
    branch = onnx.helper.make_graph([onnx.helper.make_node("Loop", [], [])], "then", [], [])
    model.graph.node.append(onnx.helper.make_node("If", [], [], then_branch=branch))


@pytest.mark.parametrize(
    "change", [with_external_data, with_a_custom_operator, with_a_function, with_a_loop_in_a_branch]
)
def test_a_graph_may_only_compute(change):
    model = onnx.load_from_string(POLICY.graph.data)
    Graph(model.SerializeToString())
    change(model)
    with pytest.raises(ValueError, match=r"external data, custom operators|has a loop"):
        Graph(model.SerializeToString())


def test_the_format_holds_a_policy_with_memory():
    builder = PolicyBuilder(WEIGHTS)
    x = builder.linear(builder.observation("policy", POLICY.observation), "0")
    total = builder.op("Add", x, builder.input("state", np.float32, [None, 1]))
    for name in ("output", "next_state"):
        builder.output(name, total, np.float32, [None, 1])
    written = dataclasses.replace(POLICY, graph=builder.build(), state_size=1)
    policy = PolicyData.from_bytes(written.to_bytes(), "it")
    assert policy.state_size == 1
    with pytest.raises(DamagedError, match="not its graph's inputs"):
        PolicyData.from_bytes(dataclasses.replace(written, masked=True).to_bytes(), "it")
    batch = {"policy": np.ones((1, 3)), "state": np.full((1, 1), 10)}
    assert np.ravel(Session(policy.graph).run(policy.weights, batch)).tolist() == [14, 14]


def test_a_newer_format_asks_for_an_upgrade_and_is_not_called_damaged():
    with pytest.raises(InputError, match=r"format 3.*Upgrade") as error:
        PolicyData.from_bytes(tensor_file.dumps("policy", 3, {}, WEIGHTS), "it")
    assert not isinstance(error.value, DamagedError)
