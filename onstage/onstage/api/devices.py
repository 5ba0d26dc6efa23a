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
    """Does what `onstage actor` does with a device, and returns what it would print.

    Ctrl-C stops the device, and then raises KeyboardInterrupt.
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
        raise InputError("give a learner's HOST:PORT, or to run without one, --policy or --record")
    for flag, limit in (("--episodes", episodes), ("--seconds", seconds)):
        if limit is not None and not 0 < limit < math.inf:
            raise InputError(f"{flag} must be above 0, not {limit}")
    given = sections(overrides, allowed=("device", "actor", "env"))
    env = given.get("env", {})
    actor = ActorSettings.parse("actor", given.get("actor", {}))
    allowed_env_keys = set() if address else {"episode_length"}
    if wrong := sorted(env.keys() - allowed_env_keys):
        whose = "the learner's" if address else "the policy's"
        raise InputError(f"'env.{wrong[0]}' can't be set on a device, whose task is {whose}")
    if (actor.processes or 1) != 1:
        raise InputError("a device has one actor, so --processes can't go with it")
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
