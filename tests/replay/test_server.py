import os
import shutil
import subprocess
import sys

import pytest

from harness import environment, run, until
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_replay.reverb.environment import ensure_python
from onstage_replay.reverb.server import ReverbServer
from onstage_replay.tables import Table

SET_UP = [sys.executable, "-m", "onstage_replay.reverb.environment"]


@pytest.mark.long
def test_set_up_survives_an_interruption_and_two_first_runs_at_once(tmp_path):
    if os.environ.get("ONSTAGE_REVERB_PYTHON"):
        pytest.skip("this machine brings its own Reverb")
    downloads = run("cache", "dir", program=[sys.executable, "-m", "uv"]).stdout.strip()
    env = environment(XDG_CACHE_HOME=str(tmp_path), UV_CACHE_DIR=downloads)
    folder = tmp_path / "onstage" / "reverb-0.14.0"

    first = subprocess.Popen(SET_UP, env=env, stderr=subprocess.DEVNULL)
    until((folder / "pyvenv.cfg").exists)
    first.kill()
    first.wait()
    assert not (folder / "ready").exists()

    both = [subprocess.Popen(SET_UP, env=env, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    said = "".join(process.communicate(timeout=600)[1] for process in both)
    assert [process.returncode for process in both] == [0, 0], said
    assert said.count("Setting up Reverb") == 1
    doctor = "from onstage.cli.doctor import _reverb; print(_reverb())"
    done = run("-c", doctor, program=[sys.executable], XDG_CACHE_HOME=str(tmp_path))
    assert f"under {folder}" in done.stdout, done.stderr
    shutil.rmtree(folder)


def test_a_named_interpreter_that_will_not_do_is_explained(tmp_path, monkeypatch):
    monkeypatch.setenv("ONSTAGE_REVERB_PYTHON", "/no/such/python")
    with pytest.raises(InputError, match="/no/such/python"):
        ensure_python()
    monkeypatch.setenv("ONSTAGE_REVERB_PYTHON", sys.executable)
    with pytest.raises(OnstageError, match="has no package 'tensorflow'"):
        ReverbServer([Table.queue("q", 1)], tmp_path / "log").wait_until_ready()
