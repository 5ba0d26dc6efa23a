"""Actors fill the machine that they are given, and find the learner by its run folder."""

import signal
import sys
from pathlib import Path

import pytest

from harness import free_address, latest, learns_more, record, run, status, succeed
from onstage.config import sizing
from onstage.config.batch_sizing import share_envs
from onstage.config.gpu_sizing import fit_to_gpu
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage.launch.local_actors import niceness_of
from onstage_envs.env import ON_JAX

WITH_FOUR_CORES = [
    sys.executable,
    "-c",
    "import os; os.sched_getaffinity = lambda _: range(4); import onstage.cli; onstage.cli.main()",
]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("Hopper-v5", (63, 1, 1)),
        ("Hopper-v5 run.learners=4", (60, 1, 1)),
        ("Hopper-v5 actor.processes=8", (8, 8, 4)),
        ("Hopper-v5 actor.processes=56 run.learners=4", (56, 1, 2)),
        ("Hopper-v5 actor.envs=16", (63, 16, 1)),
        ("halfcheetah", (63, 32, 1)),
    ],
)
def test_actors_envs_and_threads_follow_the_cores(command, expected, monkeypatch):
    monkeypatch.setattr(sizing, "available_cores", lambda: 64)
    what, *words = command.split()
    config = resolve(what, read_words(words))
    actors = sizing.count_actors(config)
    envs = share_envs(config, actors).actor.envs
    assert (actors, envs, sizing.count_threads(config, actors)) == expected


@pytest.mark.parametrize(("actors", "niceness"), [(0, 4), (2, 4), (8, 10), (64, 19)])
def test_more_actors_than_cores_do_not_crowd_the_learner_out(actors, niceness):
    assert niceness_of(actors, cores=2) == niceness


def connected(run_dir):
    return sum(actor["state"] == "connected" for actor in status(run_dir)["actors"])


@pytest.mark.long
def test_actors_fill_their_cores_and_follow_a_run_folder_to_a_new_address(start):
    Path("run").mkdir()
    actors = start("actor", "run", program=WITH_FOUR_CORES)
    actors.says("Waiting for a learner to start")
    words = ["learner", "Pendulum-v1", "run.steps=null", "--run-dir", "run"]
    for _ in range(2):
        address = free_address()
        learner = start(*words, "--listen", address)
        learner.says("Add an actor")
        assert record("run")["actors_join_at"] == address
        learner.until(lambda: connected("run") == 3)  # One core is left for the learner.
        learns_more(learner)
        assert learner.finish(signal.SIGTERM) == 0
    assert "The learner has moved" in actors.output
    assert latest("run", "updates")
    assert actors.finish(signal.SIGTERM) == 0


def test_a_slurm_script_keeps_every_word_as_text():
    odd = "it's $(touch hit) %j"
    words = ["Pendulum-v1", f"actor.name={odd}", "--steps", 9, "--run-dir", odd, "--gpus", 2]
    script = succeed("slurm", *words, "--sbatch=--comment=a b", "--print").stdout
    assert '#SBATCH --comment="a b"\n' in script
    assert "#SBATCH --gres=gpu:2\n" in script

    # Stand-ins for the programs, which print the words that they are given.
    shown = 'show() { printf "%s\\n" "$@"; }; scancel() { :; }; env() { show "$@"; bash; }\n'
    Path("job.sh").write_text(f"{shown}export -f show\n" + script.replace(sys.executable, "show"))
    said = succeed("job.sh", program=["bash"]).stdout.splitlines()
    folder = str(Path.cwd() / odd)
    assert said.count(folder) == 2
    assert f"--output={folder.replace('%', '%%')}/logs/slurm-actors-%a.log" in said
    assert {f"actor.name={odd}", "--learners"} <= set(said)
    assert not Path("hit").exists()


def test_a_slurm_script_keeps_the_ranks_that_are_given_and_each_jobs_own_options():
    words = "--gpus", 2, "run.learners=1", "--learner-sbatch=--mem=9G", "--print"
    script = succeed("slurm", "Pendulum-v1", *words).stdout
    assert "--learners" not in script
    assert script.count("--mem=9G") == script.partition("sbatch")[0].count("--mem=9G") == 1


@pytest.mark.parametrize(
    ("given", "on_gpus"),
    [("hopper", True), ("hopper env.backend=cpu", False), ("Pendulum-v1", False)],
)
def test_actor_jobs_with_gpus_step_a_task_on_them(given, on_gpus):
    script = succeed("slurm", *given.split(), "--actor-gpus", 1, "--print").stdout
    (command,) = [line for line in script.splitlines() if "onstage learner" in line]
    settings = read_words([word for word in command.split() if word.startswith("env.")])
    config = fit_to_gpu(resolve(given.split()[0], settings), set(), local_actors=False)
    assert (config.env.backend in ON_JAX, config.actor.envs == 4096) == (on_gpus, on_gpus)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo.lr=fast"], "algo.lr"),
        (["--stepz", "5"], "--stepz"),
        (["--token", "secret"], "no secret"),
        (["--seeds", "0-2"], "one run for each seed"),
        (["--sbatch=--time=1\ntouch hit"], "bad option for sbatch"),
        (["--sbatch=--time=1 --mem=4G"], "give each option by itself"),
        (["--learner-sbatch=--array=1-3"], "one task, on one node"),
        (["algo.model=missing.py:Net"], "there is no file"),
        (["--run-dir", __file__], "it is a file"),
        (["--run-dir", "a\\b"], "backslash"),
        (["--listen", "127.0.0.1:7600"], "can't reach --listen"),
        (["--actor-jobs", 0, "--actor-gpus", 1], "need --actor-jobs"),
        (["--actor-jobs", 5000], "at most 1,000 actors"),
        (["--gpus", 2, "run.learners=4"], "a GPU each"),
    ],
)
def test_slurm_refuses_bad_words_before_any_job_waits(words, cause):
    done = run("slurm", "Pendulum-v1", *words, "--print")
    assert (done.returncode, cause in done.stderr, done.stdout) == (2, True, "")
