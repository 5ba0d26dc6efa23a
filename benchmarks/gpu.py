"""Tries each GPU path as a real run, and writes one results file, in under 9 minutes.

Compiling takes most of the time, and one core. So the runs of a group start together, and each is
paused at its first update. Then they are timed one at a time. A run that fails or hangs costs only
its own result. The exit status is 1 if any did.
"""

import argparse
import contextlib
import fnmatch
import importlib.metadata
import importlib.util
import json
import platform
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gpu_run import POLL_SECONDS, Failed, Run
from machine import describe
from onstage_envs.physics.gpu import jax_gpus
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.processes import available_cores

PRESETS = {
    "ppo": "halfcheetah",
    "snippet-ppo": "dash",
    "dqn": "CartPole-v1",
    "pqn": "CartPole-v1",
    "sac": "halfcheetah-sac",
    "frugal-sac": "halfcheetah-frugal",
    "td3": "halfcheetah-td3",
    "maddpg": "pong-duel",
}
"""For each algorithm, a preset or an env."""
PACKAGES = ("onstage", "torch", "jax", "mujoco", "mujoco-mjx", "warp-lang", "numpy", "grpcio")
PROBES = {
    "nvidia-smi": ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv"],
    "torch": [sys.executable, "-c", "import torch; print(torch.ones(1, device='cuda').device)"],
    "jax": [sys.executable, "-c", "import jax; print(jax.devices('gpu')[0].device_kind)"],
}
ACTOR_CORES = (1, 2, 4, 8, 14)
PROBE_SECONDS = 30
TIMED_SECONDS = 5
"""Each run is timed from one update to the first that comes this much later."""
SECONDS_FOR_A_TURN = 10
"""Kept back for each run from the time that its group has for starting."""
SECONDS_TO_END = 10


class Case(NamedTuple):
    name: str
    words: list[str]
    """For `onstage train`."""


def learner_cases(small: bool) -> list[Case]:
    devices = ["cpu"] if small else ["cuda", "cpu"]
    return [
        Case(
            f"learner/{algorithm}/{device}",
            [preset, f"algo.name={algorithm}", "env.backend=cpu", f"run.device={device}"],
        )
        for algorithm, preset in PRESETS.items()
        for device in devices
    ]


def scaling_cases(small: bool) -> list[Case]:
    """More actor cores, and then the most of them with other numbers of ranks."""
    device = "cpu" if small else "cuda"

    def with_actors(count: int, *more: str) -> list[str]:
        # With these sizes, one round of all the actors is one batch.
        words = ["halfcheetah", "env.backend=cpu", f"run.device={device}", *more]
        words += [f"actor.processes={count}", f"algo.batch_steps={4096 * count}"]
        return [*words, f"algo.minibatch_steps={1024 * count}"]

    counts = [count for count in ACTOR_CORES if count <= max(1, available_cores() - 2)]
    cases = [Case(f"actor-cores/{count}", with_actors(count)) for count in counts]
    cases.append(Case("learners/0", with_actors(counts[-1], "run.learners=0")))
    if small or len(jax_gpus()) > 1:
        cases.append(Case("learners/2", with_actors(counts[-1], "run.learners=2")))
    return cases


def physics_cases(backend: str, small: bool) -> list[Case]:
    cases = []
    for task in ("halfcheetah", "joystick"):
        words = [task, f"env.backend={backend}", f"run.device={'cpu' if small else 'cuda'}"]
        if small:
            words += ["algo.snippet_length=16", "algo.batch_steps=128", "algo.minibatch_steps=128"]
        for envs in [8] if small else [4096, 1024, 16384]:
            cases.append(Case(f"{backend}/{task}/{envs}", [*words, f"actor.envs={envs}"]))
    if not small:
        words += ["actor.envs=4096", "run.replay=embedded"]
        cases.append(Case(f"{backend}/joystick/4096/embedded", words))
    return cases


def plan_groups(small: bool, patterns: list[str]) -> list[list[Case]]:
    groups = [learner_cases(small) + scaling_cases(small), physics_cases("mjx", small)]
    if importlib.util.find_spec("warp"):
        groups.append(physics_cases("warp", small))
    groups[-1].append(Case("defaults/halfcheetah", ["halfcheetah"]))
    chosen = [
        [case for case in group if any(fnmatch.fnmatch(case.name, p) for p in patterns)]
        for group in groups
    ]
    return [group for group in chosen if group]


def describe_machine() -> dict:
    versions = {}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    return {
        "cpu": describe(),
        "system": platform.platform(),
        "python": platform.python_version(),
        "packages": versions,
    }


def probe_gpus() -> dict[str, dict]:
    """What the driver, torch and JAX each say of the GPU."""
    deadline, answers = time.monotonic() + PROBE_SECONDS, {}
    children = {
        name: subprocess.Popen(
            ["env", "XLA_PYTHON_CLIENT_PREALLOCATE=false", *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for name, command in PROBES.items()
    }
    for name, child in children.items():
        try:
            output = child.communicate(timeout=max(0.1, deadline - time.monotonic()))[0]
            answers[name] = {"works": child.returncode == 0, "output": output.strip()[-1000:]}
        except subprocess.TimeoutExpired:
            child.kill()
            answers[name] = {"works": None, "output": f"no answer in {PROBE_SECONDS} s"}
    return answers


class Results:
    """The file is whole at every moment, and has all that is known so far."""

    def __init__(self, path: Path, small: bool, cases: list[Case]) -> None:
        self._path, self._began = path, time.monotonic()
        self.machine = describe_machine()
        self.cases = {
            case.name: {"outcome": "not run", "command": ["onstage", "train", *case.words]}
            for case in cases
        }
        self._head = {"date": time.strftime("%Y-%m-%d"), "small": small}
        path.parent.mkdir(parents=True, exist_ok=True)
        self.save()

    def note(self, name: str, **fields: object) -> None:
        self.cases[name] |= fields
        self.save()

    def fail(self, name: str, error: str, **fields: object) -> None:
        self.note(name, outcome="failed", error=error, **fields)
        print(f"{name}: FAILED: {error}", flush=True)

    def save(self) -> None:
        seconds = round(time.monotonic() - self._began, 1)
        whole = {**self._head, "seconds": seconds, "machine": self.machine, "cases": self.cases}
        write_atomically(self._path, json.dumps(whole, indent=2).encode() + b"\n")


def time_run(run: Run, deadline: float) -> dict:
    run.resume()
    run.next_update(deadline)  # This one may be of data from before the pause.
    first = last = run.next_update(deadline)
    while last["time"] - first["time"] < TIMED_SECONDS:
        try:
            last = run.next_update(deadline)
        except Failed:
            if last is first or time.monotonic() < deadline:
                raise
            break  # Its turn is over, and it has been timed for less.
    if last["skipped_updates"]:
        raise Failed(f"{last['skipped_updates']} updates gave NaN or infinity")

    def spent(key: str) -> dict[str, float]:
        return {
            name: round(value - first[key].get(name, 0), 3) for name, value in last[key].items()
        }

    seconds, steps = last["time"] - first["time"], last["env_steps"] - first["env_steps"]
    updates, settings = last["updates"] - first["updates"], run.settings()
    sizes = ("snippet_length", "batch_steps", "minibatch_steps", "batch_size")
    return {
        "backends": sorted({actor["backend"] for actor in last["actors"]}),
        "envs_per_actor": settings["actor"]["envs"],
        "sizes": {key: settings["algo"][key] for key in sizes if key in settings["algo"]},
        "timed": {
            "seconds": round(seconds, 3),
            "env_steps": steps,
            "updates": updates,
            "steps_per_second": round(steps / seconds),
            "learner_seconds_per_update": round(spent("learner_seconds")["update"] / updates, 4),
            **{key: spent(key) for key in ("learner_seconds", "actor_seconds", "dropped_snippets")},
        },
        "at_the_end": {
            key: last[key] for key in ("env_steps", "episode_return", "policy_lag", "algo")
        },
    }


class Group:
    """Runs that start together."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._runs: dict[str, Run] = {}

    def start(self, case: Case, folder: Path, seconds: float) -> None:
        # A paused actor is not hung. The limit ends a run that outlives this process.
        words = [*case.words, "actor.step_timeout=3600", f"run.seconds={seconds}"]
        self._runs[case.name] = Run(words, folder)

    @contextlib.contextmanager
    def _trying(self, name: str) -> Iterator[Run]:
        run = self._runs[name]
        try:
            yield run
        except Exception as error:
            run.kill()
            del self._runs[name]
            cause = str(error) if isinstance(error, Failed) else traceback.format_exc()
            self._results.fail(name, cause, logs=run.logs())

    def pause_each_at_its_first_update(self, deadline: float) -> None:
        starting = set(self._runs)
        while starting:
            for name in sorted(starting):
                with self._trying(name) as run:
                    if time.monotonic() > deadline:
                        raise Failed("its time ran out before its first update")
                    if (status := run.status()) and status["updates"]:
                        run.pause()
                        starting.remove(name)
                        first = {"seconds": status["time"], "env_steps": status["env_steps"]}
                        self._results.note(name, outcome="started", first_update=first)
            starting &= set(self._runs)
            time.sleep(POLL_SECONDS)

    def time_each(self, deadline: float) -> None:
        while self._runs:
            name, now = next(iter(self._runs)), time.monotonic()
            # A slow run may take the turns of two, but not the time of all that follow.
            turn = (deadline - now) / max(1, (len(self._runs) + 1) / 2)
            with self._trying(name) as run:
                figures = time_run(run, now + turn)
                self._results.note(name, **figures)
                run.finish(min(deadline, time.monotonic()) + SECONDS_TO_END)
                self._results.note(name, outcome="ok")
                del self._runs[name]
                timed = figures["timed"]
                print(
                    f"{name}: {timed['steps_per_second']:,} steps/s "
                    f"({timed['env_steps']:,} env steps in {timed['seconds']:.1f} s)",
                    flush=True,
                )

    def kill(self) -> None:
        for run in self._runs.values():
            run.kill()


def run_group(cases: list[Case], results: Results, seconds: float, all_seconds: float) -> None:
    now, group = time.monotonic(), Group(results)
    for_turns = min(SECONDS_FOR_A_TURN * len(cases), 0.6 * seconds)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            for index, case in enumerate(cases):
                group.start(case, Path(scratch, str(index)), all_seconds)
            group.pause_each_at_its_first_update(now + seconds - for_turns)
            group.time_each(now + seconds)
        finally:
            group.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.json"), help="the results file")
    parser.add_argument("--small", action="store_true", help="the same paths, small, on the CPU")
    parser.add_argument("--only", nargs="+", default=["*"], help="names of cases, such as 'mjx/*'")
    parser.add_argument("--seconds", type=float, default=510, help="the limit for all the runs")
    args = parser.parse_args()
    deadline = time.monotonic() + args.seconds
    if not (groups := plan_groups(args.small, args.only)):
        names = [case.name for group in plan_groups(args.small, ["*"]) for case in group]
        parser.error(f"--only matches none of: {', '.join(names)}")

    results = Results(args.out, args.small, [case for group in groups for case in group])
    if not args.small:
        gpus = results.machine["gpu"] = probe_gpus()
        results.save()
        if gpus["jax"]["works"] is False:  # JAX would compute on the CPU, under a GPU's name.
            for name in fnmatch.filter(results.cases, "mjx/*") + fnmatch.filter(
                results.cases, "warp/*"
            ):
                results.fail(name, "JAX has no GPU: see machine.gpu.jax")
    groups = [
        [c for c in group if results.cases[c.name]["outcome"] != "failed"] for group in groups
    ]
    groups = [group for group in groups if group]
    for index, cases in enumerate(groups):
        share = (deadline - time.monotonic()) / (len(groups) - index)
        run_group(cases, results, share, 2 * args.seconds)

    failed = [name for name, case in results.cases.items() if case["outcome"] != "ok"]
    print(f"{len(results.cases) - len(failed)} of {len(results.cases)} cases ran. See {args.out}")
    return 1 if failed else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that its runs are ended too.
    sys.exit(main())
