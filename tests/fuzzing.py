"""Seeded damage to bytes, and to the values in a tree or a message."""

import copy
import math

from google.protobuf.descriptor import FieldDescriptor as Kind

ODD = [None, True, 0, -1, 7, 2**31, 2**63, 10**400, -0.5, 1e308, math.inf, math.nan, "", "x", "\0é"]
ODD += [[], [0], [[]], [2**40, 2**40], ["x", None], {}, {"x": 1}]


def damaged(data, rng):
    """With a few bytes changed, cut out or put in twice."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(min(len(data), rng.choice([100, len(data)])) or 1)
        end = at + rng.choice([1, 1, 4, 50])
        data[at:end] = rng.choice([rng.randbytes(end - at)] * 3 + [b"", data[at:end] * 2])
    return bytes(data)


def twisted(tree, rng):
    """JSON with one value changed or taken away."""
    node = tree = copy.deepcopy(tree)
    while True:
        key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
        if not (isinstance(node[key], dict | list) and node[key] and rng.random() < 0.7):
            break
        node = node[key]
    if rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(ODD)
    return tree


def _odd(field, rng):
    if field.cpp_type in (Kind.CPPTYPE_DOUBLE, Kind.CPPTYPE_FLOAT):
        return rng.choice([0.0, -1.0, 0.5, 1e308, -1e308, math.inf, math.nan])
    if field.cpp_type == Kind.CPPTYPE_STRING:
        text = rng.choice(["", "x", "progress", "waiting", "ticks", "{}", "[[]]", "[" * 9999])
        return text.encode() if field.type == Kind.TYPE_BYTES else text
    bits = {Kind.CPPTYPE_UINT64: 64, Kind.CPPTYPE_INT64: 63, Kind.CPPTYPE_BOOL: 1}
    return rng.choice([0, 1, 2 ** bits.get(field.cpp_type, 31) - 1])


def _stretch(message, rng):
    if not (fields := message.DESCRIPTOR.fields):
        return
    field = rng.choice(fields)
    value = getattr(message, field.name)
    if field.message_type and field.message_type.GetOptions().map_entry:
        key, entry = (_odd(part, rng) for part in field.message_type.fields)
        value[key] = entry
    elif field.message_type and field.is_repeated:
        _stretch(rng.choice(value) if value and rng.random() < 0.8 else value.add(), rng)
    elif field.message_type:
        _stretch(value, rng)
    elif field.is_repeated:
        value.append(_odd(field, rng))
    else:
        setattr(message, field.name, _odd(field, rng))


def stretched(message, rng):
    """A protobuf message with a few fields at the ends of their ranges."""
    message = copy.deepcopy(message)
    for _ in range(rng.randint(1, 3)):
        _stretch(message, rng)
    return message
