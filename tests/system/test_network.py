"""A learner on one host and actors on another."""

import re
import shlex
import signal
import sys
import time
from pathlib import Path

import pytest

from harness import latest, learns_more, record, run, succeed
from hosts import two_hosts

LEARNER = ("cartpole", "--listen", "0.0.0.0:7600", "--run-dir", "run", "--seconds", 600)


@pytest.fixture
def hosts():
    with two_hosts() as both:
        yield both


def attach_words(learner):
    """What follows `onstage` in the line that it prints."""
    line = learner.until(lambda: re.search(r"Add an actor with: onstage (.*)\n", learner.output))
    return shlex.split(line[1])


@pytest.mark.long
def test_the_printed_line_attaches_another_host_and_outlasts_a_restart(hosts, start):
    near, far = hosts
    first = start("learner", *LEARNER, program=near.onstage)
    words = attach_words(first)
    assert words[:3] == ["actor", "192.0.2.1:7600", "--token"]
    actor = start(*words, program=far.onstage)
    learns_more(first)
    first.finish(signal.SIGKILL)

    second = start("learner", *LEARNER, program=near.onstage)
    assert attach_words(second) == words
    second.says("joined with")
    second.until(lambda: latest("run", "policy_version") > 2 * 10**9)
    learns_more(second)

    metrics = record("run")["metrics"].rpartition(":")[2]
    assert set(re.findall(r":(\d+) ", near.sh("ss -Hltn"))) == {"7600", metrics}
    assert [far.reaches(near.ip, port) for port in (7600, metrics)] == [True, False]

    secret = words[-1].rpartition("-")[2]
    fetch = f"print([get('127.0.0.1:{metrics}', r) for r in ('/', '/metrics', '/api/status')])"
    python = [*near.enter, sys.executable, "-c"]
    pages = succeed(f"from harness import get; {fetch}", program=python).stdout
    assert "onstage_updates_total" in pages
    assert secret not in pages + actor.output
    assert second.finish(signal.SIGINT) == 0
    files = (file for file in Path("run").rglob("*") if file.is_file())
    assert [file for file in files if secret.encode() in file.read_bytes()] == [
        Path("run/secrets/token")
    ]

    # Another run takes the port. The actor does not go on waiting, nor hand over its token.
    start("learner", *LEARNER, "--run-dir", "other", program=near.onstage)
    assert actor.finish() == 2
    assert "another certificate" in actor.output


def test_a_refusal_says_what_is_wrong(hosts, start):
    near, far = hosts
    learner = start("learner", *LEARNER, program=near.onstage)
    _, address, _, token = attach_words(learner)
    for words, message in [
        ((address,), "needs a token"),
        ((address, "--token", "guess"), "token is wrong"),
        ((address, "--token", token[:-1]), "token is wrong"),
        ((address, "--token", f"pin-{'0' * 32}{token[36:]}"), "another certificate"),
    ]:
        done = run("actor", *words, program=far.onstage)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert message in done.stderr
    assert "joined" not in learner.output


def test_a_token_of_ones_own_serves_local_and_other_actors_and_is_never_shown(hosts, start):
    training = start(
        "train", *LEARNER, "--token", "s3cret", "--actors", 1, program=hosts[0].onstage
    )
    assert attach_words(training)[-1] == "TOKEN"
    start("actor", "192.0.2.1:7600", program=hosts[1].onstage, ONSTAGE_TOKEN="s3cret")
    training.until(lambda: training.output.count("joined with") == 2)
    learns_more(training)
    assert "s3cret" not in training.output
    assert not Path("run/secrets/token").exists()


@pytest.mark.long
def test_learning_goes_on_over_100_ms_of_delay_and_2_percent_of_loss(start):
    with two_hosts(delay=0.1, loss=0.02) as (near, far):
        learner = start("learner", *LEARNER, program=near.onstage)
        start(*attach_words(learner), "--processes", 1, program=far.onstage)
        learns_more(learner)
        assert latest("run", "dropped_snippets/malformed") == 0
        assert learner.output.count("joined with") == 1


@pytest.mark.long
def test_learning_goes_on_after_the_network_is_cut_for_30_seconds(hosts, start):
    """Two runs share the wire. One has its actor across it, and the other its shard."""
    near, far = hosts
    learner = start("learner", *LEARNER, program=near.onstage)
    actor = start(*attach_words(learner), "--processes", 1, program=far.onstage)
    start("replay", "--listen", "0.0.0.0:7700", "--token", "s3cret", program=far.onstage)
    words = ("--replay", f"s3cret@{far.ip}:7700", "--actors", 1, "--run-dir", "sharded")
    sharded = start("train", "cartpole", "--seconds", 600, *words, program=near.onstage)
    learns_more(learner)
    learns_more(sharded, "sharded")
    far.sh("ip link set wire down")
    time.sleep(30)
    assert "Waiting for a learner" in actor.output
    assert "Waiting for the shard" in sharded.output
    far.sh("ip link set wire up")
    learns_more(learner)
    learns_more(sharded, "sharded")
    assert learner.output.count("joined with") == 1
    assert latest("run", "dropped_snippets/malformed") == 0
