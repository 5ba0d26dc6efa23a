"""Everything that a learner is told at its start."""

import json
import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population.hyperparameters import Hyperparameters
from onstage_learner.population.settings import PbtSettings
from onstage_learner.ranks.torchrun import place_under_torchrun
from onstage_learner.settings import CurriculumSettings, RunSettings
from onstage_learner.training.handover import TrainingPlan
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.data.snippets import Snippets
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity
from onstage_protos.rpc.tokens import Token
from onstage_protos.runtime.settings import essence
from onstage_protos.v1 import learner_pb2
from onstage_replay.reverb.server import KeptServer


@dataclass(frozen=True)
class Plan:
    run: RunSettings
    algo: AlgorithmSettings
    orders: learner_pb2.Orders
    """Passed on to actors. The learner reads the env's settings only to compare them."""
    local_env_keys: set[str]
    """Env settings in which actors may differ from the orders."""
    config_text: str
    """For config.yaml."""
    threads: int
    started_at: float
    """When the command began, by `time.monotonic`."""
    curriculum: CurriculumSettings = field(default_factory=lambda: CurriculumSettings.parse("", {}))
    listen: Address | None = None
    metrics: Address | None = None
    identity: Identity = field(default_factory=Identity)
    """The token and the certificate, where the user gave them."""
    shards: Mapping[Address, Token | None] = field(default_factory=dict)
    start_from: Path | None = None
    """Another run's checkpoint or folder, for a run that has no checkpoint of its own."""
    start_from_limits: DeviceLimits = field(default_factory=DeviceLimits)
    """The device limits of the run folder that holds `start_from`."""
    device_limits: DeviceLimits = field(default_factory=DeviceLimits)
    """The limits in the run's `device` section."""
    demos: Snippets | None = None
    env_defaults: Mapping[str, object] = field(default_factory=dict)
    name: str = ""
    """Shown in the status in place of the run folder's name."""
    pbt: PbtSettings = field(default_factory=lambda: PbtSettings.parse("", {}))
    hyperparameters: Hyperparameters | None = None
    """For a member of a population."""
    peers: Mapping[Address, Token | None] = field(default_factory=dict)
    reverb: tuple[KeptServer, str] | None = None
    """A Reverb server that a population shares, and the prefix of this member's tables."""
    embedded_tables: bool = False
    """Whether the learner holds its tables itself, in place of Reverb."""
    local_envs: int = 0
    """How many envs the actors have that the command starts for this learner."""
    learners_here: int = 1
    """How many learners the command starts. They share the machine's memory."""
    ranks: int = 0
    """How many other processes train. With none, this one does."""
    preset: str | None = None
    changes: Sequence[str] = ()
    """How a resumed run's settings differ from those that it had, as `key=value` words."""
    interim_config_text: str = ""
    """If set, it is a resumed run's config.yaml until `config_text` has worked."""

    def for_training(self) -> TrainingPlan:
        place = place_under_torchrun()
        ranks_here = place.count_here if place else max(1, self.ranks)
        return TrainingPlan(self.run, self.algo, self.threads, self.learners_here * ranks_here)

    def deadline(self) -> float:
        """When `run.seconds` ends the run, by `time.monotonic`."""
        return self.started_at + (self.run.seconds or math.inf)

    def is_finished_at(self, env_steps: int) -> bool:
        return self.run.steps is not None and env_steps >= self.run.steps

    def env_changes(self) -> list[str]:
        """Those of `changes` that make it another env."""
        of_env = [word for word in self.changes if word.startswith("env.")]
        return [word for word in of_env if re.split("[.=]", word)[1] not in self.local_env_keys]

    def task(self) -> str:
        """A fingerprint of the env settings. Returns and saved data hold only for one task."""
        env = json.loads(self.orders.env_json)
        # Defaults are left out, or adding a setting would change every stored fingerprint.
        changed = {key for key in env if env[key] != self.env_defaults.get(key, NotImplemented)}
        shared = {key: essence(env[key]) for key in changed - self.local_env_keys}
        return f"{zlib.crc32(json.dumps(shared, sort_keys=True).encode()):08x}"
