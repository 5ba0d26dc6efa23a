"""Every algorithm keeps to CUDA's rules about devices, as far as a CPU can show."""

import pytest
import torch

import onstage
from harness import latest
from pretend_cuda import PretendCuda, stand_in_for_the_driver

OFF_POLICY = {"warm_up": 64, "new_steps": 64, "replay_ratio": 4, "batch_size": 64, "hidden": [16]}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda gpu: gpu + torch.ones(2),
        lambda gpu: gpu.exp().numpy(),
        lambda gpu: torch.ones(2)[gpu.long()],
        lambda gpu: torch.zeros(()).add_(gpu.sum()),
        lambda gpu: torch.rand(2, generator=torch.Generator(), device=gpu.device),
    ],
)
def test_the_pretence_refuses_what_cuda_refuses(mistake):
    with PretendCuda():
        gpu = torch.ones(2).to("cuda")
        assert (gpu * torch.tensor(2.0))[torch.tensor([0])].cpu().numpy() == 2
        with pytest.raises((RuntimeError, TypeError), match=r"device"):
            mistake(gpu)


@pytest.mark.parametrize(
    ("what", "algo"),
    [
        ("Pendulum-v1", {"batch_steps": 1024, "epochs": 1}),
        ("Pendulum-v1", {"name": "sac", "priority_exponent": 0.5, "n_steps": 3, **OFF_POLICY}),
        pytest.param("cartpole", {"batch_steps": 1024, "epochs": 1}, marks=pytest.mark.long),
        pytest.param("Pendulum-v1", {"name": "td3", **OFF_POLICY}, marks=pytest.mark.long),
        pytest.param("Pendulum-v1", {"name": "frugal-sac", **OFF_POLICY}, marks=pytest.mark.long),
        pytest.param("pong-duel", OFF_POLICY, marks=pytest.mark.long),
        pytest.param("joystick", {"batch_steps": 4096, "epochs": 1}, marks=pytest.mark.long),
        pytest.param("dash", {}, marks=pytest.mark.long),
        pytest.param("Taxi-v4", {"name": "dqn", **OFF_POLICY}, marks=pytest.mark.long),
        pytest.param("Taxi-v4", {"name": "pqn", "snippets": 16}, marks=pytest.mark.long),
    ],
    ids=[
        "ppo",
        "sac",
        "discrete-ppo",
        "td3",
        "frugal-sac",
        "maddpg",
        "ppo-with-a-critic-group",
        "snippet-ppo",
        "dqn",
        "pqn",
    ],
)
def test_a_run_trains_and_resumes_with_its_tensors_on_a_gpu(what, algo, monkeypatch):
    stand_in_for_the_driver(monkeypatch)
    steps = updates = 0
    for _ in range(2):
        with PretendCuda() as cuda:
            more = 30_000 if what == "dash" else 1000
            here = {"actors": 1, "learners": 0}  # The pretence is only in this process.
            run = onstage.train(what, run_dir="run", steps=steps + more, algo=algo, **here)
        assert latest("run", "updates") > updates
        assert latest("run", "skipped_updates") == 0
        assert cuda.calls > 100
        steps, updates = run.env_steps, latest("run", "updates")
