import base64
import gzip
import zlib
from pathlib import Path

import pytest

from dash_parts import THREE_SPIKES, dash
from harness import run
from onstage_envs.tasks.dash.game.objects import SPEEDS
from onstage_envs.tasks.dash.levels.files import MAX_BYTES, read_level
from onstage_envs.tasks.dash.levels.level import Level, Placed
from onstage_protos.runtime.errors import InputError

CLEAN = THREE_SPIKES.encode()
PACKED = base64.urlsafe_b64encode(gzip.compress(CLEAN + b";;", mtime=0))
GMD = b'<?xml version="1.0"?><plist><dict><k>k2</k><s>Caf\xe9</s><k>k4</k><s>%s</s></dict></plist>'


def read(data):
    Path("level").write_bytes(data)
    return read_level(Path("level"))


ORDINARY = {
    "bom": b"\xef\xbb\xbf" + CLEAN,
    "crlf": CLEAN.replace(b";", b";\r\n"),
    "spaces": b"  " + CLEAN.replace(b",", b" , ").replace(b";", b" ;\t"),
    "utf-16": THREE_SPIKES.encode("utf-16"),
    "utf-16, big end first": b"\xfe\xff" + THREE_SPIKES.encode("utf-16-be"),
    "utf-32": THREE_SPIKES.encode("utf-32"),
    "an end-of-file mark": CLEAN + b"\r\n\x1a",
    "no last semicolon": CLEAN[:-1],
    "no header": CLEAN.partition(b";")[2],
    "unknown keys": CLEAN.replace(b"kA2", b"kS38,1_40_2|,kA2").replace(b"15;", b"15,57,2.9,21,x;"),
    "unknown key first": b"zz,1," + CLEAN,
    "decimals": CLEAN.replace(b"525", b"525.00"),
    "packed": PACKED,
    "no padding": PACKED.rstrip(b"=") + b"\r\n",
    "wrapped": base64.encodebytes(gzip.compress(CLEAN)),
    "zlib": base64.urlsafe_b64encode(zlib.compress(CLEAN)),
    "gzip alone": gzip.compress(CLEAN),
    "gmd": GMD % PACKED,
    "gmd in utf-16": (GMD % PACKED).decode("latin-1").encode("utf-16"),
    "gmd named in shift-jis": GMD.replace(b"Caf\xe9", "\u3000\u9762".encode("shift-jis")) % PACKED,
    "gmd of plain text": GMD % CLEAN,
    "gmd with long tags": b"\xef\xbb\xbf<dict>\r\n<key>k4</key>\r\n<string>%s</string>" % PACKED,
}


@pytest.mark.parametrize("form", ORDINARY)
def test_a_level_reads_alike_however_it_was_saved(form):
    assert PACKED.endswith(b"=")
    assert read(ORDINARY[form]) == Level(tuple(Placed(8, x, 15) for x in (525, 975, 1455)))


def test_the_header_gives_the_mode_and_speed():
    speeds = [read(b"kA2,1,kA4,%d;1,8,2,99,3,15;" % i) for i in range(5)]
    assert [(level.mode, SPEEDS[level.gear]) for level in speeds] == [
        (1, speed) for speed in (311.58, 251.16, 387.42, 468, 576)
    ]


BAD = {
    "it is empty": lambda: b" \r\n",
    "other text before the key kA2": lambda: b"# My level\n" + CLEAN,
    "a header and no objects": lambda: b"kA2,0;",
    "cut short: object 3 has no key 3": lambda: CLEAN[:-6],
    "cut short: object 3 .* is not a list of key,value": lambda: CLEAN[:-4],
    "seems cut short: it ends in '1,8,2,1455,3,1'": lambda: CLEAN[:-2],
    "gzip data is cut short": lambda: PACKED[:60],
    "cut short, inside the key k4": lambda: (GMD % PACKED)[:-40],
    "no level under the key k4": lambda: b"<plist></plist>",
    "not key,value text": lambda: b"\x89PNG\x00\x01",
    "object 1 has 'nan' for key 2": lambda: b"1,8,2,nan,3,15;",
    "limit is 500,000": lambda: b"1,8,2,1e12,3,15;",
    "100,001 objects in play": lambda: b"1,8;" * 100_001,
    "it is larger than the limit of 32 MiB": lambda: b" " * (MAX_BYTES + 1),
    "unpacked, it is larger": lambda: base64.b64encode(gzip.compress(b";" * (MAX_BYTES + 1), 1)),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_level_says_what_is_wrong(message):
    with pytest.raises(InputError, match=f"can't use the level level: .*{message}"):
        read(BAD[message]())


def test_a_bad_level_exits_2_before_anything_is_made():
    Path("cut.txt").write_bytes(PACKED[:60])
    done = run("train", "dash", "env.level=cut.txt")
    assert (done.returncode, "cut short" in done.stderr) == (2, True)
    assert not Path("runs").exists()


def test_the_settings_hold_a_copy_that_outlives_the_file():
    path = Path("my level #2.txt")
    path.write_bytes(CLEAN + b"1,8,2,100.25,3,15,6,90;1,67,2,9,3,88,5,1;1,18,2,2000,3,10;")
    level, stored = read_level(path), dash(level=str(path)).model_dump()
    path.unlink()
    copy = dash(**stored).fixed_level()
    assert (copy.in_play, copy.length) == (level.in_play, 2300)
    with pytest.raises(InputError, match=r"no such file\. Did you mean 'meadow'"):
        dash(level="medow")


def test_a_runs_copy_opens_whatever_object_was_kept_to_mark_its_end():
    text = CLEAN + b"1,8,2,1600,3,15,6,45;1,88,2,2000,3,10;"
    copy = "old.txt#" + base64.urlsafe_b64encode(gzip.compress(text)).decode()
    level = dash(level=copy, rules=1).fixed_level()
    assert (len(level.in_play), level.length) == (4, 2300)
