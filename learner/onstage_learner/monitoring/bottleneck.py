"""One sentence on what holds a run back, and what to do about it."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from onstage_learner.monitoring.pace import share

_MUCH = 0.25
_TOO_LATE = 0.01


def name_bottleneck(
    phases: Mapping[str, float],
    stale: float,
    actors: Sequence[Mapping[str, Any]],
    shards: Mapping[str, str],
    algo_keys: Collection[str] = (),
) -> str:
    """Faults are named before imbalances. The sentence holds no text that an actor sent.

    Args:
        phases: the learner's recent time in each phase.
        stale: the share of recent snippets that were too old to use.
        actors: the status's rows.
        shards: each shard's state.
        algo_keys: the settings that the run's algorithm has.
    """
    connected = [actor for actor in actors if actor["state"] == "connected"]
    if not connected:
        return "No actor is connected: start one with the command that the learner printed."
    if shards and "up" not in shards.values():
        return "No replay shard is up: start `onstage replay` at each --replay address."
    if not (total := sum(phases.values())):
        return "The learner is starting: wait a few seconds."
    devices = [actor["device"] for actor in connected if actor.get("device")]
    if any(device["state"] == "stopped" for device in devices):
        return "A device is stopped: its actor's output says why."
    if (late := max(actor["late_share"] or 0 for actor in connected)) >= _TOO_LATE:
        return (
            f"A real-time actor is late for {late:.0%} of its ticks: give it fewer devices, a "
            "quieter machine, or real-time priority."
        )
    if stale >= _MUCH:
        return f"{stale:.0%} of snippets are too old to use: the log names their actors."
    spent = {phase: share(seconds, total) for phase, seconds in phases.items()}
    if spent["checkpoint"] >= _MUCH:
        return (
            f"The learner saves checkpoints {spent['checkpoint']:.0%} of the time: raise "
            "run.checkpoint_seconds, or use a faster disk."
        )
    simulating = [actor["busy_share"] for actor in connected if actor["late_share"] is None]
    idle = 1 - fmean(simulating or [1])
    if min(spent["waiting"], idle) >= _MUCH:
        return (
            f"The learner waits {spent['waiting']:.0%} of the time, and actors {idle:.0%}: check "
            "the network, or turn run.lockstep off."
        )
    if spent["waiting"] >= _MUCH:
        return f"The learner waits for data {spent['waiting']:.0%} of the time: add actors."
    if idle >= _MUCH:
        lower = [f", or lower algo.{key}" for key in ("epochs", "replay_ratio") if key in algo_keys]
        return (
            f"Actors wait for the learner {idle:.0%} of the time: give the learner a GPU or more "
            f"run.threads{''.join(lower)}."
        )
    return "The learner and the actors are both busy: to go faster, give both more hardware."
