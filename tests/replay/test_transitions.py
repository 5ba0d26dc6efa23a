"""Priorities and saved replay, on real Reverb."""

import contextlib
import errno
import os
from pathlib import Path

import numpy as np
import pytest

from harness import make_snippets, until
from onstage_protos.errors import InputError
from onstage_replay.archive import Archive
from onstage_replay.store import Store
from onstage_replay.tables import Table

DTYPE, FOLDER = make_snippets(1).dtype, Path("replay")


def numbered(first, count):
    snippets = make_snippets(count, seed=first)
    snippets["sequence"] = first + np.arange(count)
    return snippets


def saved(size=100):
    return [n for part in Archive(FOLDER, size, DTYPE).read() for n in part["sequence"].tolist()]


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


def test_saved_replay_comes_back_whole_in_a_new_store_and_when_reverb_dies():
    def held(store):
        return {snippet.tobytes() for snippet in store.draw("t", 500, DTYPE).snippets}

    first, second, archive = numbered(0, 4), numbered(4, 3), Archive(FOLDER, 9, DTYPE)
    archive.add(first)
    archive.save()
    with contextlib.closing(Store([Table("t", 9)], Path("log"))) as store:
        assert store.restore("t", Archive(FOLDER, 9, DTYPE)) == 4 * 32
        assert held(store) == {snippet.tobytes() for snippet in first}
        store.insert("t", second).result()
        store.server.process.kill()
        until(store.revive)
        assert held(store) == {snippet.tobytes() for snippet in (*first, *second)}


def test_a_save_that_is_cut_short_leaves_the_last_one_good_and_loses_nothing(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "full")

    archive = Archive(FOLDER, 100, DTYPE)
    archive.add(numbered(0, 2))
    archive.save()
    archive.add(numbered(2, 2))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "fsync", fail)
        archive.save()
    assert saved() == [0, 1]
    archive.save()
    assert saved() == [0, 1, 2, 3]


def test_replay_of_other_env_settings_is_kept_with_a_warning(caplog):
    archive = Archive(FOLDER, 9, DTYPE, "another task")
    archive.add(numbered(0, 2))
    archive.save()
    assert saved() == [0, 1]
    assert "other env settings" in caplog.text


def test_old_files_go_once_newer_ones_fill_the_table_and_a_damaged_one_is_set_aside(caplog):
    archive = Archive(FOLDER, 5, DTYPE)
    for first in range(0, 10, 2):
        archive.add(numbered(first, 2))
        archive.save()
    assert saved() == [4, 5, 6, 7, 8, 9]
    middle = sorted(FOLDER.iterdir())[1]
    middle.write_bytes(middle.read_bytes()[:-9])
    assert saved() == [4, 5, 8, 9]
    assert middle.name in caplog.text
    assert middle.with_suffix(".damaged").exists()
    with pytest.raises(InputError, match="snippets of 32 steps"):
        list(Archive(FOLDER, 5, make_snippets(1, 8).dtype).read())
