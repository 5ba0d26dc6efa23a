"""Priorities and saved replay, on real Reverb."""

import contextlib
import errno
import os
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from harness import SPEC, make_snippets, until
from onstage_protos.runtime.errors import InputError
from onstage_replay.archive import Archive
from onstage_replay.store import Store
from onstage_replay.tables import Table

DTYPE, FOLDER = make_snippets(1).dtype, Path("replay")


def numbered(first, count):
    snippets = make_snippets(count, seed=first)
    snippets["sequence"] = first + np.arange(count)
    return snippets


def saved(size=100):
    return [
        n for part in Archive(FOLDER, size, SPEC, DTYPE).read() for n in part["sequence"].tolist()
    ]


@pytest.mark.parametrize("seed", [None, [0]])
def test_snippets_are_drawn_by_priority_and_new_ones_get_the_highest(seed):
    with contextlib.closing(Store([Table("t", 9, "prioritized")], Path("log"), seed)) as store:
        keys = np.array(store.insert("t", numbered(0, 2)).result(), np.uint64)
        store.draw("t", 1, DTYPE)
        store.prioritize("t", keys, np.array([1.0, 4.5]))
        store.prioritize("t", keys, np.array([1.0, np.nan]))
        store.insert("t", numbered(2, 1)).result()
        drawn, expected = store.draw("t", 3000, DTYPE), np.array([0.1, 0.45, 0.45])
    which = drawn.snippets["sequence"].astype(int)
    np.testing.assert_allclose(drawn.chances, expected[which])
    np.testing.assert_allclose(np.bincount(which) / 3000, expected, atol=0.06)


@pytest.mark.parametrize("seed", [None, [0]])
def test_new_snippets_start_at_the_top_priority_of_their_own_table(seed):
    tables = [Table(name, 9, "prioritized") for name in ("large", "small")]
    with contextlib.closing(Store(tables, Path("log"), seed)) as store:
        for table, priority in (("large", 100.0), ("small", 0.01)):
            keys = np.array(store.insert(table, numbered(0, 1)).result(), np.uint64)
            store.draw(table, 1, DTYPE)
            store.prioritize(table, keys, np.array([priority]))
        for table in ("large", "small"):
            store.insert(table, numbered(1, 1)).result()
            np.testing.assert_allclose(store.draw(table, 20, DTYPE).chances, 0.5)


def test_saved_replay_comes_back_whole_in_a_new_store_and_when_reverb_dies():
    def held(store):
        return {snippet.tobytes() for snippet in store.draw("t", 500, DTYPE).snippets}

    first, second, archive = numbered(0, 4), numbered(4, 3), Archive(FOLDER, 9, SPEC, DTYPE)
    archive.add(first)
    archive.save()
    with contextlib.closing(Store([Table("t", 9)], Path("log"))) as store:
        assert store.restore("t", Archive(FOLDER, 9, SPEC, DTYPE)) == 4 * 32
        assert held(store) == {snippet.tobytes() for snippet in first}
        store.insert("t", second).result()
        store.server.process.kill()
        until(store.revive)
        assert held(store) == {snippet.tobytes() for snippet in (*first, *second)}


def test_a_save_that_is_cut_short_leaves_the_last_one_good_and_loses_nothing(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    archive = Archive(FOLDER, 100, SPEC, DTYPE)
    archive.add(numbered(0, 2))
    archive.save()
    archive.add(numbered(2, 2))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "fsync", fail)
        archive.save()
    assert saved() == [0, 1]
    archive.save()
    assert saved() == [0, 1, 2, 3]


def save_one_file(first, task="", length=32):
    snippets = make_snippets(2, length)
    snippets["sequence"] = first, first + 1
    archive = Archive(FOLDER, 2, SPEC, snippets.dtype, task)
    list(archive.read())
    archive.add(snippets)
    archive.save()


@pytest.mark.parametrize(("task", "length"), [("../another task", 32), ("", 8)])
def test_replay_of_other_settings_is_set_aside_until_they_are_used_again(task, length, caplog):
    save_one_file(0, task, length)
    assert saved() == []
    assert f"{2 * length} steps of replay were recorded with other" in caplog.text
    for first in (10, 12):  # Which outgrows the table, and deletes only its own.
        save_one_file(first)
    (back,) = Archive(FOLDER, 9, SPEC, make_snippets(1, length).dtype, task).read()
    assert back["sequence"].tolist() == [0, 1]
    assert saved() == [12, 13]


def test_replay_under_a_former_name_of_the_same_task_is_taken_over_for_good():
    save_one_file(0, "former")
    assert len(list(Archive(FOLDER, 9, SPEC, DTYPE, former_tasks=["former"]).read())) == 1
    assert saved() == [0, 1]


def test_a_devices_steps_are_not_left_out_for_the_sake_of_a_snippet_length():
    archive, snippets = Archive(FOLDER, 9, SPEC, DTYPE), numbered(0, 2)
    snippets["spool"] = 7
    archive.add(snippets)
    archive.save()
    with pytest.raises(InputError, match="snippets of 32 steps"):
        list(Archive(FOLDER, 5, SPEC, make_snippets(1, 8).dtype).read())


def test_reading_deletes_none_of_the_users_files():
    save_one_file(0)
    (thesis := FOLDER / ".thesis.docx.partial").write_text("mine")
    assert saved() == [0, 1]
    assert thesis.read_text() == "mine"


def test_replay_leaves_room_on_the_disk_for_checkpoints(monkeypatch):
    archive = Archive(FOLDER, 9, SPEC, DTYPE)
    archive.add(numbered(0, 2))
    nearly_full = shutil.disk_usage(".")._replace(total=10**9, free=10**7)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="for checkpoints"):
        patch.setattr(shutil, "disk_usage", lambda _: nearly_full)
        archive.save()
    archive.save()
    assert saved() == [0, 1]


def test_a_stop_cuts_a_restore_short_and_loses_no_file():
    archive, stop = Archive(FOLDER, 9, SPEC, DTYPE), threading.Event()
    for first in (0, 2):
        archive.add(numbered(first, 2))
        archive.save()
    parts = Archive(FOLDER, 9, SPEC, DTYPE, stop=stop).read()
    next(parts)
    stop.set()
    assert list(parts) == []
    assert saved() == [0, 1, 2, 3]


def test_old_files_go_once_newer_ones_fill_the_table_and_a_damaged_one_is_set_aside(caplog):
    archive = Archive(FOLDER, 5, SPEC, DTYPE)
    for first in range(0, 10, 2):
        archive.add(numbered(first, 2))
        archive.save()
    assert saved() == [4, 5, 6, 7, 8, 9]
    middle = sorted(FOLDER.iterdir())[1]
    middle.write_bytes(middle.read_bytes()[:-9])
    assert saved() == [4, 5, 8, 9]
    assert middle.name in caplog.text
    assert middle.with_suffix(".damaged").exists()
