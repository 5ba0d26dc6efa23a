import dataclasses

import numpy as np
import pytest
import safetensors.numpy

from harness import SPEC
from onstage_protos.data import tensor_file
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.runtime.errors import InputError

TENSORS = {
    "0.weight": np.arange(3, dtype=np.float32).reshape(3, 1),
    "0.bias": np.ones(1, np.float32),
    "log_std": np.zeros(1, np.float32),
}
POLICY = PolicyData(SPEC.observations["policy"], SPEC.action, ("linear",), TENSORS)


def test_a_policy_file_is_ordinary_safetensors():
    assert safetensors.numpy.load(POLICY.to_bytes())["0.weight"].tolist() == [[0], [1], [2]]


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
        ({"layers": ("linear", "exec")}, "unknown layer 'exec'"),
        ({"tensors": {**TENSORS, "0.weight": np.zeros((4, 1))}}, "do not match"),
        ({"tensors": {**TENSORS, "0.bias": np.array([np.nan])}}, "not finite"),
    ],
)
def test_a_policy_that_could_not_run_is_refused(changes, message):
    with pytest.raises(DamagedError, match=message):
        PolicyData.from_bytes(dataclasses.replace(POLICY, **changes).to_bytes(), "it")


def test_a_newer_format_asks_for_an_upgrade_and_is_not_called_damaged():
    with pytest.raises(InputError, match=r"format 2.*Upgrade") as error:
        PolicyData.from_bytes(tensor_file.dumps("policy", 2, {}, TENSORS), "it")
    assert not isinstance(error.value, DamagedError)
