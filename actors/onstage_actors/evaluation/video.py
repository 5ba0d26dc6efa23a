"""Writing pictures to a video file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import require_extra
from onstage_protos.runtime.folders import require_writable

_OWN_PALETTES = "split[a][b];[a]palettegen=stats_mode=single[palette];[b][palette]paletteuse=new=1"
"""A fixed palette leaves coloured fringes. One for the whole video would hold it all in memory."""
_FORMATS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "macro_block_size": 2},
    ".webm": {"codec": "libvpx-vp9", "macro_block_size": 2},
    ".gif": {
        "codec": "gif",
        "macro_block_size": 1,
        "pix_fmt_out": "pal8",
        "output_params": ["-vf", _OWN_PALETTES],
    },
}
_MAX_FPS = 30
_MAX_SECONDS = 120


def check_video_path(path: Path) -> None:
    require_extra("video", "--video", "imageio_ffmpeg")
    require_writable(path, "a video", list(_FORMATS))


class VideoWriter:
    """Films at real-time speed, skipping steps where an env takes more than 30 a second."""

    def __init__(self, path: Path, steps_per_second: float) -> None:
        self._path = path
        self._stride = max(1, round(steps_per_second / _MAX_FPS))
        self._fps = steps_per_second / self._stride
        self._steps = 0
        self._frames: Any = None

    def film(self, render: Callable[[], Array]) -> None:
        """Call on every step. It calls `render` when it wants a picture."""
        wanted = self._steps % self._stride == 0
        if wanted and self._steps / self._stride < _MAX_SECONDS * self._fps:
            self._write(render())
        self._steps += 1

    def _write(self, picture: Array) -> None:
        if self._frames is None:
            import imageio_ffmpeg

            self._frames = imageio_ffmpeg.write_frames(
                str(self._path.absolute()),
                picture.shape[1::-1],
                fps=self._fps,
                ffmpeg_log_level="error",
                **_FORMATS[self._path.suffix.lower()],
            )
            self._frames.send(None)
        self._frames.send(np.ascontiguousarray(picture[..., :3], np.uint8))

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()
