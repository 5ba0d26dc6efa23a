import numpy as np
import pytest
from gymnasium import spaces

from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_protos.data.observations import flatten, require_in_range, unflatten
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError

ACTION = spaces.Discrete(2)


def spec_of(dtype):
    return to_spec(spaces.Box(0, 100, (2,), dtype), ACTION)


def test_discrete_parts_are_one_hot_from_their_start_and_flattening_can_be_undone():
    dice = Space(kind="discrete", shape=(2,), counts=(2, 3), starts=(5, -1), dtype="int64")
    parts = {"dice": dice, "box": Space(kind="box", shape=(1,), dtype="float64")}
    obs = {"dice": np.array([[5, 1], [6, -1]]), "box": np.array([[0.5], [1e6 + 0.01]])}
    flat = flatten(parts, obs)
    assert flat.tolist() == [[1, 0, 0, 0, 1, 0.5], [0, 1, 1, 0, 0, 1e6 + 0.01]]
    np.testing.assert_equal(unflatten(parts, flat), obs)


def test_a_discrete_observation_outside_its_space_is_refused():
    with pytest.raises(ValueError, match="outside"):
        require_in_range(Space(kind="discrete", counts=(2,), starts=(1,)), np.array([0]))


def test_an_env_fits_a_run_whose_dtypes_lose_only_precision():
    assert spec_of(np.float64).fits(spec_of(np.float32))
    assert spec_of(np.uint8).fits(spec_of(np.float32))
    assert not spec_of(np.float32).fits(spec_of(np.uint8))
    assert not spec_of(np.int64).fits(spec_of(np.int8))
    assert str(spec_of(np.float32)) != str(spec_of(np.uint8))


def test_two_parts_can_not_share_a_name():
    one = spaces.Discrete(2)
    with pytest.raises(InputError, match="one name"):
        to_spec(spaces.Dict({"a.b": one, "a": spaces.Dict({"b": one})}), ACTION)
