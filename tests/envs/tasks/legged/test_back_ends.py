from functools import partial

import jax
import mujoco
import numpy as np
import pytest

from legged_parts import TASKS, actions, build, play, write_menagerie_robot
from onstage_envs.physics.gpu import jax_has_gpu

ON_A_GPU = pytest.mark.skipif(not jax_has_gpu(), reason="needs a GPU")
# All that draws at random in a step is off, since the two have different streams.
ALIKE = {"noise": 0, "bundles": "movement", "randomize": True}


def copy_state(cpu, other):
    physics = {name: cpu.batch.bind(name) for name in other.state.physics}
    state = other.state._replace(physics=physics, carry=cpu.state.carry)
    other.state = jax.tree.map(lambda new, old: np.array(new, old.dtype), state, other.state)


class SameDraws:
    def uniform(self, low, high, size):
        return low + (high - low) * np.random.default_rng(0).uniform(0, 1, size)


@pytest.mark.parametrize("task", [*TASKS, "terrain", "arena"])
def test_a_tasks_code_gives_the_same_in_jax_as_in_numpy(task):
    script = {"critic_sees": ["scripted_action"]} if task == "joystick" else {}
    env = build(task, 16, bundles=["movement", "terrain"], **script)
    play(env, 110 if task == "jump" else 10, size=1)
    task, random, action = env.task, SameDraws(), actions(1, 16)[0]

    def step(xp, carry, fields, shared):
        drive = task.act(xp, random, carry, xp.asarray(action))
        body = task.sense(xp, shared | fields)
        outcome = task.judge(xp, random, drive.carry, body, drive.action)
        seen = task.observe(xp, random, outcome.carry, body)
        fresh = task.spawn(xp, random, xp.arange(16), shared, carry), task.begin(xp, random, body)
        return drive, outcome, seen, fresh, task.figures(xp, carry, outcome.terminated)

    inputs = env.state.carry, env._read(env.batch), env.state.scene.shared
    both = step(np, *inputs), jax.jit(partial(step, jax.numpy))(*inputs)
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4), *both)


# Each takes half a minute to compile, so a CPU runs only those that have most in them.
@pytest.mark.parametrize(
    ("task", "robot", "backend"),
    [
        ("joystick", "fourbar", "mjx"),
        ("joystick", "fourbar", "warp"),
        ("joystick", write_menagerie_robot, "mjx"),  # It has an elliptic cone.
        *(
            pytest.param(*case, marks=ON_A_GPU)
            for case in [
                ("getup", "fourbar", "mjx"),
                ("joystick", write_menagerie_robot, "warp"),
                ("jump", "serial", "mjx"),
                ("getup", "fourbar", "warp"),
            ]
        ),
    ],
)
@pytest.mark.long
def test_it_agrees_with_cpu_from_the_same_state_guards_alike_and_compiles_once(
    task, robot, backend
):
    robot = robot() if callable(robot) else robot
    cpu, other = (build(task, 8, robot=robot, backend=b, **ALIKE) for b in ("cpu", backend))
    assert cpu.spec == other.spec
    obs_errors, reward_errors = [], []
    for action in actions(12, 8).astype(np.float32):
        copy_state(cpu, other)
        a, b = cpu.step(action), other.step(action)
        obs_errors += [np.abs(a.obs[group] - b.obs[group]).max(axis=1) for group in a.obs]
        reward_errors.append(np.abs(a.reward - b.reward))
        assert a.metrics.keys() == b.metrics.keys()
    assert np.quantile(obs_errors, 0.9) < 0.02
    assert np.quantile(reward_errors, 0.9) < 1e-4

    copy_state(cpu, other)
    other.state.physics["qvel"][1, 0], other.state.physics["qvel"][2, -1] = np.nan, 5e4
    step = other.step(action)
    assert step.diverged.nonzero()[0].tolist() == step.terminated.nonzero()[0].tolist() == [1, 2]
    np.testing.assert_array_equal(step.obs["policy"][1:3], b.obs["policy"][1:3])
    assert not step.reward[1:3].any()
    assert not other.step(action).valid[1:3].any()
    # A new episode begins at rest, and with the fields of its own first state.
    physics, data = jax.device_get(other.state.physics), mujoco.MjData(cpu.task.model)
    data.qpos = physics["qpos"][1]
    mujoco.mj_kinematics(cpu.task.model, data)
    np.testing.assert_allclose(physics["geom_xpos"][1], data.geom_xpos, atol=1e-4)
    assert not physics["qvel"][1:3].any()
    assert not other.step(action).diverged.any()
    assert all(np.isfinite(value).all() for value in other.state.carry.values())

    compiled = []
    jax.monitoring.register_event_duration_secs_listener(
        lambda name, *_, **__: compiled.append(name)
    )
    try:
        other.reset(1)
        other.step(action)
    finally:
        jax.monitoring.clear_event_listeners()
    assert not [name for name in compiled if "jaxpr_to_mlir" in name]
