"""Video files, read back."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from onstage_actors.evaluation.video import VideoWriter


@pytest.mark.parametrize("size", [32, 33])
def test_a_gif_keeps_the_colours_of_each_frame(size):
    pictures = np.full((3, size, size, 3), 255, np.uint8)
    for time, picture in enumerate(pictures):
        picture[8 * time : 8 * time + 8, :16] = 90 + 20 * time, 90, 217
    writer = VideoWriter(Path("a.gif"), steps_per_second=10)
    for picture in pictures:
        writer.film(picture.copy)
    writer.close()
    with Image.open("a.gif") as gif:
        frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    np.testing.assert_allclose(np.array(frames, int), pictures, atol=2)
