"""Regenerates the committed gRPC stubs. With a folder as argument, writes them there instead."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def generate(destination: Path) -> None:
    for part in ("protos", "replay"):
        out = destination / part
        out.mkdir(parents=True, exist_ok=True)
        for file in sorted((ROOT / part).rglob("*.proto")):
            flags = [f"--python_out={out}", f"--pyi_out={out}"]
            if "\nservice " in file.read_text():
                flags.append(f"--grpc_python_out={out}")
            name = str(file.relative_to(ROOT / part))
            command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *flags, name]
            subprocess.run(command, cwd=ROOT / part, check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]).resolve() if sys.argv[1:] else ROOT)
