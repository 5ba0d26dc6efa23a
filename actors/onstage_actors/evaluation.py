"""Playing whole episodes with a policy's likeliest actions."""

from typing import Any

import numpy as np

from onstage_actors.episodes import Episode, EpisodeTally
from onstage_actors.inference import Network
from onstage_actors.rollout import stack
from onstage_actors.video import VideoWriter
from onstage_envs.env import Env
from onstage_protos.errors import InputError
from onstage_protos.figures import mean_figures
from onstage_protos.policy import PolicyData

ENDLESS_STEPS = 100_000
"""An episode of an env with no time limit may not go on past this."""


def play(
    env: Env,
    policy: PolicyData,
    episodes: int,
    seed: int,
    video: VideoWriter | None = None,
) -> list[Episode]:
    """Each env plays a set number of episodes, since the first to finish are the shortest.

    Args:
        video: films the first episode.
    """
    theirs = (str(env.spec.observations["policy"]), str(env.spec.action))
    ours = (str(policy.observation), str(policy.action))
    if ours != theirs:
        raise InputError(
            "the policy takes {} and gives {}, but the env gives {} and takes {}".format(
                *ours, *theirs
            )
        )
    network, tally = Network(policy), EpisodeTally(env.count)
    owed = np.bincount(np.arange(episodes) % env.count, minlength=env.count)
    age = np.zeros(env.count, int)
    played: list[Episode] = []
    obs = env.reset(seed)
    while owed.any():
        if video:
            video.film(env.render)
        step = env.step(network.to_env(np, network.mode(np, policy.tensors, obs["policy"])))
        obs = step.obs
        age += 1
        for episode in tally.add(stack([step])):
            age[episode.env] = 0
            video = None if episode.env == 0 else video
            if owed[episode.env]:
                owed[episode.env] -= 1
                played.append(episode)
        if env.episode_length is None and age.max() > ENDLESS_STEPS:
            raise InputError(
                f"an episode has not ended in {ENDLESS_STEPS:,} steps. Give env.episode_length=N"
            )
    return played


def summarize(episodes: list[Episode]) -> dict[str, Any]:
    returns = np.array([episode.episode_return for episode in episodes])
    summary = {
        "episodes": len(episodes),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(np.mean([episode.length for episode in episodes])),
        "diverged": sum(episode.diverged for episode in episodes),
    }
    return summary | mean_figures([episode.figures for episode in episodes])
