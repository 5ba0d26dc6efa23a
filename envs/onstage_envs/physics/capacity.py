"""How many contacts and constraints a model is likely to have at once."""

from typing import Any, NamedTuple

import mujoco
import numpy as np

_ROW_BLOCK = 16
"""Warp's solver works on rows in blocks of this many."""
_EQUALITY_ROWS = {int(mujoco.mjtEq.mjEQ_CONNECT): 3, int(mujoco.mjtEq.mjEQ_WELD): 6}


class Capacity(NamedTuple):
    """Buffer sizes, per env."""

    contacts: int
    """All envs share one pool of contacts, which also holds the broad phase's candidate pairs."""
    constraints: int

    def doubled(self) -> "Capacity":
        return Capacity(2 * self.contacts, 2 * self.constraints)


def estimate_capacity(model: Any) -> Capacity:
    """Enough for ordinary play. The worst case is far larger, and every step would pay for it."""
    solid = (model.geom_contype | model.geom_conaffinity) != 0
    moving = solid & (model.body_weldid[model.geom_bodyid] != 0)
    is_flat = (model.geom_type[solid & ~moving] == mujoco.mjtGeom.mjGEOM_PLANE).all()
    per_geom, most_touching = (2, 16) if is_flat else (4, 32)
    contacts = per_geom * max(1, model.npair + int(moving.sum()))

    rows = _rows_without_contacts(model)
    rows += min(contacts, most_touching) * _rows_per_contact(model, solid)
    return Capacity(contacts, _ROW_BLOCK * int(np.ceil(rows / _ROW_BLOCK)))


def _rows_without_contacts(model: Any) -> int:
    equalities = sum(_EQUALITY_ROWS.get(kind, 1) for kind in model.eq_type.tolist())
    limits = model.jnt_limited, model.tendon_limited
    frictions = model.dof_frictionloss, model.tendon_frictionloss
    return equalities + sum(int(np.count_nonzero(values)) for values in (*limits, *frictions))


def _rows_per_contact(model: Any, solid: Any) -> int:
    dimensions = max([1, *model.geom_condim[solid].tolist(), *model.pair_dim.tolist()])
    if model.opt.cone == mujoco.mjtCone.mjCONE_PYRAMIDAL:
        return max(1, 2 * (dimensions - 1))
    return dimensions
