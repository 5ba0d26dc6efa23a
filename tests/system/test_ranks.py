"""Several ranks train one policy, in processes of their own."""

import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import onstage
from harness import (
    ONSTAGE,
    ROOT,
    free_address,
    latest,
    learns_more,
    metrics,
    record,
    run,
    train_in_a_process,
)
from onstage_learner.algorithms import ALGORITHMS
from onstage_learner.checkpoint.checkpoints import read_checkpoint

# Minibatches of odd sizes, so that the ranks' shares are uneven.
OFF_POLICY = "hidden=[32,32] warm_up=500 replay_ratio=2 batch_size=65 lr=2e-3"
PPO = "batch_steps=1024 minibatch_steps=171 epochs=2 lr=2e-3"
CASES = {
    "ppo": ("toy_envs:Aim", f"{PPO} optimizer=adam", 1500),
    "snippet-ppo": (
        f"{ROOT}/examples/river_crossing.py:River",
        "snippet_length=8 look_ahead=6",
        1500,
    ),
    "dqn": ("toy_envs:Quiz", f"{OFF_POLICY} priority_exponent=0.6", 1200),
    "pqn": ("toy_envs:Quiz", "hidden=[32] snippet_length=16 lr=2e-3", 600),
    "sac": ("toy_envs:Aim", OFF_POLICY, 1200),
    "frugal-sac": ("toy_envs:Aim", f"{OFF_POLICY} critic_hidden=[32,32]", 1200),
    "td3": ("toy_envs:Aim", f"{OFF_POLICY} priority_exponent=0.6 n_steps=2", 1200),
    "maddpg": ("multi_agent_envs:Zoo", OFF_POLICY, 1200),
    "ppo with memory": ("toy_envs:Aim", f"{PPO} memory=gru", 1500),
    "ppo with an encoder": (
        "toy_envs:Aim",
        f"{PPO} model={ROOT}/examples/own_network.py:Residual",
        1500,
    ),
}
LONG = [pytest.param(name, marks=pytest.mark.long) for name in CASES if name != "ppo"]


def lockstep_words(case):
    env, words, steps = CASES[case]
    settings = [f"algo.{word}" for word in (f"name={case.split()[0]}", *words.split())]
    return [env, *settings, "run.lockstep=true", "run.device=cpu", "--steps", steps]


def assert_same_steps(one, other):
    """The state has the optimizer's moments too, which show a gradient's scale."""
    one, other = read_checkpoint(Path(one)), read_checkpoint(Path(other))
    assert one.progress.updates == other.progress.updates > 0
    assert one.state.keys() == other.state.keys()
    for name, values in one.state.items():
        tolerance = 1e-7 + 2e-3 * np.abs(np.float64(values)).max(initial=0)
        np.testing.assert_allclose(other.state[name], values, atol=tolerance, err_msg=name)


def test_every_algorithm_has_a_case():
    assert set(ALGORITHMS) <= set(CASES)


@pytest.mark.parametrize("case", ["ppo", *LONG])
def test_two_ranks_take_the_steps_that_one_would(case):
    train_in_a_process(*lockstep_words(case), "--run-dir", "one")
    done = train_in_a_process(*lockstep_words(case), "--learners", 2, "--run-dir", "two")
    assert "in 2 ranks" in done.stderr
    assert_same_steps("one", "two")


@pytest.mark.long
def test_two_ranks_with_soap_move_the_policy_as_one_would():
    """Not to the same digits: rounding chooses among the eigenvectors of equal eigenvalues."""
    words = [word for word in lockstep_words("ppo") if word != "algo.optimizer=adam"]
    train_in_a_process(*words[:-1], 12_000, "--run-dir", "one")
    train_in_a_process(*words[:-1], 12_000, "--learners", 2, "--run-dir", "two")
    one, two = (metrics(name)[-1]["episode_return"] for name in ("one", "two"))
    train_in_a_process(*words[:-1], 1, "--run-dir", "untrained")
    gain = one - metrics("untrained")[-1]["episode_return"]
    assert abs(two - one) < gain / 5


def ranks_of(command):
    family = psutil.Process(command.process.pid).children(recursive=True)
    return [child for child in family if "onstage_learner.ranks" in child.cmdline()]


@pytest.mark.long
def test_a_rank_that_dies_costs_one_update_and_the_run_resumes_with_any_number(start):
    words = ["toy_envs:Aim", "run.steps=null", "--actors", 1, "--run-dir", "run"]
    command = start("train", *words, "--learners", 2)
    for victim in (1, 0):
        learns_more(command)
        ranks, deaths = ranks_of(command), command.output.count("goes on from the last update")
        ranks[victim].kill()
        command.until(lambda n=deaths: command.output.count("goes on from the last update") > n)
        assert f"Rank {victim} was killed" in command.output
    learns_more(command)
    assert command.finish(signal.SIGTERM) == 0
    updates = [row["updates"] for row in metrics("run")]
    assert (updates, record("run")["starts"]) == (sorted(updates), 1)

    for count in (3, 0):
        steps, updates = latest("run", "env_steps") + 3000, latest("run", "updates")
        train_in_a_process(words[0], *words[2:], "--learners", count, "--steps", steps)
        assert latest("run", "updates") > updates


@pytest.mark.long
def test_no_rank_outlives_a_learner_that_is_killed(start):
    command = start("train", "toy_envs:Aim", "run.steps=null", "--learners", 2, "--run-dir", "run")
    command.until(lambda: latest("run", "updates"))
    ranks = ranks_of(command)
    assert len(ranks) == 2
    command.finish(signal.SIGKILL)
    alive = psutil.wait_procs(ranks, 30)[1]
    assert [rank for rank in alive if rank.status() != psutil.STATUS_ZOMBIE] == []


def start_nodes(start, *words_of_each):
    host, port = free_address().split(":")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    torchrun += [f"--master-addr={host}", f"--master-port={port}"]
    return [
        start(
            *("train", *words, "--run-dir", f"node-{node}"),
            program=[*torchrun, f"--node-rank={node}", *ONSTAGE[1:]],
            GLOO_SOCKET_IFNAME="lo",
        )
        for node, words in enumerate(words_of_each)
    ]


@pytest.mark.long
def test_a_node_that_fails_at_its_start_ends_the_run_with_its_error(start):
    first, _ = start_nodes(start, ["Pendulum-v1", "algo.model=encoders:Small"], ["Pendulum-v1"])
    assert first.finish() != 0
    assert "rank 1: the run has algo.model=encoders:Small" in first.output


@pytest.mark.long
def test_torchrun_on_two_nodes_takes_the_steps_that_one_rank_would(start):
    nodes = start_nodes(start, *[lockstep_words("ppo")] * 2)
    assert [node.finish() for node in nodes] == [0, 0], [node.output for node in nodes]
    assert "in 2 ranks" in nodes[0].output
    assert not Path("node-1").exists()
    train_in_a_process(*lockstep_words("ppo"), "--run-dir", "one")
    assert_same_steps("one", "node-0")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["algo.name=own_algorithms:Residual"], "only the built-in algorithms"),
        (["--population", 2], "each member has one"),
    ],
)
def test_what_ranks_cannot_share_is_refused(words, cause):
    done = run("train", "toy_envs:Aim", *words, "--learners", 2)
    assert (done.returncode, cause in done.stderr) == (2, True)


def test_a_class_that_only_a_script_has_is_refused_for_several_ranks():
    import torch

    class Local(torch.nn.Linear):
        def __init__(self, observation_space):
            super().__init__(observation_space.shape[0], 8)

    with pytest.raises(onstage.InputError, match="must each import"):
        onstage.train("toy_envs:Aim", learners=2, algo={"model": Local})
