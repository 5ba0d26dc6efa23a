"""Everything between an adder and the learner is generic over a snippet's columns."""

import contextlib
from pathlib import Path

import numpy as np
from gymnasium import spaces

from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_protos.data.snippets import (
    decode,
    encode,
    snippet_dtype,
    state_column,
    to_columns,
)
from onstage_protos.v1.learner_pb2 import ColumnSpec, Orders
from onstage_replay.archive import Archive
from onstage_replay.gateway import has_valid_values
from onstage_replay.store import Store
from onstage_replay.tables import Table

SEEN = spaces.Dict(
    picture=spaces.Box(0, 255, (4, 4, 3), np.uint8),
    money=spaces.Tuple(
        [spaces.Box(0, 1e6, (), np.float64), spaces.Box(0, 1 << 62, (2,), np.int64)]
    ),
)
SPEC = to_spec(SEEN, spaces.Discrete(5)).model_copy(update={"masked": True})
POLICY_ID = ColumnSpec(name="policy_id", dtype="int32", shape=(8, 2))
ORDERS = Orders(snippet_length=8, columns=[state_column(6), POLICY_ID])
DTYPE = snippet_dtype(SPEC, ORDERS)
DECLARED = {
    "obs.policy.picture": ("uint8", (9, 4, 4, 3)),
    "obs.policy.money.0": ("float64", (9,)),
    "obs.policy.money.1": ("int64", (9, 2)),
    "obs.action_mask": ("bool", (9, 5)),
    "state": ("float32", (6,)),
    "policy_id": ("int32", (8, 2)),
}


def test_the_spec_and_the_algorithm_declare_the_columns():
    assert {name: (DTYPE[name].base.name, DTYPE[name].shape) for name in DECLARED} == DECLARED


def test_every_column_crosses_the_wire_reverb_and_the_disk_unchanged():
    sent, random = np.zeros(3, DTYPE), np.random.default_rng(0)
    for name in DECLARED:
        sent[name] = random.integers(1 << 62, size=sent[name].shape) % (
            2 if "mask" in name else 1 << 62
        )
    sent["valid"] = True
    received = decode(encode(sent), DTYPE)
    assert has_valid_values(received, SPEC).all()
    with contextlib.closing(Store([Table.queue("queue", 3)], Path("log"), None)) as store:
        store.insert("queue", received).result()
        sampled = store.sample("queue", 3, DTYPE, timeout=10)
    archive = Archive(Path("replay"), 3, SPEC, DTYPE)
    archive.add(sampled)
    archive.save()
    (restored,) = Archive(Path("replay"), 3, SPEC, DTYPE).read()
    np.testing.assert_equal(to_columns(restored), to_columns(sent))

    sent["obs.policy.money.0"][1, 4] = 1e300
    assert has_valid_values(sent, SPEC).tolist() == [True, False, True]
