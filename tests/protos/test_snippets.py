import numpy as np
import pytest

from harness import SPEC, make_snippets
from onstage_protos.data.snippets import MalformedError, decode, encode, snippet_dtype
from onstage_protos.data.spaces import Space
from onstage_protos.v1.learner_pb2 import Orders


def test_snippets_cross_the_wire_unchanged():
    snippets = make_snippets(5)
    assert (decode(encode(snippets), snippets.dtype) == snippets).all()


def test_an_actor_may_send_wider_observations_than_the_run_has():
    wide = SPEC.model_copy(
        update={"observations": {"policy": Space(kind="box", shape=(3,), dtype="float64")}}
    )
    sent = np.zeros(2, snippet_dtype(wide, Orders(snippet_length=32)))
    sent["obs.policy"] = 0.1
    assert (decode(encode(sent), make_snippets(1).dtype)["obs.policy"] == np.float32(0.1)).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda columns: columns.pop(), "got the columns"),
        (lambda columns: columns.append(columns[0]), "got the columns"),
        (lambda columns: setattr(columns[2], "dtype", "float64"), r"float64\[2, 32, 1\]; the run"),
        (lambda columns: setattr(columns[1], "dtype", "object"), r"object\[2, 33, 3\]; the run"),
        (lambda columns: setattr(columns[1], "dtype", "float64"), "has 792 bytes, not 1584"),
        (lambda columns: setattr(columns[1], "data", b"short"), "has 5 bytes, not 792"),
        (lambda columns: columns[1].shape.append(1), r"\[2, 33, 3, 1\]"),
        (lambda columns: columns[0].shape.insert(0, 2**32 - 1), "must hold 1 snippet to 32 MiB"),
        (lambda columns: columns[0].ClearField("shape"), "must hold 1 snippet"),
    ],
)
def test_columns_that_do_not_fit_the_run_are_refused(spoil, message):
    snippets = make_snippets(2)
    columns = encode(snippets)
    spoil(columns)
    with pytest.raises(MalformedError, match=message):
        decode(columns, snippets.dtype)


def test_any_nonzero_byte_is_a_plain_true():
    snippets = make_snippets(1)
    columns = encode(snippets)
    columns[-1].data = bytes([200] * 32)
    assert decode(columns, snippets.dtype)["valid"].view(np.uint8).max() == 1


def test_a_snippet_past_the_size_limit_is_refused():
    with pytest.raises(MalformedError, match="limit is 32 MiB"):
        snippet_dtype(SPEC, Orders(snippet_length=2_000_000))
