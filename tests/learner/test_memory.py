"""A run that can't fit in memory is refused as its first actor joins."""

from pathlib import Path

import pytest

from harness import SPEC, HandActor, refusal, serving
from onstage_learner.server import memory
from onstage_protos.data.spaces import Space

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
