"""Onstage works outside the checkout."""

import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from harness import ROOT, record, run, succeed

UV = [sys.executable, "-m", "uv", "--quiet"]


def install(requirement):
    """Into a new environment. Returns its `onstage` command."""
    succeed("venv", "--python", sys.executable, "env", program=UV)
    constraints = ROOT / "constraints.txt"
    succeed("pip", "install", "-p", "env", "-c", constraints, requirement, program=UV)
    return [Path("env/bin/onstage").absolute()]


@pytest.fixture
def source():
    """A copy of the working tree, as a git repository."""
    ignored = shutil.ignore_patterns(".*", "__pycache__", "runs", "dist")
    folder = shutil.copytree(ROOT, Path("source").absolute(), ignore=ignored)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        succeed(*command, program=git)
    return folder


@pytest.mark.long
def test_the_wheel_trains_and_evaluates(source):
    succeed("build", "--wheel", "--out-dir", "dist", source, program=UV)
    shutil.rmtree(source)
    (wheel,) = Path("dist").glob("*.whl")
    onstage = install(wheel)
    assert "pip install 'onstage[learner]'" in run("train", "hopper", program=onstage).stderr

    # Torch is gigabytes, so borrow this environment's. Its editable Onstage does not come along.
    (site,) = Path("env").glob("lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    succeed("train", "hopper", "--steps", 5000, "--run-dir", "run", program=onstage)
    assert "Evaluated return" in succeed("eval", "run", program=onstage).stdout


@pytest.mark.long
def test_the_base_install_from_a_git_url_is_light_and_acts_for_a_learner(source, start):
    onstage = install(f"onstage @ git+{source.as_uri()}")
    packages = {path.name for path in Path("env").glob("lib/*/site-packages/*")}
    assert "onstage_actors" in packages
    assert not packages & {"torch", "jax", "tensorflow"}

    model = f"algo.model={ROOT}/examples/own_network.py:Residual"
    learner = start("learner", "hopper", model, "--steps", 5000, "--run-dir", "run")
    learner.says("Add an actor")
    start("actor", record("run")["listen"], program=onstage)
    assert learner.finish() == 0
    succeed("export", "run", "--onnx", "policy.onnx", program=onstage)
    assert "Evaluated return" in succeed("eval", "run", program=onstage).stdout
