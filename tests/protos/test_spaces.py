import numpy as np

from onstage_protos.data.spaces import ActionMap, Space, choice_table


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
