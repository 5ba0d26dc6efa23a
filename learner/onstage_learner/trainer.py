"""An algorithm, its last good state, and the rule that only finite updates count."""

import logging

import numpy as np
import torch

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.checkpoints import Checkpoint
from onstage_learner.feed import Feed
from onstage_learner.plan import Plan
from onstage_protos.errors import InputError, OnstageError
from onstage_protos.specs import EnvSpec
from onstage_protos.tensor_file import Tensors

log = logging.getLogger("onstage.learner")

_MAX_SKIPS_IN_A_ROW = 20


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"run.device is '{name}', but torch sees {torch.cuda.device_count()} GPUs")
    return device


class Trainer:
    """`state`, `policy` and `result` are copies from the last good update, always safe to save."""

    def __init__(self, plan: Plan, spec: EnvSpec, device: torch.device, start: int) -> None:
        seed = np.random.SeedSequence([plan.run.seed, start]).generate_state(1)[0]
        self.algorithm = plan.algo.build(spec, torch.Generator().manual_seed(int(seed)), device)
        self.figures: dict[str, float] = {}
        self.skipped = 0
        self._skips_in_a_row = 0
        self._spec = spec
        self.state = self.algorithm.snapshot()
        self._export()

    def _export(self) -> None:
        acting, result = self.algorithm.policy, self.algorithm.result()
        self.policy = acting.export()
        self.result = self.policy if result is acting else result.export()

    def become(self, settings: AlgorithmSettings, state: Tensors | None = None) -> None:
        """It is built anew, so that settings which are read only then take effect too."""
        old = self.algorithm
        self.algorithm = settings.build(self._spec, old.generator, old.device)
        self.state = state or self.state
        self.algorithm.restore(self.state)
        self._export()

    def load(self, checkpoint: Checkpoint) -> None:
        """Takes everything, or the policy alone where the critic now sees other observations."""
        ours, theirs = self._spec, checkpoint.spec
        if ours.fits(theirs):
            self.state = checkpoint.state
        elif ours.without_critic().fits(theirs.without_critic()):
            log.info("The critic sees other observations than before, so it starts afresh.")
            kept = self.algorithm.POLICY_STATE
            self.state |= {k: v for k, v in checkpoint.state.items() if k.startswith(kept)}
        else:
            raise InputError(f"the checkpoint has {theirs}, but the env has {ours}")
        self.algorithm.restore(self.state)
        self._export()

    def update(self, feed: Feed, env_steps: int) -> bool:
        """Returns False if the update was undone."""
        figures = self.algorithm.update(feed, env_steps)
        state = self.algorithm.snapshot()
        if all(np.isfinite(x).all() for x in (*state.values(), np.array([*figures.values()]))):
            self.state, self.figures = state, figures
            self._export()
            self._skips_in_a_row = 0
            return True
        self.algorithm.restore(self.state)
        self.skipped += 1
        self._skips_in_a_row += 1
        if self._skips_in_a_row == 1:
            log.warning("An update gave NaN or infinity, and was undone.")
        if self._skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
            raise OnstageError(
                f"{_MAX_SKIPS_IN_A_ROW} updates in a row gave NaN or infinity. The last good "
                "weights are kept. Try a smaller algo.lr"
            )
        return False
