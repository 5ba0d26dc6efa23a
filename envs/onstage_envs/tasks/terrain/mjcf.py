"""Ground in a MuJoCo model, and in files for other tools."""

import struct
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from onstage_envs.tasks.terrain.ground import LEVEL, Ground
from onstage_protos.runtime.atomic import write_atomically

NAME = "onstage ground"
_THICKNESS = 0.5
_SAND = (0.76, 0.72, 0.62, 1)
_CLAYS = (0.66, 0.56, 0.47, 1), (0.56, 0.46, 0.39, 1), (0.74, 0.63, 0.53, 1)
"""Colours that alternate with height. Otherwise stairs would look flat from above."""


def add_ground(spec: Any, ground: Ground) -> list[Any]:
    """Adds the ground and returns its geoms, heightfield first. Call `fill` after compiling."""
    rows, columns = ground.field.shape
    size = [*ground.half_sizes, ground.span, _THICKNESS]
    spec.add_hfield(name=NAME, nrow=rows, ncol=columns, size=size, userdata=ground.field.ravel())
    add, kinds = spec.worldbody.add_geom, mujoco.mjtGeom
    position = [*ground.centre, -LEVEL * ground.span]
    field = add(name=NAME, type=kinds.mjGEOM_HFIELD, hfieldname=NAME, pos=position, rgba=_SAND)
    ranks = np.unique([round(b[2] + b[5], 4) for b in ground.boxes], return_inverse=True)[1]
    boxes = (
        add(type=kinds.mjGEOM_BOX, pos=b[:3], size=b[3:], rgba=_CLAYS[rank % len(_CLAYS)])
        for b, rank in zip(ground.boxes, ranks, strict=True)
    )
    return [field, *boxes]


def fill(model: Any, ground: Ground) -> None:
    """Writes the heights into a compiled model, since MuJoCo's compiler rescales them to [0, 1]."""
    start = model.hfield_adr[model.hfield(NAME).id]
    model.hfield_data[start : start + ground.field.size] = ground.field.reshape(-1)


def write_mjcf(ground: Ground, path: Path) -> Path:
    """Returns the file of heights that it writes beside `path`."""
    spec, heights = mujoco.MjSpec(), path.with_suffix(".hfield")
    field, low, high = add_ground(spec, ground)[0], ground.field.min(), ground.field.max()
    # Undo MuJoCo's rescaling. Flat ground loads as all zeros, and its size may not be 0.
    field.pos[2] = (low - LEVEL) * ground.span
    asset = spec.hfields[0]
    asset.size[2] = (high - low) * ground.span or 1
    asset.nrow, asset.ncol, asset.userdata = 0, 0, []
    asset.file, asset.content_type = heights.name, "image/vnd.mujoco.hfield"
    data = struct.pack("<ii", *ground.field.shape) + np.asarray(ground.field, "<f4").tobytes()
    spec.modelname, spec.assets = "terrain", {heights.name: data}
    spec.worldbody.add_light(dir=(0.4, 0.3, -1), type=mujoco.mjtLightType.mjLIGHT_DIRECTIONAL)
    text = spec.to_xml()
    write_atomically(heights, data)
    write_atomically(path, text.encode())
    return heights
