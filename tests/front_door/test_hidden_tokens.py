"""Tokens that are given on the command line don't stay where other users can read them."""

import psutil

from harness import ONSTAGE, free_address, record, succeed


def test_a_token_works_and_is_not_among_any_processs_arguments(start):
    shard = f"shards3cret@{free_address()}"
    words = "--token", "s3cret", "--replay", shard, "--run-dir", "run"
    learner = start("train", "cartpole", *words, program=ONSTAGE)
    learner.says("Add an actor")
    succeed("status", record("run")["listen"], "--token=s3cret")
    process = psutil.Process(learner.process.pid)
    lines = [" ".join(each.cmdline()) for each in (process, *process.children(recursive=True))]
    assert "--token TOKEN --replay TOKEN@127.0.0.1" in lines[0]
    assert [line for line in lines if "s3cret" in line] == []
