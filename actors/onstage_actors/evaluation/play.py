"""Playing whole episodes with a policy's deterministic actions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from onstage_actors.collect.episodes import ENDLESS_STEPS, Episode, EpisodeTally
from onstage_actors.collect.real_time import RealTimeCollector
from onstage_actors.collect.rollout import Published, stack
from onstage_actors.evaluation.video import VideoWriter
from onstage_actors.policy.inference import Network, forget
from onstage_actors.process.watchdog import Watchdog
from onstage_envs.env import Env
from onstage_envs.realtime.contract import Devices
from onstage_protos.data.episode_metrics import mean_metrics
from onstage_protos.data.observations import can_cast
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import describe_actions
from onstage_protos.data.specs import RAW_OBSERVATIONS, EnvSpec
from onstage_protos.runtime.errors import InputError, OnstageError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, DEVICE_FAULTS, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance


def require_fit(policy: PolicyData, spec: EnvSpec) -> None:
    theirs = (str(spec.observations["policy"]), describe_actions(spec.action, spec.agents))
    ours = (str(policy.observation), describe_actions(policy.action, policy.agents))
    if ours != theirs:
        raise InputError(
            "the policy takes {} and gives {}, but the env gives {} and takes {}".format(
                *ours, *theirs
            )
        )
    if policy.masked and not spec.masked:
        raise InputError(
            "the policy was trained with action masks turned on, and this env gives "
            "no mask. See env.action_mask"
        )
    for name, part in spec.parts("policy").items():
        taken = policy.graph.inputs.get(name)
        if taken and part.kind == "box" and not can_cast(part.dtype, taken.dtype):
            raise InputError(
                f"the policy takes {part} of {taken.dtype}, but the env gives {part.dtype}"
            )
    if RAW_OBSERVATIONS in spec.controller and RAW_OBSERVATIONS not in policy.controller:
        raise InputError(
            "the env has NormalizeObservation, and the policy has none of its statistics: it was "
            "trained on another env, or by a release that lost them. Train again, or name the env "
            "without that wrapper if the policy was trained without it"
        )


def play(
    env: Env,
    policy: PolicyData,
    episodes: int,
    seed: int,
    video: VideoWriter | None = None,
    on_step: Callable[[], None] = lambda: None,
) -> list[Episode]:
    """Plays `episodes`, split evenly over the envs: the first to finish would be the shortest.

    Args:
        video: films the first episode.
        on_step: called before each step.
    """
    require_fit(policy, env.spec)
    network, tally = Network(policy), EpisodeTally(env.count)
    episodes_left = np.bincount(np.arange(episodes) % env.count, minlength=env.count)
    age = np.zeros(env.count, int)
    played: list[Episode] = []
    obs, state, ended = env.reset(seed), None, np.zeros(env.count, bool)
    while episodes_left.any():
        if video:
            video.film(env.render)
        action, next_state = network.act(policy.weights, obs, state)
        is_pause = env.is_paused
        on_step()
        step = env.step(action)
        # A pause only resets the envs that have ended. The others see their observations again.
        state = forget(state, ended) if is_pause else forget(next_state, ended | ~step.valid)
        obs, ended = step.obs, step.terminated | step.truncated
        age += 1
        for episode in tally.add(stack([step]), np.arange(env.count)):
            age[episode.env] = 0
            if episode.env == 0:
                video = None
            if episodes_left[episode.env]:
                episodes_left[episode.env] -= 1
                played.append(episode)
        if env.episode_length is None and age.max() > ENDLESS_STEPS:
            raise InputError(
                f"an episode has not ended in {ENDLESS_STEPS:,} steps. Give env.episode_length=N"
            )
    return played


def play_live(devices: Devices, policy: PolicyData, episodes: int) -> tuple[list[Episode], float]:
    """As `play`, in real time. Also returns the share of ticks that were late."""
    require_fit(policy, devices.spec)
    collector, tally = RealTimeCollector(devices, Watchdog(None)), EpisodeTally(devices.count)
    published, clock = Published(0, policy, Guidance(deterministic=True)), Stopwatch(ACTOR_PHASES)
    episodes_left = np.bincount(np.arange(episodes) % devices.count, minlength=devices.count)
    played: list[Episode] = []
    collector.reset(0)
    while episodes_left.any():
        rollout = collector.collect(lambda: published, 1, clock)
        for fault, happened in DEVICE_FAULTS.items():
            if collector.counts()[fault]:
                raise OnstageError(f"a device {happened} during the evaluation, so it has no score")
        for episode in tally.add(rollout.steps, rollout.envs):
            if episodes_left[episode.env]:
                episodes_left[episode.env] -= 1
                played.append(episode)
    return played, collector.late_ticks / collector.ticks


def summarize(episodes: list[Episode]) -> dict[str, Any]:
    returns = np.array([episode.episode_return for episode in episodes])
    summary = {
        "episodes": len(episodes),
        "return_mean": float(returns.mean()),
        "return_std": float(returns.std()),
        "length_mean": float(np.mean([episode.length for episode in episodes])),
        "diverged": sum(episode.diverged for episode in episodes),
    }
    return summary | mean_metrics([episode.metrics for episode in episodes])
