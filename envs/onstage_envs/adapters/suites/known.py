"""Installed packages of envs, whose ids Gymnasium knows only once they have been imported."""

import importlib
import importlib.metadata
import importlib.util
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from onstage_envs.adapters.suites.repairs import import_dm_control, register_minatar

_ATARI_GAMES_OF_GYM = (
    "Adventure|AirRaid|Alien|Amidar|Assault|Asterix|Asteroids|Atlantis|BankHeist|BattleZone|"
    "BeamRider|Berzerk|Bowling|Boxing|Breakout|Carnival|Centipede|ChopperCommand|CrazyClimber|"
    "Defender|DemonAttack|DoubleDunk|ElevatorAction|Enduro|FishingDerby|Freeway|Frostbite|Gopher|"
    "Gravitar|Hero|IceHockey|Jamesbond|JourneyEscape|Kangaroo|Krull|KungFuMaster|MontezumaRevenge|"
    "MsPacman|NameThisGame|Phoenix|Pitfall|Pong|Pooyan|PrivateEye|Qbert|Riverraid|RoadRunner|"
    "Robotank|Seaquest|Skiing|Solaris|SpaceInvaders|StarGunner|Tennis|TimePilot|Tutankham|UpNDown|"
    "Venture|VideoPinball|WizardOfWor|YarsRevenge|Zaxxon"
)
_ATARI = rf"ALE/|({_ATARI_GAMES_OF_GYM})(NoFrameskip)?-v[04]$"


class _Suite(NamedTuple):
    """Its ids start with a match of `prefix`, and importing `module` registers them."""

    prefix: str
    module: str
    extra: str = ""
    """Onstage's extra that installs it."""
    also_needs: tuple[str, ...] = ()
    prepare: Callable[[], None] = lambda: None

    def missing(self) -> list[str]:
        packages = (self.module, *self.also_needs)
        return [package for package in packages if not importlib.util.find_spec(package)]


_KNOWN = (
    _Suite(_ATARI, "ale_py", "atari"),
    _Suite("MinAtar/", "minatar", "minatar", prepare=register_minatar),
    _Suite("MiniGrid-|BabyAI-", "minigrid", "minigrid"),
    _Suite("popgym-", "popgym", "popgym"),
    _Suite("dm_control/", "shimmy", "dm-control", ("dm_control",), import_dm_control),
    _Suite(
        "Fetch|Hand(Reach|Manip)|AdroitHand|(Ant|Point)Maze_|FrankaKitchen",
        "gymnasium_robotics",
        "robotics",
    ),
    _Suite("MiniWorld-", "miniworld"),
    _Suite("bsuite/", "shimmy"),
    _Suite("Meta-World/", "metaworld"),
    _Suite("Panda(Reach|Push|Slide|PickAndPlace|Stack|Flip)", "panda_gym"),
    _Suite("(highway|merge|roundabout|parking|intersection|racetrack)-", "highway_env"),
)
"""Any other package is imported only if the user names it."""


def is_atari(env_id: str) -> bool:
    return re.match(_ATARI, env_id.removeprefix("ale_py:")) is not None


def _known_suite(env_id: str) -> _Suite | None:
    return next((suite for suite in _KNOWN if re.match(suite.prefix, env_id)), None)


def register_suite(env_id: str) -> None:
    """Has the id's suite register its ids with Gymnasium, if it is well known and installed."""
    suite = _known_suite(env_id)
    if suite and not suite.missing():
        suite.prepare()
        importlib.import_module(suite.module)


def advice_on_suites(env_id: str) -> str:
    """Advice on what to write or install for an id that Gymnasium does not know. May be empty."""
    if suite := _known_suite(env_id):
        if not (missing := suite.missing()):
            return ""
        remedy = f": pip install 'onstage[{suite.extra}]'" if suite.extra else "."
        return f" Such ids come from the package {missing[-1]}, which is not installed{remedy}"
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
