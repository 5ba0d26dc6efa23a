import os

import pytest

from harness import Command, train_in_a_process

os.environ.pop("ONSTAGE_TOKEN", None)
os.environ.pop("ONSTAGE_TOKEN_FILE", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Some tests import ONNX Runtime themselves.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # As the command line has it.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


@pytest.fixture
def start(tmp_path):
    """Starts `onstage ...` in the background, and ends it after the test."""
    started = []

    def start(*arguments, **options):
        started.append(Command(arguments, tmp_path / f"output-{len(started)}.txt", **options))
        return started[-1]

    yield start
    for command in started:
        command.process.kill()
        command.process.wait()


@pytest.fixture(scope="session")
def pendulum_run(tmp_path_factory):
    """A short finished run. Copy it before changing it."""
    run_dir = tmp_path_factory.mktemp("shared") / "a run"
    train_in_a_process(
        "Pendulum-v1", "run.checkpoint_seconds=0.05", "--steps", 30000, "--run-dir", run_dir
    )
    return run_dir
