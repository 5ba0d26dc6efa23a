"""What a GPU changes about a run, with a stand-in for JAX's answer that there is one."""

import json
import os
import sys
from pathlib import Path

import pytest

from harness import ROOT, record, run, succeed
from onstage.config import sizing
from onstage.config.gpu_sizing import fit_to_gpu
from onstage.config.sources import presets, read_config, resolve
from onstage.config.yaml_text import read_words
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.physics import gpu
from onstage_envs.tasks.legged.settings import ROBOTS

OWN_TASK = f"{ROOT / 'examples' / 'own_task.py'}:Reach"
WITHOUT_A_GPU = pytest.mark.skipif(gpu.jax_has_gpu(), reason="needs a machine with no GPU")


@pytest.fixture
def driver_and_plugin(tmp_path, monkeypatch):
    """WSL2's device file, and the record that installing JAX's CUDA plugin leaves."""
    assert [path.name for path in gpu._DRIVER_FILES] == ["nvidiactl", "dxg"]
    (tmp_path / "dxg").touch()
    monkeypatch.setattr(gpu, "_DRIVER_FILES", [tmp_path / p.name for p in gpu._DRIVER_FILES])
    (record := tmp_path / "site" / "plugin-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[jax_plugins]\nxla_cuda13 = jax_plugins.xla_cuda13\n")
    monkeypatch.syspath_prepend(record.parent)
    gpu._count_gpus.cache_clear()
    yield
    gpu._count_gpus.cache_clear()


@pytest.fixture
def a_gpu(driver_and_plugin, monkeypatch):
    monkeypatch.setattr(gpu, "_PROBE", "print(1, 'gpu')")
    monkeypatch.setattr(sizing, "available_cores", lambda: 16)


def fitted(what, *words, local_actors=True):
    given = {word.partition("=")[0] for word in words}
    return fit_to_gpu(resolve(what, read_words(words)), given, local_actors)


def sizes(config):
    actors, algo = sizing.count_actors(config), config.algo
    return actors, config.actor.envs, algo.snippet_length, algo.batch_steps


@WITHOUT_A_GPU
def test_a_gpu_that_jax_cannot_use_does_not_count(driver_and_plugin):
    assert not gpu.jax_has_gpu()
    assert fitted("halfcheetah") == resolve("halfcheetah", {})


@pytest.mark.parametrize("what", ["halfcheetah", "joystick", OWN_TASK])
def test_auto_starts_one_actor_on_the_card(a_gpu, what):
    assert sizing.count_actors(resolve(what, {"actor": {"envs": 1024}})) == 1
    assert sizing.count_actors(resolve(what, {"actor": {"envs": 512}})) == 15


def test_each_of_several_cards_gets_an_actor_that_fills_it(a_gpu, monkeypatch):
    monkeypatch.setattr(gpu, "_PROBE", "print(3, 'gpu')")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    assert sizes(fitted("halfcheetah")) == (3, 4096, 32, 3 * 131072)
    gpu.keep_to_one_gpu(4)
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "6"


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("halfcheetah", (1, 4096, 32, 131072)),
        ("halfcheetah env.backend=mjx", (1, 4096, 32, 131072)),
        ("joystick env.backend=warp", (1, 4096, 32, 131072)),
        ("halfcheetah env.backend=mjx actor.processes=4", (4, 1024, 32, 131072)),
        ("halfcheetah actor.envs=1024", (1, 1024, 32, 32768)),
        ("halfcheetah algo.snippet_length=64", (1, 4096, 64, 262144)),
        ("halfcheetah algo.batch_steps=32768", (1, 1024, 32, 32768)),
        ("halfcheetah env.backend=mjx algo.batch_steps=8192", (1, 256, 32, 8192)),
        ("halfcheetah run.steps=20000000", (1, 2048, 32, 65536)),
        ("halfcheetah env.backend=mjx run.steps=100000", (1, 32, 64, 2048)),
        ("halfcheetah env.backend=mjx pbt.enabled=true", (1, 1024, 32, 32768)),
        ("halfcheetah env.backend=mjx run.lockstep=true actor.envs=100", (1, 100, 32, 3200)),
    ],
)
def test_a_round_fills_one_batch_and_what_the_user_set_stays(a_gpu, command, expected):
    config = fitted(*command.split())
    assert sizes(config) == expected
    sizing.make_orders(config, expected[0])


def test_every_preset_that_takes_the_gpu_keeps_its_number_of_gradient_steps(a_gpu):
    changed = {name for name in presets() if fitted(name) != resolve(name, {})}
    changed -= {"playground-cartpole", "brax-pendulum", "gymnax-cartpole"}  # Always in JAX.
    legged = {"joystick", "joystick-biped", "getup", "jump"}
    legged |= {"terrain", "terrain-teacher", "terrain-student"}
    assert changed == {"halfcheetah", "hopper", "walker2d", *legged}
    for name in changed:
        before, after = resolve(name, {}), fitted(name)
        assert after.env.choose_backend(after.actor.envs) != "cpu"
        assert after.actor.envs * after.algo.snippet_length == after.algo.batch_steps
        stretch = after.algo.minibatch_steps // before.algo.minibatch_steps
        assert after.algo.lr_decay_steps == stretch * before.algo.lr_decay_steps
        assert after.algo.script_steps == stretch * before.algo.script_steps
        assert after.run.steps == (before.run.steps and stretch * before.run.steps)


@pytest.mark.parametrize(
    "words",
    [
        ["halfcheetah", "env.backend=cpu"],
        ["halfcheetah", "actor.envs=128"],
        ["halfcheetah", "actor.processes=4"],
        ["halfcheetah", "actor.processes=0"],
        ["halfcheetah", "actor.threads=8"],
        ["halfcheetah", "run.seconds=90"],
        ["halfcheetah", "run.steps=1000000"],
        ["halfcheetah", "run.lockstep=true"],
        ["halfcheetah", "pbt.enabled=true"],
        ["joystick", f"env.robot={ROBOTS['serial']}"],
        [OWN_TASK],
    ],
    ids=lambda words: words[-1][-24:],
)
def test_auto_stays_on_the_cpu_where_the_gpu_would_not_do(a_gpu, words):
    config = fitted(*words)
    assert config == resolve(words[0], read_words(words[1:]))
    assert config.env.choose_backend(config.actor.envs) == "cpu"


def test_a_learner_on_its_own_does_not_assume_that_its_actors_have_its_gpu(a_gpu):
    assert fitted("halfcheetah", local_actors=False) == resolve("halfcheetah", {})


def test_the_compose_example_is_sized_for_a_gpu_and_a_resumed_run_is_not(start):
    (line,) = [x for x in (ROOT / "docs/compose.md").read_text().split("\n") if "gpu.yaml" in x]
    setting = line.split()[0].removeprefix("ONSTAGE_SETTINGS=")
    succeed("learner", "halfcheetah", setting, "--seconds", 0.1, "--run-dir", "new")
    assert sizes(read_config(Path("new/config.yaml"))) == (1, 4096, 32, 131072)

    succeed("train", "halfcheetah", "env.backend=cpu", "--steps", 1, "--run-dir", "old")
    start("learner", "halfcheetah", setting, "run.steps=null", "--run-dir", "old").says("Add an")
    actor = start("actor", record("old")["listen"], "env.backend=cpu")
    actor.says("joined with")
    assert "joined with 32 envs" in actor.output


def test_compiling_may_outlast_the_step_timeout_and_the_next_step_may_not():
    watchdog = Watchdog(None)
    watchdog.feed()
    for_a_step = watchdog.deadline
    watchdog.allow_compiling()
    assert watchdog.deadline > for_a_step + 1800
    watchdog.feed()
    assert watchdog.deadline < for_a_step + 60


def test_the_benchmark_goes_on_past_a_run_that_fails_and_stops_at_its_limit():
    benchmark = [sys.executable, ROOT / "benchmarks" / "gpu.py"]
    arguments = ["--small", "--only", "learner/ppo/*", "mjx/joystick/*", "--out", "results.json"]
    assert run(*arguments, "--seconds", 1, program=benchmark).returncode == 1
    cases = json.loads(Path("results.json").read_text())["cases"]
    assert [case["error"] for case in cases.values()] == 2 * [
        "its time ran out before its first update"
    ]

    assert run(*arguments, program=benchmark, ONSTAGE_TOKEN_FILE="missing").returncode == 1
    cases = json.loads(Path("results.json").read_text())["cases"]
    assert ["missing" in case["error"] for case in cases.values()] == [True, True]
