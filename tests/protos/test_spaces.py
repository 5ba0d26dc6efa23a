import numpy as np
import pytest

from onstage_protos.data.spaces import ActionMap, Space, choice_table, flatten


def test_discrete_observations_are_one_hot_from_their_start():
    dice = Space(kind="discrete", shape=(2,), counts=(2, 3), starts=(5, -1), dtype="int64")
    box = Space(kind="box", shape=(1,), dtype="float64")
    flat = flatten([dice, box], [np.array([[5, 1], [6, -1]]), np.array([[0.5], [2.0]])])
    assert flat.dtype == np.float32
    assert flat.tolist() == [[1, 0, 0, 0, 1, 0.5], [0, 1, 1, 0, 0, 2]]


def test_a_discrete_observation_outside_its_space_is_refused():
    with pytest.raises(ValueError, match="outside"):
        flatten([Space(kind="discrete", counts=(2,), starts=(1,))], [np.array([0])])


def test_box_actions_are_scaled_to_their_bounds_and_never_leave_them():
    space = Space(kind="box", shape=(4,), low=(0, None, 1, -3e38), high=(10, None, None, 3e38))
    actions = np.array([[0.5, 7, 3, 2], [-9, -7, -3, -2]], np.float32)
    assert ActionMap(space)(np, actions).tolist() == [[7.5, 7, 5, 2], [0, -7, 1, -2]]


def test_uneven_choices_are_padded_with_impossible_logits():
    index, padding = choice_table([1, 3])
    assert (np.array([5.0, 6, 7, 8])[index] + padding).tolist() == [
        [5, 5 - 1e9, 5 - 1e9],
        [6, 7, 8],
    ]
