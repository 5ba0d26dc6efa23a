"""An env whose speed is set by another's, so that their ratio holds on any machine."""

import os
import time
from pathlib import Path

from toy_envs import Counter


class Paced(Counter):
    """With LEADS, it counts its steps in that file. With FOLLOWS, it takes one for each 200."""

    def __init__(self):
        super().__init__(dies_at=20)
        self.leads, self.follows = os.environ.get("LEADS"), os.environ.get("FOLLOWS")

    def step(self, action):
        if self.leads:
            with Path(self.leads).open("ab") as file:
                file.write(b".")
        if self.follows:
            Path(self.follows).touch()
            due = Path(self.follows).stat().st_size + 200
            while Path(self.follows).stat().st_size < due:
                time.sleep(0.001)
        return super().step(action)
