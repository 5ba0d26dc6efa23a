"""Gradient steps that are replayed as graphs, on a GPU or under a stand-in for one."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

import onstage
from onstage_learner.models.cuda_graphs import StepGraphs
from onstage_protos.data.policy import PolicyData
from pretend_cuda import CUDA, PretendCuda, stand_in_for_the_driver

OFF_POLICY = {"warm_up": 64, "new_steps": 128, "replay_ratio": 4, "batch_size": 64, "hidden": [16]}
PPO = {"batch_steps": 512, "minibatch_steps": 128, "snippet_length": 16, "epochs": 2}
LONG = pytest.mark.long


class Numbers(NamedTuple):
    x: torch.Tensor
    absent: None = None


@pytest.fixture
def gpu(monkeypatch):
    """Gives a context in which there is one."""
    if torch.cuda.is_available():
        return contextlib.nullcontext
    stand_in_for_the_driver(monkeypatch)
    return PretendCuda


def test_each_step_counts_once_and_python_runs_twice_for_each_kind_and_shape(gpu):
    with gpu():
        graphs, total, calls = StepGraphs(CUDA), torch.zeros((), device=CUDA), []

        def take(scale, x):
            def step(batch):
                calls.append(scale)
                return total.add_(scale * batch.x.sum()) + 0

            return graphs.run(step, Numbers(x.to(CUDA)), kind=scale)

        # More kinds than it keeps, and then the first again.
        cases = [(scale, size) for scale in (*range(1, 8), 1) for size in (1, 2)]
        steps = [(scale, torch.full((size,), x)) for scale, size in cases for x in (1.0, 2, 3, 4)]
        results = [take(*step) for step in steps]
        expected = np.cumsum([scale * x.sum().item() for scale, x in steps])
        assert [result.item() for result in results] == expected.tolist()
        assert len(calls) == 2 * len(cases)


@pytest.mark.parametrize(
    ("what", "algo"),
    [
        ("Pendulum-v1", PPO),
        ("Pendulum-v1", {"name": "td3", **OFF_POLICY}),
        pytest.param("CartPole-v1", PPO, marks=LONG),
        pytest.param("joystick", PPO, marks=LONG),
        pytest.param(
            "Pendulum-v1", {"name": "sac", "priority_exponent": 0.5, **OFF_POLICY}, marks=LONG
        ),
        pytest.param("Pendulum-v1", {"name": "frugal-sac", **OFF_POLICY}, marks=LONG),
        pytest.param("pong-duel", OFF_POLICY, marks=LONG),
        pytest.param("CartPole-v1", {"name": "dqn", "target_period": 3, **OFF_POLICY}, marks=LONG),
        pytest.param("CartPole-v1", {"name": "pqn", "snippets": 16}, marks=LONG),
    ],
    ids=lambda value: value if isinstance(value, str) else value.get("name", "preset"),
)
def test_a_run_learns_the_same_weights_with_graphs_as_without(what, algo, gpu, monkeypatch):
    def train(run_dir):
        run = {"lockstep": True, "device": "cuda", "learners": 0}  # The pretence is only here.
        settings = {"algo": algo, "actor": {"envs": 4}, "run": run}
        with gpu():
            onstage.train(what, run_dir=run_dir, steps=600, actors=1, seed=0, **settings)
        return PolicyData.read(Path(run_dir, "policy.safetensors")).weights

    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    with_graphs = train("graphs")
    assert len(replays) >= 4
    monkeypatch.setattr(StepGraphs, "run", lambda self, step, batch, kind: step(batch))
    for name, weights in train("plain").items():
        np.testing.assert_allclose(with_graphs[name], weights, atol=1e-4, err_msg=name)
