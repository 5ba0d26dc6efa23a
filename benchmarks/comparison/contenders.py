"""The peers, the settings that the search tries for each, and the command that starts a run."""

import functools
import json
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from comparison.tasks import EVALUATION, GO1, MUJOCO, UNTUNED, Task
from machine import ONSTAGE
from onstage.config.sources import resolve
from onstage_protos.runtime.folders import cache_folder

HERE = Path(__file__).resolve().parents[1]
SCRIPTS = HERE / "peers"
OURS = "Onstage"


class Candidate(NamedTuple):
    """One way to run a peer."""

    recipe: str = "ours"
    """`ours` for peers/adam_settings.toml, or `published` for the peer's own settings."""
    lr_factor: float = 1.0
    compile: bool = False
    """Whether to use torch.compile."""
    threads: int = 1
    """Of torch or MKL, during an update. One suits the small networks of Onstage's settings."""
    envpool: bool = True
    """Whether Stable-Baselines3 and SBX use EnvPool's envs, or else Gymnasium's."""
    as_preset: bool = False
    """Whether the values of Onstage's preset replace those of peers/adam_settings.toml."""

    def __str__(self) -> str:
        changes = {
            "as the preset": self.as_preset,
            f"lr x {self.lr_factor:g}": self.lr_factor != 1,
            "compiled": self.compile,
            f"{self.threads} threads": self.threads > 1,
            "Gymnasium's envs": not self.envpool,
        }
        return ", ".join([self.recipe, *(words for words, holds in changes.items() if holds)])


class Peer(NamedTuple):
    key: str
    """Names its script and its pinned requirements in peers/."""
    last_try: dict | None
    """The change to its best candidate that ends the search. None for a peer that is not tuned."""
    published_threads: int = 1
    """Torch gains from a second thread with the wide networks of published settings."""
    compiles: bool = False
    """Whether every candidate compiles code, and not only those with torch.compile."""
    patience: float = 5
    """A run is cut at this many times Onstage's time to the score."""

    def candidates(self, task: Task) -> list[Candidate]:
        """All but the last try. Only the MuJoCo presets differ from the settings for Adam."""
        first = Candidate(as_preset=True) if task in MUJOCO else Candidate(lr_factor=2.0)
        return [first, Candidate(), Candidate("published", threads=self.published_threads)]


AS_A_USER_WOULD = Candidate(threads=2, envpool=False)
"""The untuned Stable-Baselines3: Onstage's settings for Adam, with the library's usual envs."""
PEERS = {
    "Stable-Baselines3": Peer("sb3", {"compile": True}, published_threads=2),
    "SBX": Peer("sbx", {"recipe": "ours", "lr_factor": 0.5}, compiles=True),
    "Sample Factory": Peer("sample_factory", {"recipe": "ours", "lr_factor": 0.5}),
    "rl_games": Peer("rl_games", {"compile": True}, published_threads=2),
    "rsl_rl": Peer("rsl_rl", {"compile": True}, published_threads=2),
    "RLtools": Peer("rltools", {"threads": 2}, compiles=True),
    "Rejax": Peer("rejax", {"recipe": "published", "lr_factor": 2.0}, compiles=True),
    # It is slow, so it needs longer to show its time.
    UNTUNED: Peer("sb3", None, patience=12),
}


@functools.cache
def install(peer: str) -> Path:
    """Makes an environment with peers/PEER.txt's packages, and returns its Python."""
    folder, uv = cache_folder() / "peers" / peer, [sys.executable, "-m", "uv", "--quiet"]
    python = folder / "bin" / "python"
    if not python.exists():
        subprocess.run([*uv, "venv", "--no-project", "--python", "3.11", folder], check=True)
    pins = SCRIPTS / f"{peer}.txt"
    subprocess.run(
        [*uv, "pip", "install", "--compile-bytecode", "-p", python, "-r", pins], check=True
    )
    return python


class Command(NamedTuple):
    words: list
    """All but the seed, and where the metrics go."""
    environment: dict[str, str]
    is_peer: bool

    def for_run(self, seed: int, folder: Path, most_seconds: float) -> list:
        """The run will write metrics.jsonl in `folder`."""
        if self.is_peer:
            rest = ["--out", folder / "metrics.jsonl", "--seconds", str(most_seconds)]
        else:
            rest = ["--run-dir", folder]
        return [*self.words, "--seed", str(seed), *rest]


def onstage_command(task: Task) -> Command:
    settings = [
        f"{section}.{key}={value}"
        for section, values in task.overrides().items()
        for key, value in values.items()
    ]
    return Command([*ONSTAGE, "train", task.preset, *settings], {}, is_peer=False)


def preset_values(task: Task, keys: Iterable[str]) -> dict:
    """With as many envs as two actors have, and the noise in the env's own units."""
    config = resolve(task.preset, {})
    std = config.algo.initial_std * float(np.max(config.env.build(1).spec.action.high))
    values = config.algo.model_dump(mode="json") | {"envs": 2 * config.actor.envs, "std": std}
    return {key: values[key] for key in keys}


def peer_command(name: str, task: Task, candidate: Candidate, **changes) -> Command:
    """`changes` replace some of the task's settings in peers/adam_settings.toml."""
    key, caches = PEERS[name].key, cache_folder() / "peers" / "compiled"
    settings = tomllib.loads((SCRIPTS / "adam_settings.toml").read_text())[task.name]
    if candidate.as_preset:
        settings = preset_values(task, settings)
    settings |= EVALUATION | candidate._asdict() | {"algorithm": task.algorithm} | changes
    environment = {
        "TORCHINDUCTOR_CACHE_DIR": str(caches / "torch"),
        "JAX_COMPILATION_CACHE_DIR": str(caches / "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    if task == GO1:
        settings["env"] = resolve(task.preset, task.overrides()).env.model_dump(mode="json")
        environment["PYTHONPATH"] = f"{HERE.parent / 'envs'}:{HERE.parent / 'protos'}"
    words = [install(key), SCRIPTS / f"run_{key}.py", "--task", task.env]
    return Command([*words, "--preset", json.dumps(settings)], environment, is_peer=True)
