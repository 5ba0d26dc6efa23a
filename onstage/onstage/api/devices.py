"""Running a device from this process: for a learner, or with a policy and no learner."""

import math
from typing import Any

from onstage.api.policies import read_policy
from onstage.config.sources import Tree, sections
from onstage.config.yaml_text import read_keywords
from onstage.launch.device_session import session_on
from onstage_actors.client.connection import Connection
from onstage_actors.settings import ActorSettings
from onstage_envs.realtime.driver import Driver
from onstage_envs.realtime.no_simulator import NoSimulator
from onstage_envs.realtime.settings import DeviceSettings
from onstage_protos.rpc.addresses import Address
from onstage_protos.rpc.tokens import check_token
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import PathLike, user_path


def run_device(
    driver: Driver | None = None,
    address: str | None = None,
    *,
    token: str | None = None,
    policy: PathLike | None = None,
    record: PathLike | None = None,
    episodes: int | None = None,
    seconds: float | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Drives a device in the calling process, as `onstage actor` does.

    Give `address` to train with a learner. To run without a learner, give `policy`, `record` or
    both. With neither `episodes` nor `seconds`, the device runs until Ctrl-C.

    Args:
        driver: An instance of your driver. If it is None, the `device` settings name the device.
        address: The learner's `HOST:PORT`.
        token: The learner's token, if it requires one.
        policy: A policy file, a checkpoint or a run folder. The device applies its deterministic
            actions.
        record: A folder to record the device's steps in, for use as `algo.demos`.
        episodes: Stop after this many episodes.
        seconds: Stop after this many seconds.
        **overrides: Settings of the `device` and `actor` sections, such as `device={"slew": 4}`.
            Without a learner, `env={"episode_length": 500}` is allowed too.

    Returns:
        The summary that `onstage actor` prints: `steps`, `ticks`, `late_share`, and the jitter and
            round trip in seconds. If episodes finished without a learner, it also has the metrics
            of `evaluate`, such as `return_mean`.

    Raises:
        InputError: If an argument or a setting is wrong, or the policy does not fit the device.
        OnstageError: If the device gives NaN or infinity, or the recording is full.
        KeyboardInterrupt: After Ctrl-C. The device is stopped first.
    """
    summary: dict[str, Any] = {}
    settings = read_keywords(overrides)
    drive(driver, address, token, policy, record, episodes, seconds, settings, summary)
    return summary


def drive(
    driver: Driver | None,
    address: str | None,
    token: str | None,
    policy: PathLike | None,
    record: PathLike | None,
    episodes: int | None,
    seconds: float | None,
    overrides: Tree,
    summary: dict[str, Any],
) -> None:
    """Runs the device. Its results go in `summary`, so that they survive Ctrl-C."""
    if bool(address) == bool(policy or record):
        raise InputError(
            "give either a learner's HOST:PORT to train, or --policy or --record to run without a "
            "learner"
        )
    for flag, limit in (("--episodes", episodes), ("--seconds", seconds)):
        if limit is not None and not 0 < limit < math.inf:
            raise InputError(f"{flag} must be above 0, not {limit}")
    given = sections(overrides, allowed=("device", "actor", "env"))
    env = given.get("env", {})
    actor = ActorSettings.parse("actor", given.get("actor", {}))
    allowed_env_keys = set() if address else {"episode_length"}
    if wrong := sorted(env.keys() - allowed_env_keys):
        whose = "the learner's" if address else "the policy's"
        raise InputError(
            f"'env.{wrong[0]}' can't be set on a device, which uses {whose} env settings"
        )
    if (actor.processes or 1) != 1:
        raise InputError("a device is driven by a single actor process. Remove --processes")
    length = NoSimulator.parse("env", {"id": "device", **env}).episode_length
    named = {"name": type(driver).__name__} if driver else {}
    weights = read_policy(policy)[0] if policy else None
    settings = DeviceSettings.parse("device", named | given.get("device", {}))
    link = Connection(Address.parse_remote(address), check_token(token)) if address else None

    with session_on(settings, weights, driver, seconds, episodes, summary) as session:
        if link:
            session.train(link, actor.name or settings.label)
        else:
            session.deploy(weights, user_path(record) if record else None, length)
