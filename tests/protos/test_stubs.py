import sys

from harness import ROOT, succeed


def test_the_committed_stubs_are_what_the_proto_files_generate(tmp_path):
    succeed(ROOT / "protos" / "generate.py", tmp_path, program=[sys.executable])
    fresh = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*_pb2*")}
    committed = {
        path.relative_to(ROOT): path.read_text()
        for part in ("protos", "replay")
        for path in (ROOT / part).rglob("*_pb2*")
        if path.suffix != ".pyc"
    }
    assert fresh
    assert committed == fresh, "run `make protos`"
