"""Reads an MJCF or URDF file, whether or not its meshes and textures came with it."""

from pathlib import Path
from typing import Any, NamedTuple

import mujoco

_READABLE_MESHES = (".stl", ".obj", ".msh")
_TEXTURE_ROLES = range(int(mujoco.mjtTextureRole.mjNTEXROLE))


class RobotFile(NamedTuple):
    spec: Any
    missing_meshes: list[str]
    """The files of colliding geoms that were left out, as absent or in a format MuJoCo lacks."""


def read_robot(path: Path, visuals: bool, keep: tuple[str, ...] = ()) -> RobotFile:
    """Raises ValueError, as MuJoCo does.

    Args:
        visuals: whether to load the meshes that are only there to be seen, which can take seconds.
        keep: geoms that are needed although they don't collide.
    """
    spec = _parse(path)
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    spec.compiler.balanceinertia = True
    for part in (*spec.sensors, *spec.cameras, *spec.lights, *spec.skins, *spec.tuples):
        spec.delete(part)
    _leave_out_absent_textures(spec, path.parent)
    _leave_out_absent_ground(spec, path.parent)
    return RobotFile(spec, _settle_meshes(spec, path.parent, visuals, keep))


def _parse(path: Path) -> Any:
    """MuJoCo picks its parser by the file's suffix, and knows only those in lower case."""
    if path.suffix.lower() == ".xacro":
        raise ValueError(
            "it is a xacro template. Run `xacro` on it, and use the URDF that it prints"
        )
    if path.suffix.islower():
        return mujoco.MjSpec.from_file(str(path))
    alias = str(path.with_name(path.name + path.suffix.lower()))
    return mujoco.MjSpec.from_file(alias, include={alias: path.read_bytes()})


def _locate(file: str, folder: Path, asset_folder: str) -> Path | None:
    """A URDF names its meshes from the root of a ROS package, which is at or above its folder."""
    if file.startswith("package://"):
        package, _, inside = file.removeprefix("package://").partition("/")
        roots = [root for above in (folder, *folder.parents) for root in (above / package, above)]
        places = [root / inside for root in roots]
    else:
        file = file.removeprefix("file://")
        in_assets = folder / asset_folder
        places = [in_assets / file, folder / file, in_assets / Path(file).name]
    return next((place.resolve() for place in places if place.is_file()), None)


def _leave_out_absent_textures(spec: Any, folder: Path) -> None:
    for texture in spec.textures:
        if texture.file and not _locate(texture.file, folder, texture.compiler.texturedir):
            for material in spec.materials:
                for role in _TEXTURE_ROLES:
                    if material.textures[role] == texture.name:
                        material.textures[role] = ""
            spec.delete(texture)


def _leave_out_absent_ground(spec: Any, folder: Path) -> None:
    for hfield in spec.hfields:
        if hfield.file and not _locate(hfield.file, folder, spec.meshdir):
            _delete_geoms(spec, [geom for geom in spec.geoms if geom.hfieldname == hfield.name])
            spec.delete(hfield)


def _settle_meshes(spec: Any, folder: Path, visuals: bool, keep: tuple[str, ...]) -> list[str]:
    """Points each mesh at its file, or deletes its geoms. Returns the colliding ones' files."""
    paired = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    missing, spec.strippath = [], False
    for mesh in [mesh for mesh in spec.meshes if mesh.file]:
        name = mesh.name or Path(mesh.file).stem
        geoms = [geom for geom in spec.geoms if geom.meshname == name]
        is_solid = any(g.contype or g.conaffinity or g.name in {*paired, *keep} for g in geoms)
        weighs = any(map(_gives_mass, geoms))
        found = _locate(mesh.file, folder, mesh.compiler.meshdir)
        if found and found.suffix.lower() in _READABLE_MESHES and (visuals or is_solid or weighs):
            mesh.name, mesh.file = name, str(found)
            continue
        if weighs:
            raise ValueError(
                f"the mesh {mesh.file} is missing, or is not STL or OBJ, and its body has no "
                "<inertial> to give its mass. Supply the mesh as STL or OBJ, or add an <inertial>"
            )
        if is_solid:
            missing.append(mesh.file)
        _delete_geoms(spec, geoms)
        spec.delete(mesh)
    return missing


def _gives_mass(geom: Any) -> bool:
    body = geom.parent
    is_weightless = geom.mass == 0 or geom.density == 0
    return not (body.explicitinertial or is_weightless or body.name == "world")


def _delete_geoms(spec: Any, geoms: list[Any]) -> None:
    names = {geom.name for geom in geoms}
    for pair in spec.pairs:
        if names & {pair.geomname1, pair.geomname2}:
            spec.delete(pair)
    for geom in geoms:
        spec.delete(geom)
