"""Whole runs, through real processes, gRPC and Reverb."""

import json
import shutil
import statistics
import sys
from itertools import pairwise
from pathlib import Path

import gymnasium
import psutil
import pytest

import onstage
import toy_envs
from harness import free_address, latest, metrics, record, run, status, succeed
from onstage_learner.checkpoint.checkpoints import read_checkpoint


@pytest.mark.long
def test_cartpole_is_learned_behind_a_proxy_while_another_run_shares_the_machine(start):
    proxy = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://{free_address()}")
    other = start("train", "cartpole", "--actors", 1, "--steps", 20_000, no_proxy="", **proxy)
    done = succeed(
        "train", "cartpole", "--steps", 200_000, "--run-dir", "run", no_proxy="", **proxy
    )
    assert other.finish() == 0, other.output
    assert max(row["episode_return"] or 0 for row in metrics("run")) > 150  # From about 20.
    assert "Actor time: physics" in done.stderr
    assert "Learner time: update" in done.stderr
    assert len(list(Path("runs").glob("cartpole-*/policy.safetensors"))) == 1


def test_the_run_folder_has_what_the_manual_says(pendulum_run):
    assert sorted(path.name for path in pendulum_run.iterdir()) == [
        "checkpoints",
        "config.yaml",
        "logs",
        "metrics.jsonl",
        "policy.safetensors",
        "run.json",
        "tensorboard",
    ]
    assert len(list((pendulum_run / "checkpoints").iterdir())) == 3 + 1
    rows = metrics(pendulum_run)
    assert (rows[0]["env_steps"], rows[0]["updates"], rows[0]["episode_return"]) == (0, 0, None)
    assert 0 < statistics.median(b["time"] - a["time"] for a, b in pairwise(rows)) < 2
    assert 30_000 <= rows[-1]["env_steps"] < 50_000


@pytest.mark.long
def test_two_lockstep_runs_from_one_seed_give_the_same_weights(start):
    common = (
        "train",
        "hopper",
        "run.lockstep=true",
        "run.device=cpu",
        "actor.envs=8",
        "--actors",
        2,
        "--steps",
        9000,
    )
    seeds = {"a": 1, "b": 1, "c": 2}
    runs = [start(*common, "--seed", seed, "--run-dir", name) for name, seed in seeds.items()]
    assert [command.finish() for command in runs] == [0, 0, 0]
    a, b, c = (Path(name, "policy.safetensors").read_bytes() for name in seeds)
    assert a == b != c
    assert latest("a", "updates") >= 2
    assert {row["policy_lag"] for row in metrics("a")} <= {0, None}


def test_the_same_run_dir_resumes_past_a_damaged_checkpoint_and_a_torn_line(pendulum_run):
    run_dir = shutil.copytree(pendulum_run, Path("run"))
    *_, older, newest = sorted((run_dir / "checkpoints").glob("update-*"))
    newest.write_bytes(newest.read_bytes()[:-100])
    saved, before = read_checkpoint(older), (run_dir / "metrics.jsonl").read_text()
    (run_dir / "metrics.jsonl").write_text(before + '{"time": 1')

    done = succeed("train", "Pendulum-v1", "algo.lr=1e-4", "--steps", "5e4", "--run-dir", run_dir)
    assert f"{newest} is damaged" in done.stderr
    assert f"{newest} is damaged" in (run_dir / "logs" / "learner.log").read_text()
    text = (run_dir / "metrics.jsonl").read_text()
    assert text.startswith(before)
    first, *_, last = map(json.loads, text[len(before) :].splitlines()[1:])
    assert (first["env_steps"], first["updates"]) == (
        saved.progress.env_steps,
        saved.progress.updates,
    )
    assert first["episode_return"] == saved.episode_return
    assert first["policy_version"] > json.loads(before.splitlines()[-1])["policy_version"]
    assert 50_000 <= last["env_steps"] < 70_000
    assert "lr: 0.0001" in (run_dir / "config.yaml").read_text()


def test_a_finished_run_is_left_as_it_is_and_can_start_another(pendulum_run):
    run_dir = shutil.copytree(pendulum_run, Path("run"))
    policy = (run_dir / "policy.safetensors").read_bytes()
    (run_dir / "policy.safetensors").write_bytes(b"damaged")
    assert "--steps" in succeed("train", "Pendulum-v1", "--run-dir", run_dir).stderr
    assert (run_dir / "policy.safetensors").read_bytes() == policy

    words = ("algo.lr=1e-12", "--steps", 1, "--checkpoint", run_dir, "--run-dir", "new")
    succeed("train", "Pendulum-v1", *words)
    old, new = read_checkpoint(run_dir), read_checkpoint(Path("new"))
    assert new.progress.updates == 1
    assert (
        abs(new.policy.weights["body.0.weight"] - old.policy.weights["body.0.weight"]).max() < 1e-6
    )


@pytest.mark.long
def test_a_cpu_actor_and_an_mjx_actor_feed_one_run(start):
    address = free_address()
    words = ("actor.envs=4", "algo.max_lag=1000", "algo.batch_steps=1024", "env.episode_length=40")
    learner = start("learner", "halfcheetah", *words, "--listen", address, "--run-dir", "run")
    start("actor", address, "env.backend=mjx", "actor.name=jax")

    def episodes():
        return {row["backend"]: row["episodes"] for row in status("run")["actors"]}

    learner.until(lambda: latest("run", "env_steps") > 0)  # From the mjx actor alone.
    cpu = start("actor", address)
    learner.until(lambda: len(episodes()) == 2 and min(episodes().values()) > 0)
    assert set(episodes()) == {"cpu", "mjx"}
    assert sum(status("run")["dropped_snippets"].values()) == 0

    (worker,) = psutil.Process(cpu.process.pid).children()
    libraries = " ".join(region.path for region in worker.memory_maps())
    assert "libmujoco" in libraries
    assert not any(name in libraries for name in ("torch", "jaxlib", "tensorflow"))
    assert worker.memory_info().rss < 150e6
    assert worker.environ()["OMP_NUM_THREADS"] == worker.environ()["OPENBLAS_NUM_THREADS"] == "1"


def test_one_folder_takes_one_learner(start):
    first = start("learner", "cartpole", "--run-dir", "run")
    first.says("Add an actor")
    second = run("learner", "cartpole", "--run-dir", "run")
    assert (second.returncode, record("run")["starts"]) == (2, 1)
    assert "another learner" in second.stderr


def test_seconds_ends_a_run_even_when_no_actor_ever_comes():
    succeed("learner", "cartpole", "--seconds", 1, "--run-dir", "run")
    assert latest("run", "time") >= 1
    assert not Path("run/policy.safetensors").exists()


SCRIPT = """
import os, sys, onstage, toy_envs
open(f"ran-in-{os.getpid()}", "w").close()

def make():
    return toy_envs.Counter(dies_at=int(sys.argv[1]) if sys.argv[1].isdigit() else 7)

def main():
    onstage.register_env("mine", make)
    run = onstage.train("mine", run_dir="run", steps=80_000, actors=2, algo={"epochs": 1})
    print(run.episode_return, onstage.evaluate(run)["return_mean"])

"""


@pytest.mark.long
def test_a_guarded_scripts_env_runs_in_actor_processes_and_in_later_commands():
    Path("my script.py").write_text(SCRIPT + "if __name__ == '__main__':\n    main()")
    assert succeed("my script.py", 5, program=[sys.executable]).stdout == "5.0 5.0\n"
    assert Path("run/logs/actor-1.log").exists()
    done = run("eval", "run")
    assert (done.returncode, "sys.argv" in done.stderr) == (2, True)
    as_it_is_here = succeed("eval", "run", "env.script_state=[]", "--json")
    assert json.loads(as_it_is_here.stdout)["return_mean"] == 7


@pytest.mark.long
def test_a_module_run_with_dash_m_gives_actors_its_env_by_name():
    Path("pkg").mkdir()
    Path("pkg/other.py").touch()
    Path("pkg/go.py").write_text(f"from . import other{SCRIPT}if __name__ == '__main__':\n  main()")
    assert succeed("-m", "pkg.go", 5, program=[sys.executable]).stdout == "5.0 5.0\n"
    assert "pkg.go:make" in Path("run/config.yaml").read_text()


def test_a_script_with_no_guard_trains_and_is_never_run_again():
    Path("script.py").write_text(SCRIPT + "main()")
    assert succeed("script.py", 5, program=[sys.executable]).stdout == "5.0 5.0\n"
    assert len(list(Path().glob("ran-in-*"))) == 1
    done = run("train", "script.py:make")
    assert done.returncode == 2
    assert "starts training" in done.stderr


def test_a_script_with_no_guard_trains_a_preset_in_actor_processes():
    Path("script.py").write_text("import onstage\nonstage.train('hopper', steps=1, run_dir='run')")
    succeed("script.py", program=[sys.executable])
    assert Path("run/logs/actor-0.log").exists()
    assert record("run")["starts"] == 1


def test_an_id_registered_with_gymnasium_in_this_process_trains():
    pole = "gymnasium.envs.classic_control:CartPoleEnv"
    gymnasium.register("ShortPole-v0", pole, max_episode_steps=4)
    trained = onstage.train("ShortPole-v0", steps=1, quiet=True, algo={"hidden": (8, 8)})
    assert onstage.evaluate(trained)["length_mean"] == 4


def test_a_hung_env_in_this_process_stops_the_run_and_is_shown():
    onstage.register_env("stuck", lambda: toy_envs.Failing("hang"))
    with pytest.raises(onstage.OnstageError, match=r"(?s)hung.*toy_envs\.py"):
        onstage.train("stuck", actor={"step_timeout": 0.5}, quiet=True)


def test_an_env_that_exists_only_in_a_notebook_trains_twice_in_one_process():
    onstage.register_env("in-a-cell", lambda: toy_envs.Counter(dies_at=3))
    children = set(psutil.Process().children())
    for steps in (3000, 30_000):
        trained = onstage.train("in-a-cell", run_dir="run", steps=steps, quiet=True)
        assert trained.env_steps >= steps
    assert onstage.evaluate(trained)["return_mean"] == 3
    assert set(psutil.Process().children()) <= children
