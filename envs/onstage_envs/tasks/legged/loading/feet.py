"""Finds each leg's foot, and the spheres on which it is to stand.

Spheres are quick on every back end and on every ground. A point foot is one, and a flat foot has
one at each corner of its sole.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from onstage_envs.tasks.legged.loading import anatomy, shapes
from onstage_envs.tasks.legged.loading.anatomy import Leg
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError

# All four are shares of the leg's length.
_LONGEST_FOOT, _SHORTEST_SOLE = 0.35, 0.08
_SOLE_THICKNESS, _CORNER_RADIUS = 0.025, 0.015
_DIAGONALS = np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)])


class Foot(NamedTuple):
    link: int
    geoms: list[int]
    """The file's own, which the spheres replace."""
    centres: Array
    """[spheres, 3], in the link's frame."""
    radius: float
    leg_length: float
    """From the hip to the foot with the leg straight, leaving out offsets to the side."""


def find_foot(model: Any, poses: Sequence[Any], base: int, leg: Leg, given: Sequence[int]) -> Foot:
    """A sole shows only in a pose that has it level, so each of the `poses` is tried.

    Args:
        given: the geoms that `env.feet` names.
    """
    found = [_in_pose(model, data, base, leg, given) for data in poses]
    if not (flat := [foot for foot in found if len(foot.centres) > 1]):
        return found[0]
    widest = max(flat, key=lambda foot: np.linalg.norm(np.diff(foot.centres, axis=0), axis=1).sum())
    return widest._replace(leg_length=max(foot.leg_length for foot in flat))


def _in_pose(model: Any, data: Any, base: int, leg: Leg, given: Sequence[int]) -> Foot:
    candidates = given or shapes.colliding(model).nonzero()[0].tolist()
    last_links = [
        b for b in leg.bodies if model.body_jntnum[b] and not anatomy.child_links(model, b)
    ]
    geoms = [g for g in candidates if model.body_weldid[model.geom_bodyid[g]] in last_links]
    if not geoms:
        lack = "is named in env.feet" if given else "collides. Name the feet in env.feet"
        raise InputError(f"its {leg.name} leg has no foot: no geom of its last link {lack}")

    def link_of(geom: int) -> int:
        return int(model.body_weldid[model.geom_bodyid[geom]])

    def tip(geom: int) -> tuple[float, Array]:
        """The geom's point that is furthest from its link's joint, and how far that is."""
        points, radius = shapes.outline(model, data, geom)
        distances = np.linalg.norm(points - data.xanchor[model.body_jntadr[link_of(geom)]], axis=1)
        return distances.max() + radius, points[distances.argmax()]

    furthest = max(geoms, key=lambda geom: tip(geom)[0])
    link, (reach, point) = link_of(furthest), tip(furthest)
    anchors = _anchors(model, data, leg, link)
    to_last_joint = _length(shapes.in_frame_of(data, base, anchors))
    if reach < _LONGEST_FOOT * (to_last_joint + reach):
        geoms = [geom for geom in geoms if link_of(geom) == link]
        if foot := _flat_foot(model, data, base, link, geoms, anchors[0]):
            return foot

    radius = shapes.outline(model, data, furthest).radius
    if not radius:  # The point is on the geom's surface.
        radius = float(shapes.half_sizes(model, furthest)[0])
        inwards = data.geom_xpos[furthest] - point
        point = point + radius * inwards / np.linalg.norm(inwards)
    length = _length(shapes.in_frame_of(data, base, np.vstack([anchors, point])))
    return Foot(link, [furthest], shapes.in_frame_of(data, link, point[None]), radius, length)


def _anchors(model: Any, data: Any, leg: Leg, link: int) -> Array:
    """Of the joints from the hip to `link`."""
    bodies = []
    while link in leg.bodies:
        bodies.append(link)
        link = model.body_parentid[link]
    return data.xanchor[anatomy.joints_of(model, bodies)]


def _length(points: Array) -> float:
    """Of a chain as seen from the side, unless it sprawls like an insect's leg."""
    steps = np.diff(points, axis=0)
    from_the_side = np.hypot(steps[:, 0], steps[:, 2]).sum()
    whole = np.linalg.norm(steps, axis=1).sum()
    return float(from_the_side if from_the_side > 0.7 * whole else whole)


def _flat_foot(
    model: Any, data: Any, base: int, link: int, geoms: list[int], hip: Array
) -> Foot | None:
    """None if the geoms' underside is too short to be a sole."""
    outlines = [shapes.outline(model, data, geom) for geom in geoms]
    undersides = np.concatenate(
        [shapes.in_frame_of(data, base, points) - [0, 0, radius] for points, radius in outlines]
    )
    bottom = undersides[:, 2].min()
    length = shapes.in_frame_of(data, base, hip)[2] - bottom
    sole = undersides[undersides[:, 2] <= bottom + _SOLE_THICKNESS * abs(length), :2]
    if length <= 0 or np.ptp(sole[:, 0]) < _SHORTEST_SOLE * length:
        return None
    shares = sole / np.maximum(np.ptp(sole, axis=0), 1e-3)
    radius = _CORNER_RADIUS * length
    corners = np.column_stack([sole[(shares @ _DIAGONALS.T).argmax(axis=0)], [bottom + radius] * 4])
    in_world = data.xpos[base] + corners @ data.xmat[base].reshape(3, 3).T
    return Foot(link, geoms, shapes.in_frame_of(data, link, in_world), radius, float(length))
