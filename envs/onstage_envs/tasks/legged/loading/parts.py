"""All that is found in a robot's file, before anything in it is changed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onstage_envs.tasks.legged.loading import anatomy, shapes
from onstage_envs.tasks.legged.loading.bones import find_bones
from onstage_envs.tasks.legged.loading.feet import find_foot
from onstage_envs.tasks.legged.loading.files import read_robot
from onstage_envs.tasks.legged.loading.motors import find_motors, servo_ranges
from onstage_envs.tasks.legged.loading.per_joint import JointNames, by_pattern
from onstage_envs.tasks.legged.settings import LeggedSettings
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError


class Parts:
    """Ids are those of `model`, which is the file as it is.

    Attributes:
        qpos: the home pose, as far as the file and `env.home` give one.
        given: the legs' angles that came from `env.home`, by joint.
        keyframe: the name of the one that it began from, if any.
        moving: the bodies that still move against the base once the rest are welded.
        ranges: by joint, those that replace the file's.
    """

    def __init__(self, path: Path, settings: LeggedSettings, visuals: bool) -> None:
        self.is_urdf = path.suffix.lower() == ".urdf"
        try:
            self.spec, self.missing_meshes = read_robot(path, visuals, settings.feet)
            _name_everything(self.spec)
            self.model = self.spec.compile()
        except ValueError as error:
            raise InputError(f"MuJoCo can't read it: {' '.join(str(error).split()):.500}") from None
        self._find_base(settings.base)
        model, key_name = self.model, settings.home if isinstance(settings.home, str) else None
        key = anatomy.find_keyframe(model, key_name)
        if key is not None and not settings.feet and self._sits_in(model.key_qpos[key]):
            if key_name:
                raise InputError(
                    f"some of its legs are off the ground in the keyframe '{key_name}'. Give "
                    "another env.home, or name the feet that it walks on in env.feet"
                )
            key = None
        self.keyframe = None if key is None else model.key(key).name or str(key)
        self.qpos = (model.qpos0 if key is None else model.key_qpos[key]).copy()
        if isinstance(settings.home, Mapping):
            joints = [model.joint(i).name for i in (model.jnt_type == anatomy.HINGE).nonzero()[0]]
            self._set_angles(by_pattern(settings.home, joints, "env.home"))
        data = self._find_legs(settings.feet)

        self.names = self._name_joints(settings.upper_body == "driven")
        self.motors = find_motors(model, self.names, self.mass, settings)
        self.ranges = servo_ranges(model, self.names.driven)
        self.ranges |= self.names.values(settings.joint_limits, "env.joint_limits")
        given = {} if key_name else self.names.values(settings.home, "env.home")
        self._set_angles(given)
        if key_name and key is not None:
            given = {name: self.angle(name) for name in self.names.in_legs}
        self._require_in_range(given)
        self.given = {name: given[name] for name in self.names.in_legs if name in given}

        limbs = self._moving_limbs()
        self.bones = find_bones(model, data, self.base, limbs, self.feet)
        if self.names.drives_upper_body:
            self.moving = set(anatomy.subtree(model, self.base)[1:])
        else:
            self.moving = {body for limb in limbs for body in anatomy.subtree(model, limb)}

    def _find_base(self, name: str | None) -> None:
        """Heights are those of the root's origin, so that is moved to the trunk's."""
        model = self.model
        self.base = anatomy.find_root(model, name)
        trunk = model.body(name or anatomy.find_trunk(model, self.base))
        self.base_name, data = trunk.name, shapes.posed(model, model.qpos0)
        offset = shapes.in_frame_of(data, self.base, data.xpos[trunk.id])
        if offset.any():
            root = self.spec.body(model.body(self.base).name)
            for part in (*root.bodies, *root.geoms):
                part.pos = part.pos - offset
            for geom in root.geoms:
                geom.fromto = geom.fromto - np.tile(offset, 2)
            self.model = self.spec.compile()

    def _sits_in(self, qpos: Array) -> bool:
        """Whether fewer legs reach the ground there than in the file's own pose."""
        counts = []
        for each in (qpos, self.model.qpos0):
            data = shapes.posed(self.model, each)
            try:
                counts.append(len(anatomy.find_legs(self.model, data, self.base, ())))
            except InputError:
                return False
        return counts[0] < counts[1]

    def _find_legs(self, foot_names: tuple[str, ...]) -> Any:
        """Returns the pose in which they were found. Some lie flat until their joints turn."""
        model, errors = self.model, []
        named = [anatomy.named(model, "geom", model.ngeom, n, "env.feet") for n in foot_names]
        midway, limited = self.qpos.copy(), model.jnt_limited & (model.jnt_type == anatomy.HINGE)
        midway[model.jnt_qposadr[limited]] = model.jnt_range[limited].mean(axis=1)
        for qpos in (self.qpos, midway):
            poses = shapes.posed(model, qpos), shapes.posed(model, model.qpos0)
            try:
                self.legs = anatomy.find_legs(model, poses[0], self.base, named)
                self.feet = [find_foot(model, poses, self.base, leg, named) for leg in self.legs]
            except InputError as error:
                errors.append(error)
                continue
            if len({len(foot.centres) for foot in self.feet}) > 1:
                raise InputError(
                    "it has both flat feet and point feet, but all must be alike. Name the feet "
                    "in env.feet"
                )
            return poses[0]
        raise InputError(f"{errors[0]}{self._mention_meshes()}")

    @property
    def mass(self) -> float:
        return float(self.model.body_mass[anatomy.subtree(self.model, self.base)].sum())

    def angle(self, joint: str) -> float:
        return float(self.qpos[self.model.joint(joint).qposadr[0]])

    def _mention_meshes(self) -> str:
        if not self.missing_meshes:
            return ""
        return (
            f". These meshes are missing, or not STL or OBJ: {', '.join(self.missing_meshes):.300}"
        )

    def _name_joints(self, drives_upper_body: bool) -> JointNames:
        model = self.model
        in_legs = {body for leg in self.legs for body in leg.bodies}
        others = [body for body in anatomy.subtree(model, self.base)[1:] if body not in in_legs]
        upper_body = [
            j for j in anatomy.joints_of(model, others) if anatomy.can_be_driven(model, j)
        ]
        legs = [[model.joint(joint).name for joint in leg.joints] for leg in self.legs]
        return JointNames(legs, [model.joint(j).name for j in upper_body], drives_upper_body)

    def _set_angles(self, angles: dict[str, float]) -> None:
        for name, angle in angles.items():
            self.qpos[self.model.joint(name).qposadr] = angle

    def _require_in_range(self, angles: dict[str, float]) -> None:
        for name, angle in angles.items():
            joint = self.model.joint(name)
            low, high = self.ranges.get(name, joint.range if joint.limited[0] else (angle, angle))
            if not low - 1e-3 <= angle <= high + 1e-3:
                raise InputError(
                    f"env.home puts '{name}' at {angle:g}, and its range is {low:.3g} to "
                    f"{high:.3g} radians"
                )

    def _moving_limbs(self) -> list[int]:
        """The legs' first bodies, and if the upper body is driven, the arms' and the head's."""
        model, legs = self.model, [leg.bodies[0] for leg in self.legs]
        if not self.names.drives_upper_body:
            return legs

        def limbs_under(link: int) -> list[int]:
            found = []
            for child in anatomy.child_links(model, link):
                links = [body for body in anatomy.subtree(model, child) if model.body_jntnum[body]]
                branches = any(len(anatomy.child_links(model, each)) > 1 for each in links[:3])
                found += limbs_under(child) if branches and child not in legs else [child]
            return found

        return limbs_under(self.base)


def _name_everything(spec: Any) -> None:
    """Ids change as parts are deleted, and names don't."""
    for kind, parts in (("body", spec.bodies), ("geom", spec.geoms), ("joint", spec.joints)):
        for number in np.flatnonzero([not part.name for part in parts]):
            parts[number].name = f"{kind} {number}"
