"""Everything that a learner is told at its start."""

import json
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from onstage_learner.algorithms.settings import AlgorithmSettings
from onstage_learner.population.hyperparameters import Hyperparameters
from onstage_learner.population.settings import PbtSettings
from onstage_learner.settings import CurriculumSettings, RunSettings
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
    """As much as the user gave."""
    shards: Mapping[Address, Token | None] = field(default_factory=dict)
    start_from: Path | None = None
    """Another run's checkpoint or folder, for a run that has no checkpoint of its own."""
    start_from_limits: DeviceLimits = field(default_factory=DeviceLimits)
    """Those of the run folder that `start_from` is in."""
    device_limits: DeviceLimits = field(default_factory=DeviceLimits)
    """As the run's settings state them."""
    demos: Snippets | None = None
    env_defaults: Mapping[str, object] = field(default_factory=dict)
    name: str = ""
    """For people, where the run folder's would say too little."""
    pbt: PbtSettings = field(default_factory=lambda: PbtSettings.parse("", {}))
    hyperparameters: Hyperparameters | None = None
    """For a member of a population."""
    peers: Mapping[Address, Token | None] = field(default_factory=dict)
    reverb: tuple[KeptServer, str] | None = None
    """As in `Store`."""
    local_envs: int = 0
    """Those of the actors that the command starts for this learner."""
    learners_here: int = 1
    """Those that the command starts, which share the machine's memory."""
    preset: str | None = None
    changes: Sequence[str] = ()
    """How a resumed run's settings differ from those that it had, as `key=value` words."""
    interim_config_text: str = ""
    """If set, it is a resumed run's config.yaml until `config_text` has worked."""

    def changes_the_env(self) -> bool:
        keys = [word.partition("=")[0] for word in self.changes if word.startswith("env.")]
        return any(key.removeprefix("env.") not in self.local_env_keys for key in keys)

    def task(self) -> str:
        """Differs when the env does, in a way that would void what was ranked or cleared."""
        env = json.loads(self.orders.env_json)
        # Less those at their defaults, or a new setting would make every stored env another.
        changed = {key for key in env if env[key] != self.env_defaults.get(key, NotImplemented)}
        shared = {key: essence(env[key]) for key in changed - self.local_env_keys}
        return f"{zlib.crc32(json.dumps(shared, sort_keys=True).encode()):08x}"
