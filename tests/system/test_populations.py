"""Populations, as users start them."""

import json
import signal
import sys
from pathlib import Path

import psutil
import pytest

import onstage
from harness import ROOT, free_address, latest, record, run, status, succeed
from onstage.config.sources import resolve
from onstage_learner.learner import Learner
from onstage_learner.population.entries import Entries, best_entry, parse_log

AIM = "toy_envs:Aim", "algo.batch_steps=512", "algo.gamma=0.5", "pbt.interval_steps=2048"


def swaps(folder, index):
    return [r for r in parse_log(Entries(Path(folder), index).read_log()) if r.changed is not None]


def test_one_command_runs_resumes_scores_and_exports_a_population(start):
    words = *AIM, "algo.lr=1e-4", "pbt.lr_spread=50", "--run-dir", "run"
    train = start("train", *words, "--population", 2, "run.steps=null")
    train.until(lambda: any(swap.leader == 1 for swap in swaps("run", 0)))
    children = psutil.Process(train.process.pid).children()
    (reverb,) = (child for child in children if "reverb_main" in " ".join(child.cmdline()))
    reverb.kill()
    train.says("Reverb died")
    wanted = {f"run/members/{i}": latest(f"run/members/{i}", "updates") + 20 for i in (0, 1)}
    train.until(lambda: all(latest(folder, "updates") > n for folder, n in wanted.items()))
    train.until(
        lambda: status("run")["population"][0]["swaps"] and latest("run", "episode_return") > 8
    )
    shown = succeed("status", record("run")["metrics"]).stdout
    assert "Lineage" in shown and "algo.gae_lambda" in shown
    assert train.finish(signal.SIGINT) == 0
    assert onstage.evaluate("run", episodes=50)["return_mean"] > 8

    succeed("export", "run", "--config", "best.yaml")
    found = resolve("best.yaml", {})
    assert (found.algo.lr, found.pbt.enabled) == (
        best_entry(Path("run"))[1].settings["algo.lr"],
        False,
    )
    assert found.algo.lr > 5e-4
    before = [latest(f"run/members/{i}", "env_steps") for i in (0, 1)]
    succeed("train", *words, "--steps", max(before) + 1000)
    assert all(latest(f"run/members/{i}", "env_steps") > max(before) for i in (0, 1))
    assert latest("run/members/0", "algo/lr") > 1e-4


@pytest.mark.long
def test_members_are_compared_by_their_evaluations_and_the_one_that_lags_retires():
    words = *AIM, "algo.lr=1e-4", "pbt.lr_spread=50", "run.eval_steps=2048", "--seconds", 24
    two_cores = (
        "import os; os.sched_getaffinity = lambda _: {0, 1}; import onstage.cli as c; c.main()"
    )
    program = [sys.executable, "-c", two_cores]
    succeed("train", *words, "--population", 2, "--run-dir", "run", program=program)
    logs = [parse_log(Entries(Path("run"), index).read_log()) for index in (0, 1)]
    assert sorted(log[-1].retired for log in logs) == [False, True]
    assert swaps("run", 0)[0].leader == 1
    for index, log in enumerate(logs):
        rows = map(json.loads, Path(f"run/members/{index}/metrics.jsonl").read_text().splitlines())
        evaluated = {row.get("eval/return_mean") for row in rows}
        assert {record.score for record in log[:-1] if record.is_entry} <= evaluated - {None}


def test_a_member_that_fails_leaves_the_others_to_finish(monkeypatch):
    learn = Learner.run
    monkeypatch.setattr(
        Learner,
        "run",
        lambda self, *given: learn(self, *given) if self.state.member.index else 1 / 0,
    )
    algo, pbt = {"batch_steps": 512}, {"interval_steps": 2048}
    onstage.train(
        "toy_envs:Aim", run_dir="run", population=2, actors=1, steps=8000, algo=algo, pbt=pbt
    )
    assert "Member 0 has failed" in Path("run/logs/learner.log").read_text()
    assert latest("run/members/1", "env_steps") >= 8000
    assert best_entry(Path("run"))[0].parent.name == "1"


@pytest.mark.long
def test_members_on_their_own_copy_over_grpc_with_tls_and_outlive_each_other(start):
    ports = [free_address().split(":")[1] for _ in range(2)]
    members = [
        start(
            *("train", *AIM, "algo.lr=1e-4", "pbt.lr_spread=50", "run.steps=null"),
            *("--population", 2, f"pbt.policy_idx={i}", "--run-dir", f"m{i}", "--actors", 1),
            *("--listen", f"0.0.0.0:{ports[i]}", "--peer", f"127.0.0.1:{ports[1 - i]}"),
            ONSTAGE_TOKEN="a-secret-that-they-share",
        )
        for i in range(2)
    ]
    members[0].until(lambda: any(swap.leader == 1 for swap in swaps("m0", 0)))
    members[1].process.send_signal(signal.SIGSTOP)
    members[0].says("member 1 has published nothing since")
    members[1].finish(signal.SIGKILL)
    updates = latest("m0", "updates")
    members[0].until(lambda: latest("m0", "updates") > updates + 10)


@pytest.mark.long
def test_a_setting_that_lives_in_actors_takes_effect_and_the_objective_is_found_in_info():
    onstage.register_mutation("tenfold", lambda value, *_: 10 * value)
    rival = Entries(Path("shared"), 1)
    pbt = {"objective": "episode.Episode_Reward/pay", "mutation": {"env.kwargs.pay": "tenfold"}}
    pbt |= {"policy_idx": 0, "directory": "shared", "interval_steps": 1024, "mutation_rate": 1}
    pbt |= {"grace_intervals": 1000}
    options = {"population": 2, "algo": {"batch_steps": 512}, "quiet": True, "actors": 1}
    onstage.train(
        "toy_envs:Wage",
        run_dir="rival",
        steps=10_000,
        env={"kwargs": {"pay": 3.0}},
        pbt=pbt | {"policy_idx": 1},
        **options,
    )
    *_, last = parse_log(rival.read_log())
    assert last.score in (3, None)  # The latter if no heartbeat had come yet.
    rival.note(last.model_copy(update={"steps": 0, "score": 3}))
    onstage.train(
        "toy_envs:Wage",
        run_dir="run",
        steps=30_000,
        env={"kwargs": {"pay": 1.0}},
        pbt=pbt,
        **options,
    )
    assert swaps("shared", 0)[0].changed["env.kwargs.pay"] == (1, 30)
    assert (latest("run", "pbt/score"), latest("run", "episode_return")) == (30, 5 * 30)
    assert json.loads(succeed("eval", "shared", "--json").stdout)["length_mean"] == 5


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("pbt.policy_idx=2 pbt.directory=d", "pbt.policy_idx (2)"),
        ("pbt.policy_idx=1", "pbt.directory or --peer"),
        ("pbt.change_range=[2,1.1]", "pbt.change_range"),
        ("pbt.mutation.algo.lr=mutate_flaot", "'mutate_flaot'"),
        ("pbt.mutation.algo.lrr=mutate_float", "'algo.lrr'"),
        ("pbt.mutation.algo.batch_steps=mutate_float", "can't change"),
        ("pbt.mutation.algo.lr=math:sqrt", "'math:sqrt' must take"),
        ("algo.entropy_weight=0 pbt.mutation.algo.entropy_weight=mutate_float", "is 0"),
        ("run.lockstep=true", "run.lockstep"),
        ("pbt.objective=episode.pay pbt.interval_steps=512", "episode.Episode_Reward/pay"),
    ],
)
def test_bad_input_exits_2_and_is_named(words, named):
    done = run("train", "toy_envs:Wage", "--population", 2, *words.split())
    assert (done.returncode, named in done.stderr) == (2, True), done.stderr


def test_a_population_of_format_1_opens():
    folder = ROOT / "tests" / "samples" / "population-1"
    assert best_entry(folder)[1].settings["algo.lr"] > 0
    assert onstage.evaluate(folder, episodes=1)["length_mean"] == 200
