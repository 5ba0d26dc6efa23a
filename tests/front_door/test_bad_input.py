"""Each mistake exits 2 with one line that names it, before anything is started or written."""

import shutil
import socket
import sys
from pathlib import Path

import pytest

from harness import left_behind, run
from onstage import cli

MISTAKES = [
    ("train halfchetah", "Did you mean 'halfcheetah'"),
    ("train CartPole-v9", "'CartPole-v9'"),
    ("train cartpole env.id=Nope-v0", "'Nope-v0'"),
    ("learner cartpole env.id=Nope-v0", "'Nope-v0'"),
    ("train no_such_module:make", "'no_such_module'"),
    ("train my_env.py", "my_env.py:NAME"),
    ("train missing.yaml", "missing.yaml"),
    ("train cartpole algo.learning_rate=1", "Did you mean 'algo.lr'"),
    ("train cartpole algo.gama=1", "Did you mean 'algo.gamma'"),
    ("train cartpole lr=1", "Did you mean 'algo.lr'"),
    ("train cartpole env.num_envs=4", "Did you mean 'actor.envs'"),
    ("train cartpole algo=3", "'algo' is a section"),
    ("train cartpole algo.lr", "expected key=value"),
    ("train cartpole algo.lr=fast", "'fast' for 'algo.lr'"),
    ("train cartpole algo.lr=nan", "'algo.lr'"),
    ("train cartpole algo.lr=true", "'algo.lr'"),
    ("train cartpole algo.gamma=1.5", "1.5 for 'algo.gamma'"),
    ("train cartpole algo.hidden=[64,", "[64,"),
    ("train cartpole algo.name=trpo", "'trpo' for 'algo.name'"),
    ("train cartpole algo.name=math:pi", "subclass of onstage.AlgorithmSettings"),
    ("train cartpole algo.name=onstage:AlgorithmSettings", "must define build"),
    ("train cartpole algo.name=nowhere.py:Mine", "there is no file"),
    ("learner cartpole --actors 1", "--actors"),
    ("train cartpole algo.batch_steps=1001", "multiple of algo.snippet_length"),
    ("train cartpole algo.minibatch_steps=1e6", "can't be more than algo.batch_steps"),
    ("train cartpole run.lockstep=true actor.envs=7", "do not divide"),
    ("train cartpole env.backend=mjx", "'env.backend'"),
    ("train humanoid env.backend=mjx", "PGS"),
    ("train cartpole --steps -5", "-5 for 'run.steps'"),
    ("train cartpole --seconds soon", "'soon' for 'run.seconds'"),
    ("train cartpole --actors 9999", "9999 for 'actor.processes'"),
    ("train cartpole --step 5", "--step"),
    ("train cartpole --listen 7600", "bad address '7600'"),
    ("train cartpole --metrics localhost:99999", "localhost:99999"),
    ("train cartpole --tls-key key.pem", "needs --tls-cert"),
    ("train cartpole --tls-cert nowhere.pem", "can't read nowhere.pem"),
    ("learner cartpole --replay 127.0.0.1:9 127.0.0.1:9", "twice"),
    ("learner cartpole --replay 127.0.0.1:9 run.lockstep=true", "lockstep"),
    ("learner cartpole --replay 127.0.0.1:9 --listen 0.0.0.0:7600", "address that they can reach"),
    ("learner cartpole --replay 127.0.0.1:9 c2Vj=@127.0.0.1", "bad address '127.0.0.1'"),
    ("learner cartpole --replay a@127.0.0.1:8,b@127.0.0.1:9", "spaces between"),
    ("replay --listen nowhere", "bad address"),
    ("actor a..b:7600", "bad address"),
    ("train cartpole --checkpoint nowhere", "nowhere"),
    ("train cartpole --token é", "ASCII"),
    ("train", "WHAT"),
    ("fly", "fly"),
    ("actor nonsense", "no run folder nonsense. Give one, or the learner's HOST:PORT"),
    ("actor 127.0.0.1:0", "port 0"),
    ("actor 127.0.0.1:1 algo.lr=1", "'algo.lr' can't be set here"),
    ("actor 127.0.0.1:1 env.bakend=cpu", "Did you mean 'env.backend'"),
    ("actor 127.0.0.1:1 env.backend=gpu", "'gpu' for 'env.backend'"),
    ("actor 127.0.0.1:1 --processes 0", "--processes"),
    ("eval nowhere", "no run folder or policy file at nowhere"),
    ("eval gone.safetensors", "no policy or checkpoint file at gone.safetensors"),
    ("train cartpole algo.name=sac algo.clip=1", "a setting of ppo, snippet-ppo, and not of sac"),
    ("eval .", "no policy.safetensors"),
    ("eval . --episodes 0", "--episodes"),
    ("export nowhere --onnx x.onnx", "nowhere"),
    ("presets hoper", "Did you mean 'hopper'"),
]


@pytest.fixture
def refused(monkeypatch, capsys):
    def refused(*arguments):
        monkeypatch.setattr(sys, "argv", ["onstage", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        out, error = capsys.readouterr()
        assert (exit.value.code, out, error.count("\n")) == (2, "", 1), error
        assert error.startswith("error: ")
        return error

    return refused


@pytest.fixture
def run_dir(pendulum_run):
    return shutil.copytree(pendulum_run, Path("run"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(("command", "message"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_a_mistake_is_named_and_leaves_nothing_behind(command, message, refused):
    assert message in refused(*command.split())
    assert not left_behind()


def test_a_mistake_is_refused_without_loading_torch():
    code = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        "from onstage.cli import main; main()"
    )
    done = run("-c", code, "train", "hopper", "algo.lrr=1", program=[sys.executable])
    assert (done.returncode, done.stdout) == (2, "False\n")


@pytest.mark.parametrize("flag", ["--listen", "--metrics"])
def test_a_port_in_use_is_named(flag, refused):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"{address}: Address already in use" in refused("train", "cartpole", flag, address)
    assert not left_behind()


def test_what_is_not_a_run_folder_is_left_alone(refused):
    Path("config.yaml").write_text("my own")
    assert "not a run folder" in refused("train", "cartpole", "--run-dir", ".")
    assert "it is a file" in refused("train", "cartpole", "--run-dir", "config.yaml")
    assert "config.yaml/x" in refused("train", "cartpole", "--run-dir", "config.yaml/x")
    assert contents(".") == {Path("config.yaml"): b"my own"}


def test_a_run_is_not_resumed_as_something_else(run_dir, refused):
    before = contents(run_dir)
    assert "a run of 'Pendulum-v1'" in refused("train", "cartpole", "--run-dir", run_dir)
    for change in ("algo.hidden=[3]", "algo.activation=elu"):
        error = refused("train", "Pendulum-v1", change, "--run-dir", run_dir)
        assert f"can't go on with {change}" in error
    assert contents(run_dir) == before


def test_a_run_whose_checkpoints_are_all_damaged_is_not_started_over(run_dir, refused):
    for path in (run_dir / "checkpoints").iterdir():
        path.write_bytes(path.read_bytes()[:1000])
    before = contents(run_dir)
    assert ".safetensors is damaged" in refused("train", "Pendulum-v1", "--run-dir", run_dir)
    assert "is damaged" in refused("train", "Pendulum-v1", "--checkpoint", run_dir)
    assert contents(run_dir) == before
    assert left_behind() == [run_dir]


def test_a_damaged_policy_is_named_and_replaces_no_export(run_dir, refused):
    (run_dir / "policy.safetensors").write_bytes(b"junk")
    Path("good.onnx").write_bytes(b"good")
    assert "run/policy.safetensors is damaged" in refused("eval", run_dir)
    assert "run/policy.safetensors is damaged" in refused("export", run_dir, "--onnx", "good.onnx")
    assert Path("good.onnx").read_bytes() == b"good"


def test_results_are_not_used_wrongly(run_dir, refused):
    assert "Box([3])" in refused("eval", run_dir, "env.id=CartPole-v1")
    assert ".mp4" in refused("eval", run_dir, "--video", "clip.txt")
    assert "no/clip.mp4" in refused("eval", run_dir, "--video", "no/clip.mp4")
    assert "no/x.onnx" in refused("export", run_dir, "--onnx", "no/x.onnx")
    assert "left as it is" in refused("export", run_dir, "--onnx", run_dir / "policy.safetensors")


def test_a_missing_extra_gives_the_line_to_run(refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    assert "pip install 'onstage[mjx]'" in refused("train", "hopper", "env.backend=mjx")
