"""Training, evaluation and export see one env, and it is closed at the end."""

import importlib
import signal
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import onstage
import users_envs
from harness import latest, run, succeed
from onstage.api.script_state import running_here, with_script_state
from onstage_envs.adapters.factories import IN_THIS_PROCESS
from onstage_envs.registry import parse_env

SMALL = ("algo.batch_steps=512", "algo.minibatch_steps=128", "actor.envs=4", "--actors", 1)

GAME = """
import os, sys, gymnasium, game_options, users_envs

CONFIG, UNREAD, CACHE = {"rooms": [1]}, 0, {}

def room():
    CACHE["made"] = CACHE.get("made", 0) + 1
    return CONFIG["rooms"][0] + game_options.HEAT + int(os.environ.get("GAME_HEAT", 0))

class Game(users_envs.Plain):
    pay = 1

    def __init__(self):
        super().__init__(room=room())
"""


@pytest.fixture
def game(tmp_path, monkeypatch):
    Path("a_game.py").write_text(GAME)
    Path("game_options.py").write_text("HEAT = 0")
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("a_game")
    del sys.modules["a_game"], sys.modules["game_options"]
    IN_THIS_PROCESS.pop("a_game:Game", None)


def changed(name):
    """What a later command would miss, and whether actors would too."""
    state = with_script_state(name, {})["env"]["script_state"]
    return [entry.partition("=")[0] for entry in state], name in IN_THIS_PROCESS


def test_what_a_script_changes_for_its_env_is_found(game, monkeypatch):
    monkeypatch.setenv("GAME_HEAT", "2")
    assert changed("a_game:Game") == (["$GAME_HEAT"], False)
    monkeypatch.delenv("GAME_HEAT")
    game.CONFIG["rooms"][0], game.Game.pay, game.game_options.HEAT = 2, 3, 4
    assert changed("a_game:Game") == (["Game.pay", "a_game.CONFIG", "game_options.HEAT"], True)


def test_what_the_env_never_reads_or_changes_itself_keeps_its_actors_in_processes(game):
    game.UNREAD, settings = 1, parse_env({"id": "a_game:Game"})
    with running_here(settings, 0):
        settings.build(2).close()
    assert game.CACHE == {"made": 2}
    assert changed("a_game:Game") == ([], False)


def test_what_is_drawn_at_import_is_trained_on_as_drawn_and_stops_no_later_command(game):
    Path("game_options.py").write_text("import random\nHEAT = random.random()")
    importlib.reload(game.game_options)
    assert changed("a_game:Game") == ([], True)


SCRIPT = """
import gymnasium, onstage, users_envs

STEPS = 9

def make():
    return gymnasium.wrappers.TimeLimit(users_envs.Plain(), STEPS)

if __name__ == "__main__":
    {}
    algo = dict(batch_steps=512, minibatch_steps=128)
    run = onstage.train(name, run_dir="run", steps=2000, algo=algo)
    print(run.episode_return, onstage.evaluate(run)["return_mean"])
"""


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("STEPS = 2; onstage.register_env(name := 'mine', make)", "script.STEPS"),
        (
            "gymnasium.register(name := 'CartPole-v1', users_envs.Plain, max_episode_steps=2)",
            "the registration of CartPole-v1",
        ),
    ],
)
def test_a_scripts_changes_hold_in_training_and_a_command_without_them_stops(change, named):
    Path("script.py").write_text(SCRIPT.format(change))
    assert succeed("script.py", program=[sys.executable]).stdout == "6.0 6.0\n"
    done = run("eval", "run")
    assert done.returncode == 2
    assert named in done.stderr


def test_a_policy_trained_through_normalizing_wrappers_is_right_wherever_it_runs():
    words = ("run.lockstep=true", "--seed", 1, "--steps", 12_000, "--run-dir", "run")
    succeed("train", "users_envs:normalized_thermostat", *SMALL, *words)
    assert 0.8 < latest("run", "episode_return") < 1.001
    assert onstage.evaluate("run", episodes=20)["return_mean"] == pytest.approx(1)
    rooms = np.float32([[14], [17], [23], [26]])
    assert onstage.load_policy("run")(rooms).tolist() == [1, 1, 0, 0]
    onstage.export("run", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    assert session.run(None, {"observation": rooms})[0].tolist() == [1, 1, 0, 0]


REFUSES_DURING_A_RESET = """
from pathlib import Path
import torch
from harness import until
from onstage import InputError

class Encoder(torch.nn.Module):
    def __init__(self, observation_space):
        until(Path("resetting").exists)
        raise InputError("not this env")
"""


def leasing(delay):
    Path("seats").mkdir()
    return "train", "users_envs:Leased", "env.kwargs.seats=seats", f"env.kwargs.delay={delay}"


def test_slow_envs_are_all_closed_at_a_normal_end():
    succeed(*leasing(0.6), *SMALL, "--steps", 1)
    assert not list(Path("seats").iterdir())


def test_slow_envs_on_a_thread_are_all_closed_too():
    Path("seats").mkdir()
    onstage.register_env("leased", lambda: users_envs.Leased("seats", 0.6))
    small = {"algo": {"batch_steps": 512, "minibatch_steps": 128}, "actor": {"envs": 4}}
    onstage.train("leased", steps=1, quiet=True, **small)
    assert not list(Path("seats").iterdir())


def test_an_error_at_start_up_ends_the_command_even_if_an_actor_misses_its_signal():
    Path("seats").mkdir()
    Path("late.py").write_text(REFUSES_DURING_A_RESET)
    env = "users_envs:Deaf", "env.kwargs.seats=seats", "env.kwargs.delay=0.3"
    refused = run("train", *env, *SMALL, "actor.step_timeout=10000", "algo.model=late.py:Encoder")
    assert refused.returncode == 2
    assert "not this env" in refused.stderr
    assert not list(Path("seats").iterdir())


def test_ctrl_c_does_not_wait_for_an_env_that_never_closes(start):
    command = start(*leasing(10_000), *SMALL, "actor.step_timeout=10000", "--steps", 1)
    command.until(Path("closing").exists)
    assert command.finish(signal.SIGINT) == 0
