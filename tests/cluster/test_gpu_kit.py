"""The GPU kit trains on a host that has only what the kit expects of it."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT
from onstage_learner.algorithms import ALGORITHMS

UV = [sys.executable, "-m", "uv", "--quiet"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy of the working tree, with a kit for this Python."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "runs", "dist")
    folder = shutil.copytree(ROOT, tmp_path_factory.mktemp("kit") / "a checkout", ignore=ignored)
    version = f"{sys.version_info.major}.{sys.version_info.minor}"
    pack = [sys.executable, folder / "benchmarks" / "gpu_kit.py", "--python-version", version]
    subprocess.run(pack, check=True)
    return folder


@pytest.fixture(scope="module")
def on_the_host(checkout):
    """Runs a command after `enter`, with an empty home and no way to install anything."""
    host, home = checkout.with_name("host"), checkout.with_name("home")
    home.mkdir()
    packages = json.loads((checkout / ".gpu-kit" / "manifest.json").read_text())["on_the_host"]
    subprocess.run([*UV, "venv", "--python", sys.executable, host], check=True)
    install = [*UV, "pip", "install", "-p", host, "-c", ROOT / "constraints.txt", *packages]
    subprocess.run(install, check=True)

    def run(command):
        return subprocess.run(
            ["bash", "-c", f"source .gpu-kit/enter && {command}"],
            cwd=checkout,
            env={"HOME": str(home), "PATH": f"{host / 'bin'}:/usr/bin:/bin"},
            capture_output=True,
            text=True,
        )

    return run


def test_the_checkout_and_its_kit_are_under_64_mib(checkout):
    assert sum(file.stat().st_size for file in checkout.rglob("*") if file.is_file()) < 64 << 20


def test_mujoco_and_reverb_come_from_the_kit_and_onstage_from_the_checkout(on_the_host, checkout):
    show = "import {0}; print({0}.__file__)"
    commands = [f"python3 -P -c '{show.format(name)}'" for name in ("mujoco", "grpc", "onstage")]
    commands += [
        f"\"$ONSTAGE_REVERB_PYTHON\" -I -c '{show.format(x)}'" for x in ("ctypes", "reverb")
    ]
    done = on_the_host(" && ".join(['echo "$ONSTAGE_KIT"', *commands]))
    assert done.returncode == 0, done.stderr
    kit, mujoco, grpc, onstage, ctypes, reverb = map(Path, done.stdout.splitlines())
    assert all(file.is_relative_to(kit) for file in (mujoco, grpc, ctypes, reverb))
    assert onstage.is_relative_to(checkout)


def test_the_doctor_finds_nothing_wrong(on_the_host):
    done = on_the_host("onstage doctor")
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_case_of_the_benchmarks_small_mode_trains(on_the_host, checkout):
    done = on_the_host("python3 benchmarks/gpu.py --small --seconds 1500")
    results = (checkout / "runs" / "gpu.json").read_text()
    assert done.returncode == 0, done.stderr + results
    cases = json.loads(results)["cases"]
    assert {f"learner/{name}/cpu" for name in ALGORITHMS} <= cases.keys()
    assert all(case["timed"]["env_steps"] > 0 for case in cases.values())
    assert [cases[f"mjx/{task}/8"]["backends"] for task in ("halfcheetah", "joystick")] == [
        ["mjx"],
        ["mjx"],
    ]
