"""A run that can't fit in memory is refused as its first actor joins, or as its images come."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from frame_parts import CAMERA, WRIST, stacked_snippets
from frame_parts import SPEC as IMAGES
from harness import SPEC, HandActor, refusal, serving, until
from onstage_learner.server import memory
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError
from onstage_replay.archive import Archive

GIB = 1 << 30
WIDE = SPEC.model_copy(update={"observations": {"policy": Space(kind="box", shape=(100_000,))}})


@pytest.mark.parametrize(
    ("words", "cause"),
    [((), "5.5 GiB for batches"), (("algo.name=sac", "algo.new_steps=64"), "replay of 1,000,000")],
)
def test_a_run_that_cant_fit_is_refused_with_the_cause(words, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 4 * GIB)
    with serving(tmp_path / "run", *words) as learner:
        actor = HandActor(learner)
        said = refusal(lambda: actor.join(WIDE))
        assert "4.0 GiB is free" in said
        assert cause in said
        actor.join(SPEC)


def test_a_million_steps_of_atari_are_not_refused_in_one_gib(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: GIB)
    screens = Space(kind="box", shape=(4, 84, 84), dtype="uint8", least=(0,), greatest=(255,))
    with serving(Path("run"), "algo.name=sac", "algo.capacity=1e6") as learner:
        HandActor(learner).join(SPEC.model_copy(update={"observations": {"policy": screens}}))


@pytest.fixture
def tight(monkeypatch):
    """A million steps of `stacked_snippets` take some 1.6 GiB."""
    monkeypatch.setattr(memory, "available_memory", lambda: 2 * GIB)
    monkeypatch.setattr(memory, "_ENOUGH_TO_JUDGE", 1)


@pytest.mark.parametrize(
    ("words", "blank", "fits"),
    [
        ((), False, False),
        ((), True, True),
        (("run.steps=400000",), False, True),
        (("algo.capacity=400000",), False, True),
        (("algo.capacity=400000", "run.lockstep=true"), False, False),
    ],
)
def test_a_run_stops_early_if_its_images_pack_too_little_for_replay(words, blank, fits, tight):
    snippets = stacked_snippets(4)
    if blank:
        snippets[CAMERA], snippets[WRIST] = 0, 0
    with serving(Path("run"), "algo.name=sac", *words) as learner:
        actor = HandActor(learner).join(IMAGES)
        actor.replay.Insert(actor.request(snippets, table="transitions"))
        advice = r"steps needs about 1\.\d GiB of memory, .* About \d\d% of those steps fit"
        with contextlib.nullcontext() if fits else pytest.raises(InputError, match=advice):
            learner.intake.check_memory()


@pytest.mark.long
def test_a_learner_ends_with_that_error_and_keeps_what_it_has(tight):
    with (
        serving(Path("run"), "algo.name=sac", "run.seconds=120") as learner,
        ThreadPoolExecutor() as threads,
    ):
        running, actor = threads.submit(learner.run), HandActor(learner).join(IMAGES)
        until(lambda: learner.feed)
        actor.replay.Insert(actor.request(stacked_snippets(4), table="transitions"))
        assert "Lower algo.capacity" in str(running.exception())
    assert list(Path("run/replay").glob("*.safetensors"))


def test_saved_replay_that_would_not_fit_is_not_all_loaded(tight):
    snippets = stacked_snippets(2)
    archive = Archive(Path("replay"), 9, IMAGES, snippets.dtype)
    for part in np.split(snippets, 2):
        archive.add(part)
        archive.save()
    with serving(Path("run"), "algo.name=sac") as learner:
        HandActor(learner).join(IMAGES)
        with pytest.raises(InputError, match=r"Lower algo\.capacity"):
            learner.intake.restore(Path("replay"), IMAGES, snippets.dtype, "", ())
        assert learner.intake.store.sizes()["transitions"] == 1


@pytest.mark.parametrize(
    ("line", "top", "limit_file", "used"),
    [
        ("0::/a/b", "", "memory.max", "anon"),
        ("4:memory:/a/b", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_tightest_cgroup_above_the_process_counts(line, top, limit_file, used):
    Path("proc/self").mkdir(parents=True)
    Path("proc/self/cgroup").write_text(f"{line}\n")
    for group, limit in (("a", 5000), ("a/b", "max")):
        folder = Path("sys/fs/cgroup", top, group)
        folder.mkdir(parents=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"file 3000\n{used} 1000\n")
    assert memory.available_memory(Path()) == 4000
