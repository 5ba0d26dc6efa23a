"""An algorithm, its last good state, and the rule that only finite updates count."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.feed import Feed
from onstage_learner.models.encoders.encoder import lower_precision
from onstage_learner.models.encoders.graph import is_onstages, same_function
from onstage_learner.models.encoders.quick_tanh import use_quick_tanh
from onstage_learner.models.ranks import ALONE, Ranks
from onstage_learner.training.blow_ups import BlowUpCheck
from onstage_learner.training.handover import SavedWeights, TrainerSnapshot, TrainingPlan
from onstage_learner.training.policy_check import PolicyCheck
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.specs import EnvSpec
from onstage_protos.data.tensor_file import Tensors
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.v1.learner_pb2 import Guidance

log = logging.getLogger("onstage.learner")

_MAX_SKIPS_IN_A_ROW = 20


class Trainer:
    """`state`, `policy` and `result` are copies from the last good update, always safe to save.

    Args:
        saved: the policy of the checkpoint that it is about to load, if any.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        spec: EnvSpec,
        device: torch.device,
        start: int,
        saved: PolicyData | None = None,
        ranks: Ranks = ALONE,
    ) -> None:
        seed = np.random.SeedSequence([plan.run.seed, start]).generate_state(1)[0]
        self.metrics: dict[str, float | None] = {}
        self.skipped = 0
        self._skips_in_a_row = 0
        if spec.masked and not plan.algo.MASKS:
            log.warning(
                "%s does not use the env's action masks, so it may take forbidden actions.",
                plan.algo.name,
            )
            spec = _unmasked(spec)
        self._spec, self._saved, self._ranks = spec, saved, ranks
        if plan.algo.has_own_encoder:  # Dropout draws from the global generators.
            torch.manual_seed(int(seed))
        self._build(plan.algo, torch.Generator().manual_seed(int(seed)), device)
        self.state = self.algorithm.snapshot()
        self._export()

    def _build(
        self, settings: AlgorithmSettings, generator: torch.Generator, device: torch.device
    ) -> None:
        asks_for_encoder = settings.model not in ("auto", "mlp") or settings.model_kwargs
        if self._saved:
            settings = settings.for_weights_of(self._saved)
        # A part left on the CPU would go unnoticed until the algorithm first met a GPU.
        self.algorithm = settings.build(self._spec, generator, device).to(device)
        if asks_for_encoder and not getattr(self.algorithm.policy, "encoders", ()):
            raise InputError(
                f"{type(self.algorithm).__name__} does not use algo.model. Build its policy with "
                "onstage.PolicyNetwork.from_settings"
            )
        if is_onstages(self.algorithm):  # A user's own may trace or compile its networks.
            use_quick_tanh(self.algorithm)
            lower_precision(self.algorithm, settings.precision, device)
        self._ranks.join(self.algorithm)
        self._blow_ups = BlowUpCheck(self.algorithm)
        self._policy_check = PolicyCheck(self.algorithm, self._spec)

    def _export(self) -> None:
        acting, result = self.algorithm.policy, self.algorithm.result()
        self.policy = acting.export()
        self.result = self.policy if result is acting else result.export()

    def rebuild(
        self, settings: AlgorithmSettings, state: Tensors, task_state: dict[str, Any]
    ) -> None:
        """Builds the algorithm again, since some settings are read only by its constructor."""
        self._build(settings, self.algorithm.generator, self.algorithm.device)
        self._restore(state, task_state)

    def _restore(self, state: Tensors, task_state: dict[str, Any] | None) -> None:
        self.algorithm.restore(state)
        if task_state:
            self.algorithm.restore_task_state(task_state)
        self.state = self.algorithm.snapshot()
        self._export()

    def load(self, checkpoint: SavedWeights, task_state: dict[str, Any] | None = None) -> None:
        """Takes everything, or the policy alone where the critic now sees other observations."""
        # No weight depends on a mask.
        ours, theirs = _unmasked(self._spec), _unmasked(checkpoint.spec)
        if _alike(ours, theirs):
            state = checkpoint.state
        elif _alike(ours.without_critic(), theirs.without_critic()):
            log.info("The critic's observations have changed, so the critic starts afresh.")
            kept = self.algorithm.POLICY_STATE
            state = {name: x for name, x in self.state.items() if not name.startswith(kept)}
            state |= {name: x for name, x in checkpoint.state.items() if name.startswith(kept)}
        else:
            raise InputError(
                f"the checkpoint has {theirs}, but the env has {ours}. Use an env with the same "
                "observation and action spaces as the checkpoint"
            )
        self._restore(state, task_state)
        has_encoder = getattr(self.algorithm.policy, "encoders", ())
        if has_encoder and ours == theirs and not same_function(self.result, checkpoint.policy):
            log.warning(
                "algo.model computes another function than when these weights were saved, so the "
                "policy may play worse than it did."
            )

    def snapshot(self) -> TrainerSnapshot:
        """Call it between updates."""
        return TrainerSnapshot(self.state, self.result, self.algorithm.task_state())

    def guidance(self, feed: Feed) -> Guidance:
        return self.algorithm.guidance(feed)

    def update(self, feed: Feed, env_steps: int) -> bool:
        """Returns False if the update was undone."""
        metrics = self.algorithm.update(feed, env_steps)
        self._ranks.agree(self.algorithm)
        state = self.algorithm.snapshot()
        spoiled = self._blow_ups.first_spoiled(state)
        if spoiled is None:
            self._policy_check.after_update()
            self.state, self.metrics = state, _plain_numbers(metrics or {})
            self._export()
            self._skips_in_a_row = 0
            return True
        self.algorithm.restore(self.state)
        self.skipped += 1
        self._skips_in_a_row += 1
        if self._skips_in_a_row == 1:
            log.warning("An update left NaN or infinity in %s, and was undone.", spoiled)
        if self._skips_in_a_row >= _MAX_SKIPS_IN_A_ROW:
            raise OnstageError(
                f"{_MAX_SKIPS_IN_A_ROW} updates in a row gave NaN or infinity, the last in "
                f"{spoiled}. The last good weights are kept. Try a smaller algo.lr"
            )
        return False


def _unmasked(spec: EnvSpec) -> EnvSpec:
    return spec.model_copy(update={"masked": False})


def _alike(one: EnvSpec, other: EnvSpec) -> bool:
    """A network takes narrower numbers than it was trained on, and wider ones too."""
    return one.fits(other) or other.fits(one)


def _plain_numbers(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """Metrics as JSON can hold them, from any type of scalar. None stands for NaN or infinity."""
    if not isinstance(metrics, Mapping):
        raise InputError(f"the algorithm's update returned {metrics!r:.100}, not a dict of metrics")
    plain: dict[str, float | None] = {}
    for name, value in metrics.items():
        try:
            number = value.item() if hasattr(value, "item") else value
            finite = number is not None and math.isfinite(number)
        except (TypeError, ValueError, RuntimeError):
            raise InputError(
                f"the algorithm's metric '{name}' must be one number, and is {value!r:.100}"
            ) from None
        if not finite:
            plain[str(name)] = None
        else:
            plain[str(name)] = number if type(number) is int else float(number)
    return plain
