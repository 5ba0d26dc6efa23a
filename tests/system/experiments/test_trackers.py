"""W&B offline and MLflow on SQLite, read back from what they stored."""

import fcntl
import json
import shutil
import struct
import sys
from pathlib import Path

import pytest

import onstage
from evaluated_envs import QUICK
from harness import latest, metrics, run, succeed
from onstage_protos.runtime.folders import state_folder
from onstage_protos.runtime.redaction import without_secrets

SECRETS = "t0ken-of-the-run", "hunter2"
KWARGS = f"env.kwargs={{api_key: {SECRETS[1]}}}"


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    variables = {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **{f"WANDB_{kind}DIR": str(tmp_path) for kind in ("", "CACHE_", "CONFIG_", "DATA_")},
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


def wandb_records(file):
    """It is in LevelDB's log format: 32 KiB blocks, of pieces that each have a 7-byte header."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := -at % 32768) < 7:
            at += room
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pieces += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pieces)
            pieces = b""


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


@pytest.mark.long
def test_both_get_the_curves_and_settings_and_go_on_in_one_run_only_when_asked():
    import mlflow

    words = "evaluated_envs:Licensed", KWARGS, *QUICK, "run.eval_steps=1000", "--token", SECRETS[0]
    succeed("train", *words, "--steps", 2000, "--track", "wandb", "--track", "mlflow")
    onstage.train(words[0], run_dir="run", steps=4000, track=["wandb", "mlflow"])
    rows = metrics("run")
    evaluated = {
        row["eval/env_steps"]: row["eval/return_mean"] for row in rows if row["eval/count"]
    }
    trained = {row["env_steps"]: row["algo/kl"] for row in rows if "algo/kl" in row}
    succeed("train", *words, "--steps", 5000)

    files = sorted(Path("wandb").glob("offline-run-*/*.wandb"))
    assert len(files) == 2 and files[0].name == files[1].name
    records = [record for file in files for record in wandb_records(file)]
    history = [as_dict(record.history.item) for record in records if record.HasField("history")]
    for key, wanted in ("eval/return_mean", evaluated), ("algo/kl", trained):
        assert {row["env_steps"]: row[key] for row in history if key in row} == wanted
    assert ("*", "env_steps") in [(r.metric.glob_name, r.metric.step_metric) for r in records]
    configs = [as_dict(record.config.update) for record in records if record.HasField("config")]
    assert [config["run"]["steps"] for config in configs if "run" in config] == [2000, 4000]

    client = mlflow.MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("onstage").experiment_id])
    for key, wanted in ("eval/return_mean", evaluated), ("algo/kl", trained):
        logged = client.get_metric_history(tracked.info.run_id, key)
        assert {point.step: point.value for point in logged} == wanted
    params = tracked.data.params
    assert (params["run.steps"], params["start-2.run.steps"]) == ("2000", "4000")
    assert (tracked.info.status, params["env.kwargs.api_key"]) == ("FINISHED", "(hidden)")

    assert tracked.data.metrics["episode_return"] == rows[-1]["episode_return"]
    returns = [row["episode_return"] for row in history if "episode_return" in row]
    assert returns[-1] == rows[-1]["episode_return"]

    onstage.train(words[0], run_dir=shutil.copytree("run", "copy"), steps=6000, track="mlflow")
    names = [each.info.run_name for each in client.search_runs([tracked.info.experiment_id])]
    assert sorted(names) == ["copy", "run"]

    stored = [*Path("wandb").rglob("*"), *Path().glob("mlflow.db*")]
    everything = b"".join(path.read_bytes() for path in stored if path.is_file())
    assert [secret for secret in SECRETS if secret.encode() in everything] == []


@pytest.mark.long
def test_a_tracker_that_fails_costs_only_warnings(monkeypatch):
    Path("mlflow.db").write_text("This is no database. " * 100)
    said = succeed("train", "toy_envs:Aim", *QUICK, "--steps", 2000, "--track", "mlflow").stderr
    assert "warning: MLflow: has given up" in said
    assert latest("run", "env_steps") >= 2000


@pytest.mark.long
def test_a_tracker_that_hangs_is_left_behind(monkeypatch, capsys):
    monkeypatch.setattr("onstage.launch.tracking.trackers._PATIENCE_SECONDS", 0.1)
    state_folder().mkdir(parents=True)
    with (state_folder() / "mlflow.lock").open("ab") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert onstage.train("toy_envs:Aim", steps=2000, track="mlflow").env_steps >= 2000
    assert "MLflow has not finished" in capsys.readouterr().err


def test_an_unknown_or_missing_tracker_is_refused(monkeypatch):
    assert "Did you mean 'wandb'" in run("train", "cartpole", "--track", "wnadb").stderr
    monkeypatch.setitem(sys.modules, "mlflow", None)
    with pytest.raises(onstage.InputError, match=r"pip install 'onstage\[mlflow\]'"):
        onstage.train("cartpole", track="mlflow")


def test_secrets_are_taken_out_of_settings_and_the_rest_is_kept():
    kept = {"max_tokens": 5, "keyboard": "qwerty", "use_key": True, "author": "Ada"}
    secret = {"apiKey": "a", "HF_TOKEN": "b", "auth": {"user": "c"}, "db_password": 1234}
    urls = ["https://me:pw@host/x?access_token=abc&level=2", "go2.xml#H4sIAAAA"]
    assert without_secrets(kept | secret | {"urls": urls}) == {
        **kept,
        **dict.fromkeys(secret, "(hidden)"),
        "urls": ["https://(hidden)@host/x?access_token=(hidden)&level=2", "go2.xml"],
    }
