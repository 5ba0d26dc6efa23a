"""A spool keeps one run's steps, gives each of them to that run, and touches nothing else."""

import contextlib
import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import onstage
from frame_parts import FRAME_BYTES, stacked_snippets
from frame_parts import SPEC as IMAGES
from harness import ROOT, SPEC, make_snippets
from onstage_actors.hardware.spool import Spool
from onstage_actors.hardware.spool_files import Spooled, for_learner, read_spooled
from onstage_actors.hardware.spool_folders import check_spool_folder
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.data.snippets import snippet_dtype, to_columns
from onstage_protos.v1.learner_pb2 import Orders

FOLDER = Path("spool")


def sample(version):
    (file,) = (ROOT / "tests" / "samples" / f"spool-{version}").glob("*.safetensors")
    return file


def numbers(spool, first=0):
    return [n for file in spool.read(first) for n in file.snippets["spool_number"].tolist()]


def test_a_spool_keeps_each_frame_once_and_gives_the_stacks_back_whole():
    snippets = stacked_snippets(3)
    with contextlib.closing(Spool(FOLDER, 1, "a run")) as spool:
        spool.add(IMAGES, snippets)
        (spooled,) = spool.read()
        assert spool.size < 1.1 * 3 * 2 * 36 * FRAME_BYTES
    np.testing.assert_equal(to_columns(spooled.snippets), to_columns(snippets))


def test_a_spool_goes_on_from_its_last_number_and_a_damaged_file_costs_only_itself():
    spool = Spool(FOLDER, 1, "a run")
    for _ in range(3):
        spool.add(SPEC, make_snippets(2))
    with pytest.raises(onstage.InputError, match="another actor"):
        Spool(FOLDER, 1, "a run")
    spool.close()
    max(FOLDER.glob("*s")).write_bytes(b"torn")
    again = Spool(FOLDER, 1, "a run")
    again.release(3)
    again.add(SPEC, make_snippets(1))
    assert (numbers(again), again.identity) == ([2, 3, 6], spool.identity)
    with pytest.raises(onstage.InputError, match="holds snippets of 32 steps"):
        again.require_fit(SPEC, make_snippets(1, 8).dtype)


def test_every_number_below_its_end_can_be_read_even_while_it_is_written_to():
    spool, passed_over = Spool(FOLDER, 100, "a run"), []
    writer = threading.Thread(
        target=lambda: [spool.add(SPEC, make_snippets(1)) for _ in range(100)]
    )
    writer.start()
    seen = 0
    while writer.is_alive():
        if (end := spool.end) > seen:
            passed_over += set(range(seen, end)) - set(numbers(spool, seen))
            seen = end
    assert (passed_over, spool.end) == ([], 100)


def test_two_runs_can_use_one_folder_and_neither_reads_nor_releases_the_others_steps():
    old = Spool(FOLDER, 1, "old")
    old.add(SPEC, make_snippets(3))
    old.close()
    new = Spool(FOLDER, 1, "new", adopt=True)
    assert (numbers(new), new.size, new.other_runs) == ([], 0, 1)
    new.add(SPEC, make_snippets(5))
    new.release(100)
    new.close()
    assert numbers(Spool(FOLDER, 1, "old")) == [0, 1, 2]


def test_it_deletes_no_file_that_is_not_onstages():
    (FOLDER / ".onstage-killed.partial").mkdir(parents=True)
    (FOLDER / ".thesis.docx.partial").write_text("years of work")
    Spool(FOLDER, 1, "a run").release(100)
    assert [path.name for path in FOLDER.glob(".*.partial")] == [".thesis.docx.partial"]


def test_a_spool_to_adopt_must_be_there():
    settings = DeviceSettings.parse("device", {"spool": "mistyped", "adopt_spool": True})
    with pytest.raises(onstage.InputError, match="there is no folder mistyped"):
        check_spool_folder(settings)


def test_a_spool_of_format_1_goes_to_the_run_that_adopts_it_and_is_then_that_runs():
    shutil.copytree(sample(1).parent, FOLDER)
    with pytest.raises(onstage.InputError, match=r"add device\.adopt_spool=true"):
        Spool(FOLDER, 1, "a run")
    adopted = Spool(FOLDER, 1, "a run", adopt=True)
    assert numbers(adopted) == [0]
    adopted.add(SPEC, make_snippets(1))
    adopted.close()
    other = Spool(FOLDER, 1, "another run", adopt=True)
    assert numbers(other) == []
    other.close()
    assert numbers(Spool(FOLDER, 1, "a run")) == [0, 1]


def test_a_file_of_format_1_opens_and_its_actions_are_never_taken_for_samples():
    spec, snippets, run = read_spooled(sample(1))
    assert (spec.controller["control_hz"], int(snippets["valid"].sum()), run) == (50, 20, None)
    snippets["version"] = 7
    dtype = snippet_dtype(spec, Orders(snippet_length=snippets["valid"].shape[1]))
    assert (for_learner(snippets, dtype, Orders(learns_the_limits=True))["version"] == 7).all()
    assert not for_learner(snippets, dtype, Orders(on_policy=True))["version"].any()


def test_a_file_of_format_2_opens_with_its_run_and_both_of_its_actions():
    _, snippets, run = read_spooled(sample(2))
    valid = snippets["valid"]
    assert (len(run), int(valid.sum())) == (16, 20)
    assert np.abs(snippets["action"][valid]).max() == pytest.approx(0.03)
    assert np.abs(snippets["sampled_action"][valid]).max() > 0.3


def test_a_file_keeps_any_columns_in_their_own_types():
    usual = make_snippets(2)
    types = {name: usual.dtype[name] for name in usual.dtype.names}
    types |= {"obs.policy": ("<f8", (33, 3)), "image": ("u1", (33, 4, 4)), "memory": ("<f2", (8,))}
    snippets = np.ones(2, sorted(types.items()))
    snippets["obs.policy"] = 2.0**53 - 1
    Path("file").write_bytes(Spooled(SPEC, snippets, "a run").to_bytes())
    read = read_spooled(Path("file")).snippets
    assert (read.dtype, read.tobytes()) == (snippets.dtype, snippets.tobytes())
