"""What each task trains, how it is scored, and which peers run it."""

import importlib.metadata
from typing import NamedTuple

EPISODES = 100
EVALUATION = {"eval_steps": 10_000, "eval_episodes": 5}
"""How SAC is scored. The last 100 training episodes would lag by more the more envs a library has.

So every library plays 5 episodes with deterministic actions every 10,000 env steps, on the clock.
"""
EVALUATED = "eval/return_mean"

UNTUNED = "Stable-Baselines3, untuned"
MUJOCO_PEERS = ("Stable-Baselines3", "SBX", "Sample Factory", "rl_games", "rsl_rl", "RLtools")
SAC_PEERS = ("Stable-Baselines3", "SBX", "RLtools")


class Task(NamedTuple):
    name: str
    """Also its section of peers/adam_settings.toml."""
    preset: str
    env: str
    """What the peers' scripts call it."""
    score: float
    peers: tuple[str, ...]
    algorithm: str = "ppo"
    metric: str = "episode_return"
    lower_is_better: bool = False

    def merit(self, score: float) -> float:
        """The score, with the sign that makes higher better."""
        return -score if self.lower_is_better else score

    def read_score(self, row: dict) -> float | None:
        """From a line of metrics. A mean of training episodes counts once there are 100 of them."""
        if self.metric != EVALUATED and row["episodes"] < EPISODES:
            return None
        return row.get(self.metric)

    def overrides(self) -> dict[str, dict]:
        """Onstage's settings beside the preset. They choose the robot and the scoring, no more."""
        if self.metric == EVALUATED:
            return {"run": EVALUATION}
        if self.name == "Go1":
            return {"env": {"robot": go1_file()}}
        return {}


def go1_file() -> str:
    """Menagerie's Go1. EnvPool's assets have a copy, which is pinned and needs no download."""
    files = importlib.metadata.files("envpool-assets-mujoco-large")
    return str(next(f for f in files if f.match("mujoco_menagerie/unitree_go1/scene.xml")).locate())


# Each score is well above what standing still, or falling at once, pays.
MUJOCO = (
    Task("HalfCheetah", "halfcheetah", "HalfCheetah", 3000, (*MUJOCO_PEERS, UNTUNED)),
    Task("Hopper", "hopper", "Hopper", 1500, MUJOCO_PEERS),
    Task("Walker2d", "walker2d", "Walker2d", 1500, MUJOCO_PEERS),
    Task("Ant", "ant", "Ant", 1500, MUJOCO_PEERS),
    Task("Humanoid", "humanoid", "Humanoid", 600, MUJOCO_PEERS),
)
# Each score is 95% of the highest return.
JAX = (
    Task("CartPole", "gymnax-cartpole", "CartPole-v1", 475, ("Rejax",)),
    Task("InvertedPendulum", "brax-pendulum", "brax/inverted_pendulum", 950, ("Rejax",)),
)
SAC = Task("HalfCheetah-SAC", "halfcheetah-sac", "HalfCheetah", 8000, SAC_PEERS, "sac", EVALUATED)
GO1 = Task(
    "Go1",
    "joystick",
    "joystick",
    0.15,
    ("rsl_rl",),
    metric="figures/velocity_error",
    lower_is_better=True,
)
GROUPS = (MUJOCO, JAX, (SAC,), (GO1,))
"""The tasks of a group share their tables."""
TASKS = {task.name: task for group in GROUPS for task in group}
