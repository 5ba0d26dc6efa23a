import mujoco
import numpy as np
import pytest

import onstage
from harness import ROOT
from onstage_envs.adapters.factories import IN_THIS_PROCESS
from onstage_envs.registry import parse_env

REACH = f"{ROOT}/examples/own_task.py:Reach"


class Least(onstage.Task):
    def __init__(self, motor='ctrlrange="-2 2"'):
        body = '<body><joint name="j" type="slide" axis="1 0 0"/><geom size="0.1"/></body>'
        self.model = mujoco.MjModel.from_xml_string(
            f'<mujoco><worldbody>{body}</worldbody><actuator><motor joint="j" {motor}/></actuator>'
            "</mujoco>"
        )

    def observe(self, xp, random, carry, data):
        return {"policy": data["qpos"]}

    def judge(self, xp, random, carry, data, action):
        return onstage.Outcome(data["qvel"][:, 0])


@pytest.fixture(autouse=True)
def _named(monkeypatch):
    monkeypatch.setitem(IN_THIS_PROCESS, "least", Least)


def test_a_model_and_two_methods_make_a_task():
    env = parse_env({"id": "least", "episode_length": 2}).build(2)
    assert env.reset(0)["policy"].tolist() == [[0], [0]]
    steps = [env.step(np.array([[2.0], [-2.0]])) for _ in range(3)]
    assert np.sign(steps[1].reward).tolist() == [1, -1]
    assert [step.truncated.tolist() for step in steps] == [[False] * 2, [True] * 2, [False] * 2]
    assert not steps[2].obs["policy"].any()


@pytest.mark.long
def test_the_example_steps_alike_on_both_back_ends():
    seen = []
    for backend in ("cpu", "mjx"):
        env = parse_env({"id": REACH, "backend": backend, "kwargs": {"spread": 0}}).build(2)
        env.reset(0)
        seen.append([env.step(np.array([[1, -1], [0.3, 0.5]])).obs["policy"] for _ in range(5)])
        assert env.backend == backend
    assert np.ptp(seen[0], axis=0)[:, :6].min() > 0.001
    np.testing.assert_allclose(*seen, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kwargs": {"moter": ""}}, "moter"),
        ({"kwargs": {"motor": ""}}, "ctrlrange"),
        ({"kwargs": {"motor": 'gare="1"'}}, "gare"),
        ({"action_repeat": 2}, "substeps"),
    ],
)
def test_a_mistake_is_named(settings, cause):
    with pytest.raises(onstage.InputError, match=cause):
        parse_env({"id": "least", **settings}).build(1)


class Rich(Least):
    """It is pushed to hundreds of m/s, and counts in large units."""

    def observe(self, xp, random, carry, data):
        return {"policy": 1e12 * data["qvel"]}

    def judge(self, xp, random, carry, data, action):
        return onstage.Outcome(xp.where(action[:, 0] > 0, 2e20, xp.nan))


@pytest.mark.parametrize("backend", ["cpu", "mjx", pytest.param("warp", marks=pytest.mark.long)])
def test_large_numbers_are_the_tasks_own_and_a_blow_up_is_told_from_the_physics(
    backend, monkeypatch
):
    monkeypatch.setitem(IN_THIS_PROCESS, "rich", Rich)
    kwargs = {"motor": 'ctrlrange="-1e6 1e6" gear="1e6"'}
    env = parse_env({"id": "rich", "backend": backend, "kwargs": kwargs}).build(4)
    env.reset(0)
    step = env.step(np.array([[1], [1e6], [-1], [np.nan]], np.float32))
    assert step.diverged.tolist() == step.terminated.tolist() == [False, True, True, True]
    assert step.reward.tolist() == pytest.approx([2e20, 0, 0, 0])
    speed = 1e6 / env.task.model.body_mass[1] * env.task.model.opt.timestep
    assert step.obs["policy"][:, 0].tolist() == pytest.approx([1e12 * speed, 0, 0, 0], rel=1e-5)
    assert speed > 400


@pytest.mark.parametrize("length", [1200, 2**32 + 5])
def test_a_time_limit_longer_than_the_tasks_own_is_honoured(length):
    env = parse_env({"id": "least", "episode_length": length}).build(1)
    env.reset(0)
    ends = [t for t in range(1, 1301) if env.step(np.zeros((1, 1))).truncated[0]]
    assert ends == [length] * (length < 1300)


def test_a_model_that_a_class_shares_is_not_changed_by_a_back_end(monkeypatch):
    shared = type("Shared", (Least,), {"model": Least().model, "__init__": lambda self: None})
    monkeypatch.setitem(IN_THIS_PROCESS, "shared", shared)
    env = parse_env({"id": "shared", "backend": "mjx"}).build(1)
    assert (env.task.model.opt.iterations, shared.model.opt.iterations) == (10, 100)
