"""The ids of installed suites work as they are."""

import importlib.util
import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import onstage
from onstage_envs.adapters.gymnasium_spaces import to_gymnasium_space, to_spec
from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import InputError

IDS = {
    "atari": "ALE/Pong-v5",
    "minatar": "MinAtar/Breakout-v1",
    "minigrid": "MiniGrid-Empty-5x5-v0",
    "popgym": "popgym-RepeatPreviousEasy-v0",
    "dm-control": "dm_control/cartpole-balance-v0",
    "robotics": "FetchReach-v4",
}


@pytest.mark.parametrize("extra", IDS)
def test_a_suite_that_is_missing_names_its_extra(extra, monkeypatch):
    monkeypatch.setattr(gymnasium, "registry", {})
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=rf"pip install 'onstage\[{extra}\]'"):
        parse_env({"id": IDS[extra]}).check()


def test_a_mistyped_id_of_a_suite_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean 'ALE/Pong-v5'"):
        parse_env({"id": "ALE/Pongg-v5"}).check()


def test_minatars_cells_stay_one_byte_and_are_filmed_large():
    env = parse_env({"id": IDS["minatar"]}).build(2, render=True)
    cells = env.reset(0)["policy"]
    picture = env.render()
    env.close()
    assert (cells.shape, cells.dtype) == ((2, 10, 10, 4), bool)
    assert (picture.shape, picture.dtype) == ((250, 250, 3), np.uint8)
    assert (picture[::25, ::25].any(axis=2) == cells[0].any(axis=2)).all()


def test_minigrids_error_names_the_setting_that_its_recipe_has():
    with pytest.raises(InputError, match=r"'env\.leave_out=\[mission\]'"):
        parse_env({"id": IDS["minigrid"]}).build(1)


def test_a_goal_env_steps_and_offers_its_reward_function():
    env = parse_env({"id": IDS["robotics"]}).build(1)
    env.reset(0)
    step = env.step(np.zeros((1, 4), np.float32))
    reached, wanted = (step.obs[f"policy.{key}_goal"][0] for key in ("achieved", "desired"))
    compute_reward = env.own_method("compute_reward")
    assert compute_reward(reached, wanted, {}) == step.reward[0] == -1
    assert compute_reward(reached, reached, {}) == 0
    env.close()


def test_dm_control_steps_with_no_display_and_no_working_opengl():
    code = (
        f"import onstage; env = onstage.gymnasium_env('{IDS['dm-control']}'); env.reset(seed=0);"
        "print(round(env.step([0.0])[1]), env.metadata['render_fps'], env._env.episode_length)"
    )
    unset = ("DISPLAY", "MUJOCO_GL", "PYOPENGL_PLATFORM")
    environment = {key: value for key, value in os.environ.items() if key not in unset}
    environment["__EGL_VENDOR_LIBRARY_FILENAMES"] = "/nonexistent.json"  # EGL finds no driver.
    result = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    assert result.stdout.split() == ["1", "100.0", "1000"], result.stderr


def test_any_env_is_given_as_a_gymnasium_env_with_its_mask():
    env = onstage.gymnasium_env("Taxi-v4")
    np.random.seed(1)
    state, info = env.reset(seed=0)
    drawn = np.random.random()
    assert (
        info["action_mask"].tolist()
        == gymnasium.make("Taxi-v4").unwrapped.action_mask(state).tolist()
    )
    assert env.step(env.action_space.sample(info["action_mask"]))[0] != state
    env.close()
    assert drawn == np.random.RandomState(1).random()


def test_advice_on_a_gymnasium_env_is_in_python():
    with pytest.raises(InputError, match=r'with leave_out=\["mission"\]$'):
        onstage.gymnasium_env(IDS["minigrid"])
    onstage.gymnasium_env(IDS["minigrid"], leave_out=["mission"]).close()
    with pytest.raises(InputError, match="vector env of 3 copies"):
        onstage.gymnasium_env("vector_envs:next_step")


def test_spaces_come_back_from_a_spec_as_they_were():
    big = np.iinfo(np.int64)
    seen = Dict(
        cells=Box(0, 1, (2, 2), bool),
        count=Box(big.min, big.max, (), np.int64),
        arm=Tuple([Box(np.float32([0, -np.inf]), np.inf), Discrete(3, start=2), MultiBinary(2)]),
    )
    action = MultiDiscrete([[2, 3], [4, 5]])
    spec = to_spec(seen, action)
    assert to_gymnasium_space(spec.observations["policy"]) == seen
    assert to_gymnasium_space(spec.action) == action
