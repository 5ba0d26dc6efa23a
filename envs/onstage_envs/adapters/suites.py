"""Installed packages of envs, whose ids Gymnasium knows only once they have been imported."""

import importlib
import importlib.metadata
import importlib.util
import re
from pathlib import Path

_KNOWN = {
    r"ALE/|\w+NoFrameskip-": "ale_py",
    r"MiniGrid-|BabyAI-": "minigrid",
    r"MiniWorld-": "miniworld",
    r"dm_control/|bsuite/": "shimmy",
    r"Meta-World/": "metaworld",
    r"Fetch|Hand(Reach|Manip)|AdroitHand|(Ant|Point)Maze_|FrankaKitchen": "gymnasium_robotics",
    r"Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)": "panda_gym",
    r"(highway|merge|roundabout|parking|intersection|racetrack)-": "highway_env",
}
"""The id prefixes of well-known suites. Any other package is imported only if the user names it."""


def _known_suite(env_id: str) -> str | None:
    return next((module for prefix, module in _KNOWN.items() if re.match(prefix, env_id)), None)


def installed_suite(env_id: str) -> str | None:
    module = _known_suite(env_id)
    return module if module and importlib.util.find_spec(module) else None


def advice_on_suites(env_id: str) -> str:
    """Advice on what to write or install for an id that Gymnasium does not know. May be empty."""
    if (known := _known_suite(env_id)) and not installed_suite(env_id):
        return f" Such ids come from the package {known}, which is not installed."
    if module := _package_that_mentions(env_id):
        return f" The installed package {module} seems to register it: write '{module}:{env_id}'."
    return ""


def _package_that_mentions(env_id: str) -> str | None:
    """Searches the source of packages that depend on Gymnasium for the id, without running it."""
    name = re.fullmatch(r"(?:(?P<namespace>[\w.-]+)/)?(?P<stem>[\w.-]+)-v\d+", env_id)
    if not name:
        return None
    # Ids are often put together in a loop, so a namespace or a name with no version will do.
    prefix = f"{name['namespace']}/" if name["namespace"] else f"{name['stem']}-v"
    quoted = re.compile(f"[\"']{re.escape(prefix)}".encode())
    for package in importlib.metadata.distributions():
        if not any(re.match(r"gymnasium\b", each) for each in package.requires or ()):
            continue
        for file in package.files or ():
            path = Path(file.locate())
            if file.suffix == ".py" and file.parts[0] != ".." and path.is_file():
                source = path.read_bytes()
                if re.search(rb"\bregister\(", source) and quoted.search(source):
                    return file.parts[0].removesuffix(".py")
    return None
