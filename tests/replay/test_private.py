"""Other users of the machine reach neither Reverb nor a loopback learner."""

import contextlib
import json
import os
import sys
from pathlib import Path

import psutil
import pytest

from harness import serving, succeed
from onstage_protos.rpc.user_key import key_file
from onstage_replay.store import Store
from onstage_replay.tables import Table


def test_reverb_has_no_port_and_leaves_no_file_however_long_the_temporary_path(monkeypatch):
    (temporary := Path("a long name " * 20).absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with contextlib.closing(Store([Table("t", 9)], Path("log"))) as store:
        assert store.sizes() == {"t": 0}
        assert psutil.Process(store.server.process.pid).net_connections("inet") == []
        assert list(temporary.iterdir()) == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_is_refused_by_the_learner_and_cannot_reach_reverb():
    with serving(Path("run")) as learner:
        descriptors = [
            descriptor
            for pid in (os.getpid(), learner.intake.store.server.process.pid)
            for descriptor in Path(f"/proc/{pid}/fd").iterdir()
        ]
        sockets = [path for path in descriptors if "onstage-reverb-" in os.path.realpath(path)]
        script = Path(__file__).with_name("other_user.py")
        done = succeed(script, learner.address, key_file(), *sockets, program=[sys.executable])
    assert len(sockets) >= 2
    assert json.loads(done.stdout) == {
        "key": "PermissionError",
        "attach": "InputError",
        "insert": "UNAUTHENTICATED",
        "reverb": ["PermissionError"] * len(sockets),
    }
