"""What a user's env may change in its process: the working folder, and the global generators."""

import os
from pathlib import Path

from onstage_envs.adapters.global_generators import GlobalGenerators, seed_late_torch


class Surroundings:
    """Goes to `folder`, until `restore`."""

    def __init__(self, folder: Path) -> None:
        self.generators = GlobalGenerators()
        self._folder_before = Path.cwd()
        seed_late_torch()
        os.chdir(folder)

    def restore(self) -> None:
        self.generators.give_back()
        os.chdir(self._folder_before)
