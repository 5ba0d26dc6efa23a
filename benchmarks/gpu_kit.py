"""Packs .gpu-kit/, which lets this checkout run on a GPU host that has no network.

The kit holds what pyproject.toml asks for, less what such a host has, and Reverb with a Python of
its own. On the host, in a copy of the checkout: source .gpu-kit/enter
"""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from onstage_replay.reverb.environment import ensure_python

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
KIT = ROOT / ".gpu-kit"

EXTRAS = ("learner", "dash", "mjx")
ON_THE_HOST = (
    *("torch", "jax", "jaxlib", "numpy", "scipy", "numba"),
    *("onnx", "onnxruntime", "tensorboard", "pillow", "psutil"),
)
"""The host must have these. They, and what only they need, are left out."""
UNUSED_PACKAGES = ("uv", "mujoco-studio", "imageio")
"""For setting Reverb up, MuJoCo's viewer, and Gymnasium's films."""
UNUSED_FOLDERS = ("bin", "mujoco/doc", "mujoco/include", "mujoco/testdata", "mujoco/mjx/test_data")
UNUSED_IN_PYTHON = (
    *("site-packages", "dist-packages", "__pycache__", "config-*", "sitecustomize.py"),
    *("test", "idlelib", "tkinter", "ensurepip", "lib2to3", "pydoc_data"),
)

DESCRIBE_PYTHON = """
import importlib.util, json, os, sys, sysconfig
library = os.path.join(sys.base_prefix, "lib", sysconfig.get_config_var("INSTSONAME"))
print(json.dumps({
    "program": os.path.realpath(sys.executable),
    "shared_library": library if ".so" in library and os.path.exists(library) else None,
    "standard_library": sysconfig.get_path("stdlib"),
    **{name: os.path.dirname(importlib.util.find_spec(name).origin)
       for name in ("reverb", "tensorflow")},
}))
"""
RUN_REVERBS_PYTHON = """#!/bin/sh
prefix=$(dirname "$0")
LD_LIBRARY_PATH="$prefix/lib" exec "$prefix/bin/python" "$@"
"""
ENTER = """# In bash: source .gpu-kit/enter
ONSTAGE_KIT=$(python3 "$(dirname "${BASH_SOURCE[0]}")/unpack.py") &&
  export PATH="$ONSTAGE_KIT/bin:$PATH" ONSTAGE_REVERB_PYTHON="$ONSTAGE_KIT/reverb/python"
"""


def gather_packages(folder: Path, python_version: str, project: dict) -> None:
    left_out = folder.with_suffix(".txt")
    left_out.write_text("\n".join((*ON_THE_HOST, *UNUSED_PACKAGES)))
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--only-binary", ":all:"]
    command += ["--target", folder, "--link-mode", "copy", "--python", sys.executable]
    command += ["--python-version", python_version, "--python-platform", "x86_64-manylinux_2_28"]
    command += ["--requirements", "pyproject.toml", "--constraints", "constraints.txt"]
    command += ["--excludes", left_out, *(f"--extra={extra}" for extra in EXTRAS)]
    subprocess.run(command, cwd=ROOT, check=True)
    for unused in UNUSED_FOLDERS:
        shutil.rmtree(folder / unused, ignore_errors=True)

    # Onstage itself runs from the checkout, but its version is read from here.
    name, version = project["name"], project["version"]
    (record := folder / f"{name}-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")


def gather_reverb(prefix: Path) -> None:
    """Reverb's interpreter, and the few libraries that its server loads."""
    found = json.loads(subprocess.check_output([ensure_python(), "-c", DESCRIBE_PYTHON]))
    library = prefix / "lib" / Path(found["standard_library"]).name
    shutil.copytree(
        found["standard_library"], library, ignore=shutil.ignore_patterns(*UNUSED_IN_PYTHON)
    )
    (prefix / "bin").mkdir()
    binaries = [shutil.copy(found["program"], prefix / "bin" / "python"), *library.rglob("*.so")]
    if found["shared_library"]:
        binaries.append(shutil.copy(found["shared_library"], prefix / "lib"))
    if shutil.which("strip"):  # Debugging symbols are most of a Python that was built here.
        subprocess.run(["strip", "--strip-debug", *binaries], check=True)

    for package, pattern in (("reverb", "*.so"), ("tensorflow", "libtensorflow_framework.so.2")):
        (folder := library / "site-packages" / package).mkdir(parents=True)
        (folder / "__init__.py").touch()
        for file in Path(found[package]).glob(pattern):
            shutil.copy(file, folder)
    (prefix / "python").write_text(RUN_REVERBS_PYTHON)
    (prefix / "python").chmod(0o755)


def compress(folder: Path) -> None:
    with tarfile.open(KIT / f"{folder.name}.tar.xz", "w:xz") as archive:
        archive.add(folder, ".")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python-version", default="3.12", help="of the host's python3")
    version = parser.parse_args().python_version
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    with tempfile.TemporaryDirectory() as scratch:
        packages, reverb = Path(scratch, "packages"), Path(scratch, "reverb")
        gather_packages(packages, version, settings["project"])
        gather_reverb(reverb)
        shutil.rmtree(KIT, ignore_errors=True)
        KIT.mkdir()
        with ThreadPoolExecutor() as threads:
            list(threads.map(compress, (packages, reverb)))

    own_packages = settings["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    manifest = {
        "python_version": version,
        "on_the_host": ON_THE_HOST,
        "source_folders": [str(Path(package).parent) for package in own_packages],
    }
    (KIT / "manifest.json").write_text(json.dumps(manifest, indent=2))
    shutil.copy(HERE / "gpu_kit_unpack.py", KIT / "unpack.py")
    (KIT / "enter").write_text(ENTER)
    print(f"{KIT}: {sum(file.stat().st_size for file in KIT.iterdir()) / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
