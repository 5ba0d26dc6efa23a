"""Pictures of a MuJoCo model."""

import copy
from typing import Any

import mujoco

from onstage_envs.physics.task import View
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import OnstageError


class Camera:
    """Follows the model's first body. With no `view`, it is the model's own first camera."""

    def __init__(self, model: Any, view: View | None) -> None:
        self.subject = model
        self._model = model = copy.copy(model)
        for geom in (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE).nonzero()[0]:
            # Draw planes as infinite, as they collide, or a fast runner leaves the visible floor.
            material = model.geom_matid[geom]
            if material >= 0 and model.geom_size[geom, 0] > 0:
                model.mat_texrepeat[material] = 1
                model.mat_texuniform[material] = True
                model.mat_reflectance[material] = 0
            model.geom_size[geom, :2] = 0
        model.vis.headlight.ambient = 0.4
        quality = model.vis.quality  # Shadows and multisampling are slow without a GPU.
        has_shadows = view is not None and view.shadows
        quality.shadowsize, quality.offsamples = (2048, 4) if has_shadows else (0, 0)
        self._data = mujoco.MjData(model)
        self._view = view
        try:
            self._renderer = mujoco.Renderer(model, height=368, width=640)
        except Exception as error:  # Each OpenGL back end fails in its own way.
            raise OnstageError(
                f"MuJoCo can't draw here ({error}). On Debian or Ubuntu, run `apt install libegl1 "
                "libgl1-mesa-dri` to render without a display"
            ) from None

    def picture(self, qpos: Array, **fields: Array) -> Array:
        """`fields` are more of MjData's arrays, such as `mocap_pos`."""
        for name, values in {"qpos": qpos, **fields}.items():
            getattr(self._data, name)[:] = values
        mujoco.mj_forward(self._model, self._data)
        self._renderer.update_scene(self._data, self._aim())
        return self._renderer.render()

    def _aim(self) -> Any:
        if (view := self._view) is None:
            return 0 if self._model.ncam else -1  # MuJoCo's free camera shows the whole scene.
        camera = mujoco.MjvCamera()
        camera.distance, camera.elevation = view.distance, view.elevation
        camera.azimuth = view.azimuth
        x, y, z = self._data.subtree_com[1]
        camera.lookat = [x, y, z if view.height is None else view.height]
        return camera

    def close(self) -> None:
        self._renderer.close()
