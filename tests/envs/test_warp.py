"""Warp, on its CPU device where there is no GPU, and room for contacts on every back end.

The legged robots' and the terrain's own tests compare it with `cpu` too.
"""

import time

import mujoco
import numpy as np
import pytest

import onstage
from harness import constant_policy
from onstage_actors.collect.jax_rollout import JaxCollector
from onstage_actors.collect.rollout import Guidance, Published
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.adapters.factories import IN_THIS_PROCESS
from onstage_envs.physics.capacity import estimate_capacity
from onstage_envs.registry import parse_env
from onstage_protos.runtime.stopwatch import Stopwatch

FEET, STEPS = 20, 20


class Centipede(onstage.Task):
    """Each foot slides up and down alone, so one whose contact is dropped falls through."""

    substeps = 5

    def __init__(self, header=""):
        feet = "".join(
            f'<body pos="{i} 0 0.101"><joint name="j{i}" type="slide"/>'
            '<geom size="0.1" contype="0"/></body>'
            for i in range(FEET)
        )
        self.model = mujoco.MjModel.from_xml_string(
            f'<mujoco>{header}<worldbody><geom type="plane" size="0 0 1"/>{feet}</worldbody>'
            '<actuator><motor joint="j0" ctrlrange="-0.001 0.001"/></actuator></mujoco>'
        )

    def observe(self, xp, random, carry, data):
        return {"policy": data["qpos"]}

    def judge(self, xp, random, carry, data, action):
        return onstage.Outcome(data["qpos"][:, 0])


FEW_CONTACTS = '<custom><numeric name="max_contact_points" data="12"/></custom>'


def centipede(backend, header=FEW_CONTACTS):
    return parse_env({"id": "centipede", "backend": backend, "kwargs": {"header": header}}).build(2)


@pytest.fixture(autouse=True)
def _named(monkeypatch):
    monkeypatch.setitem(IN_THIS_PROCESS, "centipede", Centipede)


def stepped(env):
    env.reset(0)
    return np.array([env.step(np.zeros((2, 1), np.float32)).obs["policy"] for _ in range(STEPS)])


def collected(env, watchdog=None):
    collector = JaxCollector(env, watchdog or Watchdog(None))
    collector.reset(0)
    published = Published(1, constant_policy(env.spec, [0.0]), Guidance())
    return collector.collect(
        lambda: published, STEPS, Stopwatch(["physics", "transport"])
    ).steps.obs["policy"]


@pytest.mark.long
@pytest.mark.parametrize("backend", ["mjx", "warp"])
@pytest.mark.parametrize("run", [stepped, collected])
def test_steps_that_overflow_are_taken_again_with_more_room(backend, run, caplog):
    caplog.set_level("INFO", "onstage.env")
    heights = run(centipede(backend))
    assert caplog.text.count("ran out of room") == 1
    np.testing.assert_allclose(heights, stepped(centipede("cpu")), atol=1e-4)
    assert heights.min() > -0.01


@pytest.mark.long
def test_a_collector_has_longer_than_a_step_to_compile_but_not_forever(monkeypatch):
    watchdog, allowed = Watchdog(None), []
    env = centipede("mjx")

    def observe(xp, random, carry, data):
        allowed.append(watchdog.deadline - time.monotonic())
        return {"policy": data["qpos"]}

    monkeypatch.setattr(env.task, "observe", observe)
    collected(env, watchdog)
    assert len(allowed) == 3  # The reset, the rollout, and the rollout with more room.
    assert all(10 * watchdog.timeout < seconds < np.inf for seconds in allowed)
    assert watchdog.deadline - time.monotonic() < 2 * watchdog.timeout


def test_the_cpu_back_end_stops_rather_than_drop_contacts():
    with pytest.raises(onstage.InputError, match=r"dropped contacts.*<size memory"):
        stepped(centipede("cpu", '<size memory="24K"/>'))


@pytest.mark.parametrize(
    ("task", "most"), [("halfcheetah", 80), ("joystick", 128), ("getup", 128), ("terrain", 192)]
)
def test_buffers_are_a_few_times_what_random_play_needs(task, most):
    env = parse_env({"id": task}).build(4)
    env.reset(0)
    model, capacity = env.task.model, estimate_capacity(env.task.model)
    data, needed = mujoco.MjData(model), []
    for action in np.random.default_rng(0).uniform(-1, 1, (40, 4, model.nu)):
        env.step(action)
        for data.qpos in env.qpos():
            mujoco.mj_fwdPosition(model, data)
            needed.append((data.ncon, data.nefc))
    assert (2 * np.max(needed, axis=0) <= capacity).all()
    assert capacity.constraints <= most


@pytest.mark.long
def test_warp_agrees_with_cpu_on_a_locomotion_task_and_prints_nothing(capfd):
    cpu, warp = (parse_env({"id": "halfcheetah", "backend": b}).build(4) for b in ("cpu", "warp"))
    cpu.reset(0), warp.reset(0)
    errors = []
    for action in np.random.default_rng(0).uniform(-1, 1, (30, 4, 6)).astype(np.float32):
        state = {key: cpu.batch.bind(key).astype(np.float32) for key in ("qpos", "qvel")}
        warp.state = warp.state._replace(physics=warp.state.physics | state)
        errors.append(np.abs(cpu.step(action).obs["policy"] - warp.step(action).obs["policy"]))
    assert np.quantile(np.max(errors, axis=2), 0.9) < 1e-2
    assert capfd.readouterr().out == ""
