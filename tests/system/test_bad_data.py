"""The disk and the actors fail a real run, which goes on."""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import grpc
import numpy as np
import psutil
import pytest

from harness import (
    ONSTAGE,
    HandActor,
    get,
    latest,
    learns_more,
    make_plan,
    make_snippets,
    metrics,
    record,
    run,
    unaccounted,
)
from onstage_learner.checkpoint.checkpoints import read_checkpoint
from onstage_learner.monitoring.metrics_log import flatten
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.identity import Identity

SAVING_OFTEN = ("run.checkpoint_seconds=0.1", "run.steps=null", "--run-dir", "run")


def saved():
    return sorted(Path("run/checkpoints").glob("update-*.safetensors"))


def freeze_in_a_save(command):
    process = psutil.Process(command.process.pid)

    def partial():
        return list(Path("run/checkpoints").glob(".onstage-*.partial/data"))

    def caught():
        for _ in range(2000):
            if partial():
                process.suspend()
                command.until(lambda: process.status() == psutil.STATUS_STOPPED)
                if partial():
                    return True
                process.resume()

    command.until(caught)


def test_a_run_resumes_after_a_kill_during_a_save_and_after_its_newest_checkpoint_is_damaged(start):
    def resume(checkpoint):
        steps, version = (
            read_checkpoint(checkpoint).progress.env_steps,
            latest("run", "policy_version"),
        )
        learner = start("learner", "cartpole", *SAVING_OFTEN)
        learner.says(f"Resuming from {steps:,} env steps")
        learner.until(lambda: latest("run", "policy_version") > version + 10**8)
        learns_more(learner)
        return learner

    first = start("learner", "cartpole", *SAVING_OFTEN)
    first.says("Add an actor")
    actor = start("actor", record("run")["listen"])
    first.until(lambda: len(saved()) > 1)
    freeze_in_a_save(first)
    first.finish(signal.SIGKILL)

    assert resume(saved()[-1]).finish(signal.SIGINT) == 0
    assert not list(Path("run").rglob("*.partial"))
    *_, older, newest = saved()
    newest.write_bytes(newest.read_bytes()[:-9] + b"overwrote")
    assert f"Falling back to {older.name}" in resume(older).output
    assert newest.with_suffix(".damaged").exists()
    assert actor.output.count("joined with") == 3


def test_a_full_disk_costs_no_checkpoint_and_saving_goes_on_when_there_is_room(start):
    Path("run").mkdir()
    small_disk = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=8m disk run && exec "$@"',
        "-",
    ]
    if run("true", program=small_disk).returncode:
        pytest.skip("needs mount namespaces")
    train = start("train", "cartpole", "--actors", 1, *SAVING_OFTEN, program=small_disk + ONSTAGE)
    folder = Path(f"/proc/{train.process.pid}/cwd/run")
    train.until((folder / "policy.safetensors").exists)
    web = record(folder)["metrics"]

    def now():
        row = flatten(json.loads(get(web, "/api/status")))
        assert unaccounted(row) == 0
        return row["updates"]

    def fill_until_it_says(text):  # A save that was under way frees some room.
        with (folder / "filler").open("ab", buffering=0) as file, pytest.raises(OSError):
            while True:
                file.write(bytes(1 << 16))
        return text in train.output

    train.until(lambda: fill_until_it_says("Can't write the metrics"))
    train.says("Can't save a checkpoint: No space left on device")
    kept, updates = read_checkpoint(folder).progress.updates, now()
    train.until(lambda: now() > updates + 5)
    assert read_checkpoint(folder).progress.updates == kept > 0

    (folder / "filler").unlink()
    learns_more(train, folder)
    train.until(lambda: read_checkpoint(folder).progress.updates > updates)
    assert all(row["time"] for row in metrics(folder))  # No line is torn.
    assert "Traceback" not in train.output


def test_truncated_oversized_misshapen_and_nan_snippets_cost_only_themselves(start):
    train = start("train", "Pendulum-v1", "algo.snippet_length=32", "--actors", 1, *SAVING_OFTEN)
    learns_more(train)
    address = Address.parse(record("run")["listen"])
    learner = SimpleNamespace(address=address, plan=make_plan(), identity=Identity())
    actor = HandActor(learner).join(name="rogue")

    truncated = actor.request(make_snippets(2), first=0)
    truncated.columns[1].data = truncated.columns[1].data[:-1]
    oversized = actor.request(np.repeat(make_snippets(1), 40_000), first=2)
    for request, message in [
        (truncated, "bytes, not"),
        (oversized, "must hold 1 snippet to 32 MiB"),
        (actor.request(make_snippets(2, length=31), first=2), "; the run has"),
    ]:
        with pytest.raises(grpc.RpcError, match=message):
            actor.replay.Insert(request)
    poisoned = make_snippets(3)
    poisoned["obs.policy"][:, 5] = np.nan
    train.until(lambda: actor.insert(poisoned, first=4))

    expected = {"malformed": 3, "skipped": 4, "bad_value": 3}
    train.until(lambda: {k: latest("run", f"dropped_snippets/{k}") for k in expected} == expected)
    learns_more(train)
    assert "'rogue' sent NaN" in train.output
    assert latest("run", "skipped_updates") == 0
