"""Lists in advance the pairs of geoms that can collide."""

from itertools import combinations
from typing import Any

import numpy as np


def list_pairs(spec: Any) -> None:
    """Replaces MuJoCo's broad phase with an explicit list of all pairs of geoms that may collide.

    For a small robot, testing every pair is faster. Each pair gets the contact parameters that
    MuJoCo would have mixed for it, given equal priorities and no exclusions, so the contacts are
    the same. Their order may differ, which moves the PGS solver's answer within its tolerance.
    A geom's own friction no longer counts, so this is not for a model that is randomized.
    """
    model, geoms = spec.compile(), list(spec.geoms)
    for geom in geoms:
        geom.name = geom.name or f"geom {geom.id}"
    for a, b in combinations(geoms, 2):
        can_collide = a.contype & b.conaffinity or b.contype & a.conaffinity
        if can_collide and not _joined(model, a.id, b.id):
            spec.add_pair(
                geomname1=a.name,
                geomname2=b.name,
                condim=max(a.condim, b.condim),
                friction=np.maximum(a.friction, b.friction)[[0, 0, 1, 2, 2]],
                solref=(a.solref + b.solref) / 2,
                solimp=(a.solimp + b.solimp) / 2,
                margin=a.margin + b.margin,
                gap=a.gap + b.gap,
            )
    for geom in geoms:
        geom.contype = geom.conaffinity = 0


def _joined(model: Any, *geoms: int) -> bool:
    """Whether the geoms are on one rigid body, or on a moving body and its child."""
    first, second = sorted(model.body_weldid[model.geom_bodyid[list(geoms)]])
    parent_of_second = model.body_weldid[model.body_parentid[second]]
    return bool(first == second or (first > 0 and first == parent_of_second))
