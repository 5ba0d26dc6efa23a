"""Runs on the GPU host, from .gpu-kit/: makes a virtual environment, and prints its path.

The environment sees the kit's packages first, then the checkout, then the host's packages. The
host's own Python is left as it is. Only the standard library is imported here.
"""

import hashlib
import importlib.metadata
import json
import os
import shutil
import site
import sys
import tarfile
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KIT = Path(__file__).resolve().parent
CHECKOUT = KIT.parent
VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"


def check_host(manifest: dict) -> None:
    if manifest["python_version"] != VERSION:
        sys.exit(
            f"error: the kit is for Python {manifest['python_version']}, and python3 is {VERSION}. "
            f"Pack it with --python-version {VERSION}"
        )
    missing = [
        name
        for name in manifest["on_the_host"]
        if not any(importlib.metadata.distributions(name=name))
    ]
    if missing:
        sys.exit(f"error: the kit needs {', '.join(missing)} from the host, whose python3 has none")


def choose_folder() -> Path:
    """One for each kit and checkout."""
    digest = hashlib.sha256(os.fsencode(CHECKOUT))
    for archive in sorted(KIT.glob("*.tar.xz")):
        digest.update(archive.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache.absolute() / "onstage" / f"gpu-kit-{digest.hexdigest()[:12]}"


def extract(name: str, folder: Path) -> None:
    with tarfile.open(KIT / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")


def unpack(folder: Path, manifest: dict) -> None:
    shutil.rmtree(folder, ignore_errors=True)  # What an interrupted attempt left.
    venv.create(folder, symlinks=True)
    packages = folder / "lib" / f"python{VERSION}" / "site-packages"
    with ThreadPoolExecutor() as threads:
        list(threads.map(extract, ("packages", "reverb"), (packages, folder / "reverb")))

    # The host's Python may be a virtual environment itself, which this one would not inherit.
    hosts = [*site.getsitepackages(), site.getusersitepackages()]
    lines = [str(CHECKOUT / source) for source in manifest["source_folders"]]
    lines += [f"import site; site.addsitedir({path!r})" for path in sys.path if path in hosts]
    (packages / "onstage-kit.pth").write_text("\n".join(lines) + "\n")
    command = folder / "bin" / "onstage"
    command.write_text('#!/bin/sh\nexec "$(dirname "$0")/python3" -P -m onstage "$@"\n')
    command.chmod(0o755)
    (folder / "ready").touch()


def main() -> None:
    manifest = json.loads((KIT / "manifest.json").read_text())
    check_host(manifest)
    folder = choose_folder()
    if not (folder / "ready").exists():
        unpack(folder, manifest)
    print(folder)


if __name__ == "__main__":
    main()
