import jax
import numpy as np
import pytest

from onstage_envs.physics.task import jax_has_gpu
from quadruped_parts import actions, build

ON_A_GPU = pytest.mark.skipif(not jax_has_gpu(), reason="needs a GPU")
# All that draws at random in a step is off, since the two have different streams.
ALIKE = {"noise": 0, "bundles": "movement", "randomize": True}


def copy_state(cpu, other):
    physics = {name: cpu.batch.bind(name) for name in other.state.physics}
    state = other.state._replace(physics=physics, carry=cpu.state.carry)
    other.state = jax.tree.map(lambda new, old: np.array(new, old.dtype), state, other.state)


@pytest.mark.parametrize("backend", ["mjx", pytest.param("warp", marks=ON_A_GPU)])
@pytest.mark.parametrize(
    ("task", "robot"), [("joystick", "fourbar"), ("getup", "fourbar"), ("jump", "serial")]
)
def test_it_agrees_with_cpu_from_the_same_state_guards_alike_and_compiles_once(
    task, robot, backend
):
    cpu, other = (build(task, 8, robot=robot, backend=b, **ALIKE) for b in ("cpu", backend))
    assert cpu.spec == other.spec
    obs_errors, reward_errors = [], []
    for action in actions(12, 8).astype(np.float32):
        copy_state(cpu, other)
        a, b = cpu.step(action), other.step(action)
        obs_errors += [np.abs(a.obs[group] - b.obs[group]).max(axis=1) for group in a.obs]
        reward_errors.append(np.abs(a.reward - b.reward))
        assert a.figures.keys() == b.figures.keys()
    assert np.quantile(obs_errors, 0.9) < 0.02
    assert np.quantile(reward_errors, 0.9) < 1e-4

    copy_state(cpu, other)
    other.state.physics["qvel"][1, 0], other.state.physics["qvel"][2, -1] = np.nan, 5e4
    step = other.step(action)
    assert step.diverged.nonzero()[0].tolist() == step.terminated.nonzero()[0].tolist() == [1, 2]
    np.testing.assert_array_equal(step.obs["policy"][1:3], b.obs["policy"][1:3])
    assert not step.reward[1:3].any()
    assert not other.step(action).valid[1:3].any()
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
