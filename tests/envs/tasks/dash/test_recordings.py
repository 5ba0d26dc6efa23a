from pathlib import Path

import numpy as np
import pytest

import onstage
from dash_parts import dash
from harness import ROOT, run
from onstage_envs.tasks.dash.live.segment import SLOT
from onstage_envs.tasks.dash.recording import recorder
from onstage_envs.tasks.dash.recording.files import read_attempts, read_recording, write_recording
from onstage_protos.runtime.errors import InputError

SETTINGS = dash(level="three-spikes")


def theirs(slots):
    """With only the keys that geometry-dash-rl writes."""
    fields = ("frame", "input", "tick", "episode", "dead", "level_done")
    keys = ("obs", "actions", "ticks", "episode_ids", "is_dead", "level_done")
    return {key: slots[field] for key, field in zip(keys, fields, strict=True)}


@pytest.fixture(scope="module")
def solved():
    return np.array(recorder.by_solver(SETTINGS.fixed_level(), SETTINGS), SLOT)


@pytest.mark.parametrize(("repeat", "rate"), [(1, 120), (3, 120), (3, 60), (3, 115), (3, 144)])
def test_a_recording_gives_the_steps_that_the_simulator_would(repeat, rate):
    settings = dash(level="meadow", action_repeat=repeat, frame_rate=rate)
    slots = np.array(recorder.by_solver(settings.fixed_level(), settings), SLOT)
    write_recording(Path("a.npz"), slots, "solver")
    ((first, *readings),) = read_attempts(
        [Path("a.npz")], dash(level="meadow", action_repeat=repeat)
    )
    env = settings.build(1)
    np.testing.assert_array_equal(first.obs["policy"], env.reset(0)["policy"][0])
    for reading in readings:
        np.testing.assert_array_equal(
            reading.obs["policy"], env.step(reading.applied).obs["policy"][0]
        )
    assert readings[-1].metrics["progress"] > 0.99


def test_shards_are_joined_and_a_gap_between_them_is_not_bridged(solved):
    def lengths(*parts):
        for i, part in enumerate(parts):
            np.savez(f"{i}.npz", **theirs(part))
        files = [Path(f"{i}.npz") for i in range(len(parts))]
        return [len(readings) for readings in read_attempts(files, SETTINGS)]

    assert lengths(solved[:300], solved[300:]) == lengths(solved) == [225]
    assert lengths(solved[:300], solved[330:]) == [100, 115]


def test_the_second_before_a_death_is_not_imitated():
    slots = np.array(recorder.by_policy(SETTINGS.fixed_level(), SETTINGS, lambda _: 0), SLOT)
    np.savez("a.npz", **theirs(slots))
    (readings,) = read_attempts([Path("a.npz")], SETTINGS)
    assert readings[-1].metrics["progress"] * 1755 == pytest.approx(507 - 311.58, abs=8)


def test_a_stale_finish_flag_does_not_make_a_death_a_clear_to_imitate(solved):
    death = np.array(recorder.by_policy(SETTINGS.fixed_level(), SETTINGS, lambda _: 0), SLOT)
    death = np.insert(death, 150, death[150])  # The mod repeats frames.
    death["level_done"], death["episode"] = 1, 2
    slots = np.concatenate([solved, death])
    slots["tick"] = np.arange(len(slots))
    np.savez("a.npz", **theirs(slots))
    clear, doomed = read_attempts([Path("a.npz")], SETTINGS)
    assert clear[-1].metrics["progress"] > 0.99
    assert doomed[-1].metrics["progress"] * 1755 == pytest.approx(507 - 311.58, abs=12)


def test_a_clear_under_a_stale_flag_counts_as_an_attempt_to_record(solved):
    again = solved.copy()
    again["level_done"] = 1
    ticks = np.concatenate([solved, again, again])
    assert len(list(recorder.first_attempts(ticks, 2, SETTINGS))) == 2 * len(solved)


def test_other_types_of_number_read_alike(solved):
    columns = {key: value.astype(float) for key, value in theirs(solved).items()}
    np.savez("a.npz", **columns | {"is_dead": solved["dead"] > 0, "notes": np.zeros(3)})
    assert (read_recording(Path("a.npz")) == solved).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": np.zeros((5, 108))}, r"'obs' has the shape \[5, 108\]"),
        ({"obs": np.zeros((0, 608))}, r"'obs' has the shape \[0, 608\]"),
        ({"ticks": np.zeros(3)}, "3 'ticks' for 676 'obs'"),
        ({"actions": np.full(676, np.nan)}, "'actions' holds something other than finite numbers"),
        ({"actions": np.array([{}])}, "something other than arrays of numbers"),
        ({"obs": np.full((1, 608), 1e300)}, "'obs' holds something other than finite numbers"),
        ({"format": 2}, "format 2, .* Upgrade"),
    ],
)
def test_a_bad_recording_says_what_is_wrong(solved, changes, message):
    np.savez("a.npz", **theirs(solved) | changes)
    with pytest.raises(InputError, match=message):
        read_recording(Path("a.npz"))


def test_a_recording_with_a_damaged_header_is_refused(solved):
    np.savez("a.npz", **theirs(solved))
    Path("a.npz").write_bytes(Path("a.npz").read_bytes().replace(b"608)", b"608 ", 1))
    with pytest.raises(InputError, match=r"a\.npz"):
        read_recording(Path("a.npz"))


def test_a_cut_recording_or_one_with_a_missing_key_exits_2(solved):
    np.savez("a.npz", **{key: value for key, value in theirs(solved).items() if key != "is_dead"})
    done = run("train", "dash", "algo.demos=a.npz")
    assert (done.returncode, "a.npz: it lacks 'is_dead'" in done.stderr) == (2, True)
    Path("a.npz").write_bytes(Path("a.npz").read_bytes()[:9999])
    with pytest.raises(InputError, match="cut short"):
        read_recording(Path("a.npz"))


def test_a_recording_of_format_1_and_a_stored_policy_still_clear():
    samples = ROOT / "tests" / "samples"
    (readings,) = read_attempts([samples / "recording-1.npz"], SETTINGS)
    assert (len(readings), readings[-1].metrics["progress"] > 0.99) == (225, True)
    # Any change to the physics or to the observation would throw this policy off.
    assert onstage.evaluate(samples / "dash-1", episodes=1)["success_rate"] == 1
