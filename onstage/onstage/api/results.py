"""Using what a run has learned: evaluate and export."""

import contextlib
import os
from functools import partial
from pathlib import Path
from typing import Any

from onstage.api.env_names import portable_id
from onstage.api.experiments.seed_folder import SeedFolder
from onstage.api.experiments.summary import evaluate_each
from onstage.api.policies import own_policy, read_policy
from onstage.api.policy_limits import limits_among, with_stated_limits
from onstage.api.script_state import running_here
from onstage.config import stable_baselines3
from onstage.config.named_code import require_named
from onstage.config.sources import Tree, read_for_acting, sections
from onstage.config.yaml_text import read_keywords
from onstage_actors.collect.real_time_priority import keeping_time
from onstage_actors.evaluation import matches
from onstage_actors.evaluation.play import play, play_live, summarize
from onstage_actors.evaluation.video import VideoWriter, check_video_path
from onstage_actors.policy.onnx_export import to_onnx
from onstage_envs.env import EnvSettings, Evaluation
from onstage_envs.realtime.limited_env import within_limits
from onstage_envs.realtime.settings import DeviceSettings
from onstage_envs.registry import overlay_env
from onstage_protos.data.device_limits import LIMIT_KEYS
from onstage_protos.data.policy import PolicyData
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.folders import PathLike, require_writable, user_path
from onstage_protos.runtime.settings import merge
from onstage_protos.runtime.user_code import find_code, names_code

_MAX_EPISODES = 1_000_000


def policy_and_env(run_dir: PathLike, changes: Tree) -> tuple[PolicyData, EnvSettings, int]:
    """A run's policy, its env's settings for evaluation with `changes`, and its `actor.envs`."""
    policy, folder = read_policy(run_dir)
    if folder.config.exists():
        config = read_for_acting(folder.config)
        base, envs = config.env.model_dump(), config.actor.envs
        require_named({"env": base}, {"env": changes}, folder.config)
        base["id"] = portable_id(base["id"])
    elif "id" in changes:
        base, envs = {"id": changes["id"]}, 1
    else:
        raise InputError(f"there is no {folder.config} to name the env. Give env.id=NAME")
    settings = overlay_env(base, changes).for_agents(several=bool(policy.agents))
    return policy, settings.for_evaluation(list(changes)), envs


def evaluate(
    run_dir: PathLike,
    *,
    episodes: int | None = None,
    seed: int = 0,
    video: PathLike | None = None,
    picture: PathLike | None = None,
    against: PathLike | matches.Script | None = None,
    **overrides: Any,
) -> dict[str, Any]:
    """Evaluates a trained policy with deterministic actions, like `onstage eval`.

    It moves real hardware only if `overrides` names `device.driver` or `device.port`.

    Args:
        run_dir: A run folder, a policy or checkpoint file, a population's folder (for its best
            member), or a folder of seeds.
        episodes: The number of episodes. The default is 10, but 100 in a match, and the whole test
            on terrain and in Pong-Duel.
        seed: The seed for the envs.
        video: An `.mp4`, `.webm` or `.gif` file, for up to two minutes of the first episode.
        picture: A `.png` file, for the scores on the terrain course.
        against: The opponent in a two-player game: a run, `"random"`, `"file.py:function"`, or a
            function from an observation and its action mask (or None) to an action.
        **overrides: `env` and `device` settings, as in `env={"episode_length": 500}`.

    Returns:
        The object that `onstage eval --json` prints. For one policy, it has `episodes`,
            `return_mean`, `return_std`, `length_mean`, `diverged` and the env's own metrics. For a
            folder of seeds, it has each result under `seeds`, and statistics under `return`.

    Raises:
        InputError: There is no policy, it does not fit the env, or an argument is invalid.
    """
    for name in overrides:
        if hint := stable_baselines3.EVALUATE.get(name):
            raise InputError(f"evaluate takes no {name}. {hint}")
    if episodes is not None and not 1 <= episodes <= _MAX_EPISODES:
        raise InputError(f"--episodes must be from 1 to {_MAX_EPISODES:,}, not {episodes}")
    if not 0 <= seed < 2**63:
        raise InputError(f"--seed must be from 0 to 2^63 - 1, not {seed}")
    if (seeds := SeedFolder(user_path(run_dir))).exists and not (video or picture):
        options: dict[str, Any] = {"episodes": episodes, "seed": seed, "against": against}
        return evaluate_each(seeds, partial(evaluate, **options, **overrides))
    given = sections(read_keywords(overrides), allowed=("env", "device"))
    changes = given.get("env", {})
    if device := _device_to_score_on(run_dir, given.get("device", {})):
        if against is not None:
            raise InputError("--against needs an env with two agents, so it can't run on a device")
        if video or picture:
            raise InputError(
                "a device can't be filmed. Give device.driver=null to use the simulator instead"
            )
        return _evaluate_on(device, run_dir, changes, episodes or Evaluation().episodes)
    if isinstance(changes.get("id"), str):
        changes["id"] = portable_id(changes["id"])
    policy, settings, envs = policy_and_env(run_dir, changes)
    policy = with_stated_limits(policy, limits_among(given.get("device", {})))
    usual = settings.evaluation()
    if against is not None:
        rival, usual = _find_rival(against), Evaluation(matches.GAMES)
        settings = settings.for_a_match()
    episodes, envs = episodes or usual.episodes, usual.envs or envs
    drawn = _picture_path(run_dir, picture, usual.picture, whole=episodes >= usual.episodes)
    film = user_path(video).absolute() if video else None  # The env may go to another folder.
    if film:
        check_video_path(film)

    with contextlib.ExitStack() as stack:
        if settings.real_time:
            if film:
                raise InputError("--video films the simulator, not a live env. Set env.backend=cpu")
            devices = settings.connect(min(episodes, envs), seed)
            stack.callback(devices.close)
            stack.enter_context(keeping_time())
            played, late_share = play_live(devices, policy, episodes)
            return summarize(played) | {"late_share": late_share}
        stack.enter_context(running_here(settings, seed))
        env = settings.build(min(episodes, envs), render=film is not None)
        stack.callback(env.close)
        writer = VideoWriter(film, env.steps_per_second) if film else None
        if writer:
            stack.callback(writer.close)
        if against is not None:
            played = play(matches.set_against(env, rival, seed), policy, episodes, seed, writer)
            return summarize(played) | matches.count_outcomes(played)
        played = play(within_limits(env, policy), policy, episodes, seed, writer)
    result = summarize(played) | settings.report([episode.metrics for episode in played], drawn)
    result["picture"] = drawn and str(drawn)
    return {name: value for name, value in result.items() if value is not None}


def _find_rival(against: PathLike | matches.Script) -> PolicyData | matches.Script | None:
    if callable(against):
        return against
    if against == "random":
        return None
    if str(against).endswith(".py"):
        raise InputError(f"--against needs the script's function too, as in {against}:move")
    if user_path(against).exists() or not names_code(str(against)):
        return read_policy(against)[0]
    if not callable(script := find_code(str(against))):
        raise InputError(f"--against is '{against}', and there is no such function")
    return script


def _device_to_score_on(run_dir: PathLike, changes: Tree) -> DeviceSettings | None:
    """The device to evaluate on, or None for the simulator.

    A run's emulated device is used by default. Real hardware moves only if the command names it.
    """
    config = read_policy(run_dir)[1].config
    stored = {}
    if config.exists():  # Its limits are left out, because the policy carries them.
        stored = read_for_acting(config).device.model_dump(exclude=set(LIMIT_KEYS))
    device = DeviceSettings.parse("device", merge(stored, changes))
    unnamed = any(changes.get(key, "") is None for key in ("driver", "port"))
    asked = changes.get("driver") or changes.get("port")
    if not (asked or (device.emulated and not unnamed)):
        return None
    require_named({"device": stored}, {"device": changes}, config)
    return device


def _evaluate_on(
    device: DeviceSettings, run_dir: PathLike, changes: Tree, episodes: int
) -> dict[str, Any]:
    from onstage.launch.device_session import session_on

    policy, folder = read_policy(run_dir)
    length = None
    if folder.config.exists():
        stored = read_for_acting(folder.config).env.model_dump()
        length = overlay_env(stored, changes).for_evaluation(list(changes)).episode_length
    summary: dict[str, Any] = {}
    with session_on(device, policy, None, None, episodes, summary) as session:
        session.deploy(policy, None, length)
    return summary


def _picture_path(
    run_dir: PathLike, given: PathLike | None, usual: str | None, whole: bool
) -> Path | None:
    """Where to draw the scores. After a `whole` test the default is in the run folder."""
    if given is None:
        folder = user_path(run_dir)
        if usual and whole and folder.is_dir() and os.access(folder, os.W_OK):
            return folder / usual
        return None
    if usual is None:
        raise InputError(
            "--picture draws the scores on the terrain course, and this env has no such picture. "
            "To see an episode, use --video"
        )
    return require_writable(user_path(given), "a picture", [".png"])


def export(run_dir: PathLike, onnx: PathLike, agent: str | int | None = None) -> None:
    """Writes a trained policy as an ONNX file, like `onstage export --onnx`.

    The graph maps a batch of unnormalized observations to deterministic actions. It applies a
    device's bounds on the action. Your own control loop must apply `slew` and `state_limits`, which
    are in the file's `controller` metadata.

    Args:
        run_dir: A run folder, a policy or checkpoint file, or a population's folder (for its best
            member).
        onnx: The file to write. An existing file is overwritten only if its name ends in `.onnx`.
        agent: Export only this agent's policy. Give its name, or its number if the agents have no
            names.

    Raises:
        InputError: There is no such policy or agent, or the file can't be written.
    """
    policy = own_policy(run_dir, agent)
    path = user_path(onnx)
    if path.is_dir() or (path.exists() and path.suffix != ".onnx"):
        raise InputError(f"{path} exists and is not an .onnx file, so it is left as it is")
    try:
        write_atomically(path, to_onnx(policy))
    except OSError as error:
        raise InputError(f"can't write {path}: {error.strerror}") from None
