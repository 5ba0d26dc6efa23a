"""An actor's costs: how soon `onstage actor` delivers, its memory, and its physics alone."""

import json
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path

import numpy as np
import psutil

from machine import ONSTAGE, describe, spread
from onstage_envs.registry import parse_env
from onstage_protos.runtime.processes import available_cores

REPEATS = 5


def start_up() -> None:
    with tempfile.TemporaryDirectory() as run_dir:
        command = [*ONSTAGE, "learner", "halfcheetah", "--run-dir", run_dir]
        learner = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        try:
            time.sleep(8)
            ports = json.loads(Path(run_dir, "run.json").read_text())
            seconds, worker, both = zip(*(one_actor(ports) for _ in range(REPEATS)), strict=True)
        finally:
            learner.terminate()
            learner.wait()
    print(f"seconds from `onstage actor` to the first update on its data: {spread(seconds, '.2f')}")
    print(f"resident MB: the actor {spread(worker)}, with its supervisor {spread(both)}")


def one_actor(ports: dict) -> tuple[float, float, float]:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def updates() -> int:
        with direct.open(f"http://{ports['metrics']}/api/status") as reply:
            return json.load(reply)["updates"]

    time.sleep(2)  # Until what the last actor sent has been used.
    before, began = updates(), time.perf_counter()
    command = psutil.Popen([*ONSTAGE, "actor", ports["listen"]], stderr=subprocess.DEVNULL)
    try:
        while updates() == before:
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        time.sleep(3)
        worker = command.children()[0].memory_info().rss / 1e6
        return seconds, worker, worker + command.memory_info().rss / 1e6
    finally:
        command.terminate()
        command.wait()


def physics_rate(backend: str, threads: int, bare: bool, seconds: float = 1) -> float:
    env = parse_env({"id": "halfcheetah", "backend": backend}).build(64 * threads, threads)
    actions = np.random.default_rng(0).uniform(-1, 1, (1000, env.count, 6)).astype(np.float32)
    env.reset(0)
    env.step(actions[0])  # Compiles, on mjx.
    steps, began = 0, time.perf_counter()
    while time.perf_counter() - began < seconds:
        if bare:
            env.batch.ctrl = actions[steps % len(actions)]
            env.batch.step(nstep=env.task.substeps)
        else:
            env.step(actions[steps % len(actions)])
        steps += 1
    return steps * env.count / (time.perf_counter() - began)


def physics() -> None:
    cores = available_cores()
    for label, backend, threads, bare in (
        (f"bare physics, {cores} threads", "cpu", cores, True),
        ("bare physics, 1 thread", "cpu", 1, True),
        ("the task on cpu, 1 thread", "cpu", 1, False),
        ("the task on mjx", "mjx", 1, False),
    ):
        rates = [physics_rate(backend, threads, bare) for _ in range(REPEATS)]
        print(f"steps/s, {label}: {spread(rates)}")


if __name__ == "__main__":
    print(f"HalfCheetah on {describe()}, medians and ranges of {REPEATS}:")
    start_up()
    physics()
