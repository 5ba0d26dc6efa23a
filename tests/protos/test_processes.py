import os
import threading

import pytest

from onstage_protos.runtime.processes import available_cores, real_time_priority


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
    ],
)
def test_a_containers_cpu_limit_is_respected(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert available_cores(tmp_path) == cores


def test_real_time_priority_is_taken_back_from_every_thread():
    def policy():
        return os.sched_getscheduler(other.native_id) & ~os.SCHED_RESET_ON_FORK

    over = threading.Event()
    other = threading.Thread(target=over.wait, daemon=True)
    other.start()
    with real_time_priority() as allowed:
        during = policy()
    after = policy()
    over.set()
    assert (during, after) == (os.SCHED_RR if allowed else os.SCHED_OTHER, os.SCHED_OTHER)
