"""A level is played with everything in it that affects play, or is refused by name."""

import itertools
import re
from pathlib import Path

import pytest

from dash_parts import THREE_SPIKES, dash
from harness import run
from onstage_envs.tasks.dash.game.objects import SHAPES
from onstage_envs.tasks.dash.levels import catalogue
from onstage_envs.tasks.dash.levels.files import pack, read_level, unpack
from onstage_envs.tasks.dash.levels.level import Level
from onstage_protos.runtime.errors import InputError

SPIKES = THREE_SPIKES.partition(";")[2]
AT = "2,600,3,45"


@pytest.mark.parametrize(
    ("header", "named"),
    [
        ("kA2,5", "robot mode (header key kA2)"),
        ("kA2,9", "number 9 mode (header key kA2)"),
        ("kA4,5", "speed number 5 (header key kA4)"),
        ("kA8,1", "dual mode (header key kA8)"),
        ("kA20,1", "reversed play (header key kA20)"),
        ("kA22,1", "platformer mode (header key kA22)"),
        ("kA29,1", "rotated play (header key kA29)"),
        ("kA36,7", "another starting place (header key kA36)"),
        ("kA99,1", "an unknown option (header key kA99)"),
    ],
)
def test_a_header_that_changes_play_is_refused_by_name(header, named):
    with pytest.raises(InputError, match=f"not simulated: {re.escape(named)}$"):
        Level.from_text(f"{header};{SPIKES}")


@pytest.mark.parametrize(
    ("id_and_keys", "named"),
    [
        ("2895", "template block (id 2895)"),
        ("1327", "monster (id 1327)"),
        ("745", "robot portal (id 745)"),
        ("286", "dual portal (id 286)"),
        ("747", "teleport (id 747)"),
        ("1704", "dash orb (id 1704)"),
        ("2066", "gravity trigger (id 2066)"),
        ("2066,121,1", "gravity trigger (id 2066)"),
        ("31,kA2,0,kA4,0", "start position (id 31)"),
        ("14", "unknown object (id 14)"),
        ("99999", "unknown object (id 99999)"),
        ("8,131,20", "skewed object (id 8, key 131)"),
        ("1,134,1", "passable block (id 1, key 134)"),
        ("13,111,1", "portal with no corridor (id 13, key 111)"),
        ("36,99,1", "object that acts more than once (id 36, key 99)"),
        ("35,117,1", "object that reverses play (id 35, key 117)"),
        ("901,51,7", "move trigger on an object in play (id 901, key 51)"),
        ("1049,51,2", "toggle trigger on an object in play (id 1049, key 51)"),
        ("1275,51,7,382,1", "collectible on an object in play (id 1275, key 51)"),
        ("1268,51,3,442,4.7", "spawn trigger that redirects others (id 1268, key 442)"),
    ],
)
def test_an_object_that_changes_play_is_refused_by_name_and_place(id_and_keys, named):
    with pytest.raises(InputError, match=f"simulated: {re.escape(named)} at x = 600, y = 45$"):
        Level.from_text(f"1,{id_and_keys},{AT};1,8,2,99,3,15,57,2.7;")


@pytest.mark.parametrize(
    "extra",
    [
        f"1,5,{AT},32,3,6,17,131,9;",
        f"1,45,{AT};1,46,{AT};",
        f"1,899,{AT},7,255;1,1007,{AT},51,7;1,22,{AT};1,1520,{AT};1,3602,{AT};",
        f"1,1329,{AT};",
        f"1,88,{AT},121,1;1,1,{AT},121,1,32,4;",
        f"1,18,{AT},57,3;1,901,{AT},51,3,57,4;1,1268,{AT},51,4;",
    ],
    ids=["decoration", "mirrors", "effects", "coin", "no touch", "moving decoration"],
)
def test_what_changes_only_the_look_is_passed_over_in_silence(extra, caplog):
    header = "kS38,1_40|,kA13,2.5,kA14,,kA6,3,kA3,0,kA8,0,kA27,1,kA28,1,kA40,1,kA48,1,kA99,0;"
    dressed = SPIKES.replace("3,15;", "3,15,21,4,32,1,57,7,135,1,134,0;")
    Path("level.txt").write_text(header + dressed + extra)
    assert read_level(Path("level.txt")).in_play == Level.from_text(THREE_SPIKES).in_play
    assert not caplog.text


def test_a_block_that_a_wave_may_slide_on_is_refused_only_in_a_level_with_a_wave():
    assert len(Level.from_text(f"1,1755,{AT};{SPIKES}").in_play) == 3
    with pytest.raises(InputError, match=r"contact modifier \(id 1755\)"):
        Level.from_text(f"1,1755,{AT};1,660,{AT};")


def test_a_runs_copy_keeps_every_pose_and_start():
    things = "1,289,2,90,3,15,4,1,5,1,6,-90;1,88,2,300,3,9,32,2,128,-1.5;1,8,2,400,3,15,6,33.5;"
    level = Level.from_text(f"kA2,4,kA3,1,kA4,4,kA11,1;{things}")
    assert (level.mode, level.mini, level.gear, level.inverted) == (4, True, 4, True)
    assert [placed[3:] for placed in level.objects] == [
        (-90, True, True, 1, 1),
        (0, False, True, 3, 2),
        (33.5, False, False, 1, 1),
    ]
    assert unpack(pack(level)) == level


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"1,1,{AT},32,500;", "object 1 is scaled by 500, and the limits are 0.001 and 100"),
        (f"1,36,{AT};" * 64, "from x = 600 to 600 it has more than 63 pads, orbs"),
    ],
)
def test_a_level_past_a_limit_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Level.from_text(text)


def test_the_first_rules_refuse_a_file_with_what_they_lack():
    Path("level.txt").write_text(f"{SPIKES}1,88,{AT};")
    with pytest.raises(InputError, match=r"rules=1 does not have the object \(id 88\) at x = 600"):
        dash(level="level.txt", rules=1)


def test_no_id_is_of_two_sorts():
    sorts = (SHAPES, catalogue.COSMETIC, catalogue.ACTS_ON_A_GROUP, catalogue.UNSIMULATED)
    for one, other in itertools.combinations(sorts, 2):
        assert not set(one) & set(other)


def test_a_refusal_exits_2_and_names_each_kind_once_from_left_to_right():
    extra = "1,745,2,900,3,45;1,1328,2,700,3,15;1,1327,2,300,3,75;"
    Path("level.txt").write_text(f"kA8,1;{SPIKES}{extra}")
    done = run("dash", "solve", "env.level=level.txt")
    assert (done.returncode, done.stdout) == (2, "")
    assert (
        "dual mode (header key kA8); monster (id 1327) at x = 300, y = 75, and 1 more; "
        "robot portal (id 745) at x = 900, y = 45"
    ) in done.stderr
