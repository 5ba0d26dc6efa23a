"""Spaces with two axes are one agent's, unless the algorithm is for several."""

import pytest

import onstage
from harness import run
from onstage.config.sizing import make_orders
from onstage.config.sources import resolve
from onstage_actors.settings import env_settings_from

SMALL = {"batch_steps": 256, "minibatch_steps": 128, "snippet_length": 16, "lr": 1e-2, "gamma": 0}


@pytest.mark.parametrize(("algorithm", "agents"), [("ppo", 0), ("sac", 0), ("maddpg", 2)])
def test_the_algorithm_decides_whether_a_first_axis_is_of_agents(algorithm, agents):
    orders = make_orders(resolve("grid_envs:Mirror", {"algo": {"name": algorithm}}), 1)
    assert (
        len(
            env_settings_from(orders.env_json, {"env": {"id": "grid_envs:Mirror"}})
            .build(1)
            .spec.agents
        )
        == agents
    )


@pytest.mark.parametrize("kind", ["box", pytest.param("discrete", marks=pytest.mark.long)])
def test_it_learns_with_no_flag(kind):
    settings = {"env": {"kwargs": {"kind": kind}}, "algo": SMALL, "run": {"lockstep": True}}
    onstage.train("grid_envs:Mirror", steps=6000, run_dir="run", actors=1, **settings)
    assert onstage.evaluate("run", episodes=20)["return_mean"] > 0.85
    env = onstage.gymnasium_env("run")
    assert env.action_space.contains(onstage.load_policy("run")(env.reset(seed=0)[0]))
    env.close()


@pytest.mark.long
def test_an_env_that_pays_each_agent_names_the_algorithm_for_it():
    result = run("train", "grid_envs:Mirror", "env.kwargs.pays_rows=true", "--steps", 1000)
    assert result.returncode == 2
    assert "For several agents, give env.multi_agent=true" in result.stderr
