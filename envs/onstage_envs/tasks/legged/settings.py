"""The `env` section for the legged robots' tasks. It imports no physics."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from onstage_envs.physics.settings import TaskSettings
from onstage_envs.physics.task import Task
from onstage_envs.registry import find_builder
from onstage_envs.tasks.legged import defaults
from onstage_envs.tasks.legged.loading import menagerie
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE, NEEDS
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Share, as_list, elsewhere, merge

FINE_STEP, FINE_SUBSTEPS = 0.004, 5
"""The physics of an evaluation. Training may take fewer, longer steps."""
CONTROL_STEP = FINE_STEP * FINE_SUBSTEPS
GRACE_SECONDS = 2.0
USUAL_HEIGHT = 0.13
"""The standing height of a robot of size 1, in m."""

ROBOTS = {path.stem: path for path in sorted(Path(__file__).with_name("robots").glob("*.xml"))}


def _low_to_high(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise ValueError("a range goes from low to high")
    return span


def _check_per_joint(given: Any, least: float, may_equal: bool) -> Any:
    """Pydantic would report each form that the value does not have, so check it by hand."""
    values = list(given.values()) if isinstance(given, Mapping) else as_list(given)
    if not values or not all(type(x) in (int, float) and math.isfinite(x) for x in values):
        raise ValueError("give a number, a list of them, or numbers by the joints' names")
    if min(values) < least or (min(values) == least and not may_equal):
        raise ValueError(f"it must be {'at least' if may_equal else 'greater than'} {least:g}")
    return given


def _per_joint(least: float, may_equal: bool = False, or_a_name: bool = False) -> BeforeValidator:
    def check(given: Any) -> Any:
        is_exempt = given is None or (or_a_name and isinstance(given, str))
        return given if is_exempt else _check_per_joint(given, least, may_equal)

    return BeforeValidator(check)


def _as_pair(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Span = Annotated[tuple[float, float], BeforeValidator(_as_pair), AfterValidator(_low_to_high)]
PerJoint = float | tuple[float, ...] | dict[str, float] | None
"""For all joints, for a leg's, for each, or by name. A name may have wildcards, as in `*_knee`."""

_REWARDS = "The scale of each term. The reward is their sum, times the control step."
_POLICY = "The policy's observation, in order."
_CRITIC = "What the critic sees besides, with no noise."
_DELAY = "Targets reach the servos one step late, unless latency is set."
_HEIGHT = "How high it should stand, in m, for a robot of size 1. null: {:g}, if it can."


class LeggedSettings(TaskSettings):
    LOCAL: ClassVar[set[str]] = {"backend", "robot"}
    MUTABLE = ("rewards",)
    HEIGHTS: ClassVar[tuple[float, float]] = (USUAL_HEIGHT, USUAL_HEIGHT)
    """The default range of `height`, for a robot that can walk at both ends."""
    STRIDE_SCALE: ClassVar[float] = 0.5
    """The default `action_scale` of the joints that swing a leg, for a servo of usual stiffness."""

    robot: str = Field(
        "fourbar", description="An MJCF or URDF file, a name such as go2, fourbar or serial."
    )
    base: str | None = Field(None, description="Its base's body. null: the root of its joints.")
    feet: Names = Field((), description="Its feet's geoms. Empty: those at the ends of its legs.")
    home: Annotated[str | PerJoint, _per_joint(-math.inf, or_a_name=True)] = Field(
        None,
        description="A keyframe, angles, or search. null: its own keyframe, or else a search.",
    )
    upper_body: Literal["held", "driven"] = Field(
        "held", description="Whether joints outside the legs stay at home, or take actions too."
    )
    kp: Annotated[PerJoint, _per_joint(0)] = Field(
        None, description="Servo stiffness. null: the model's, or for torque motors 3 x its mass."
    )
    kd: Annotated[PerJoint, _per_joint(0, may_equal=True)] = Field(
        None, description="Servo damping. null: the model's, in its servos or joints, or kp / 40."
    )
    max_torque: Annotated[PerJoint, _per_joint(0)] = Field(
        None, description="In Nm. null: the model's, or 3 x its mass."
    )
    armature: Annotated[PerJoint, _per_joint(0, may_equal=True)] = Field(
        None, description="A rotor's inertia at its joint. null: the model's, or from its torque."
    )
    joint_limits: dict[str, Span] | None = Field(
        None, description="Ranges in radians, by the joints' names, in place of the model's."
    )
    size: PositiveFloat | None = Field(
        None, description="Scales the base's heights. null: its height in that pose, over 0.13 m."
    )
    gait_scale: PositiveFloat | None = Field(
        None, description="Steps are timed for legs this many times 0.335 m. null: by its own."
    )
    quick_if_tall: bool = Field(
        True, description="Halves that default if it is tall, on 4 legs. High steps need longer."
    )
    slow_walk: bool | None = Field(
        None, description="Slow gaits are a walk, not a trot. null: unless it is tall or a biped."
    )
    mark_time: bool | None = Field(
        None, description="A command of zero means stepping on the spot. null: if it is a biped."
    )
    sag_offset: bool = Field(
        True, description="The stance's targets make up for how far servos give under its weight."
    )
    self_collision: bool = Field(
        True, description="Its legs collide with each other and its trunk."
    )
    substeps: int | None = Field(
        None, ge=1, le=100, description="Physics steps in 20 ms. null: as few as its servos allow."
    )
    cone: Literal["pyramidal", "elliptic"] | None = Field(
        None, description="MuJoCo's friction cone. null: the model's."
    )
    solver_iterations: int = Field(10, ge=2, le=100, description="Newton's, at most, in each step.")

    stagger: bool = Field(
        False, description="Cut first episodes short, so that a batch has all stages of one."
    )
    policy_sees: Names = Field(description=_POLICY, min_length=1)
    critic_sees: Names = Field(description=_CRITIC)
    privileged: bool = Field(
        False, description="The policy sees critic_sees too. It is for a teacher, in simulation."
    )
    noise: NonNegativeFloat = Field(1.0, description="Scales the noise on the policy's senses.")
    action_scale: Annotated[PerJoint, _per_joint(0)] = Field(
        None, description="Radians for an action of 1. null: by each joint's role and stiffness."
    )
    action_delay: bool = Field(False, description=_DELAY)
    rewards: dict[str, float] = Field(description=_REWARDS, json_schema_extra=elsewhere("scales"))
    fall_height: NonNegativeFloat = Field(
        0.06, description="A base under this has fallen. It is lowered for a robot that sags."
    )
    fall_tilt_deg: float = Field(66.0, gt=0, le=180, description="So has one tilted past this.")
    randomize: dict[str, bool] = Field(
        defaults.RANDOMIZE, description="What differs between envs. false turns all of it off."
    )

    bundles: Annotated[tuple[Literal["movement", "terrain"], ...], BeforeValidator(as_list)] = (
        Field((), description="Named sets of options, under any that are given: movement, terrain.")
    )
    latency: int = Field(
        0,
        ge=0,
        le=FINE_SUBSTEPS,
        description="Each episode delays targets by up to this many 4 ms.",
    )
    encoder: NonNegativeFloat = Field(
        0.0, le=0.5, description="Each episode puts each encoder off by up to this many radians."
    )
    symmetry: bool = Field(False, description="Half the envs show the policy a mirrored world.")
    real_pose_ref: bool = Field(
        False, description="Judge pose and height by how it really stands, so that sag is free."
    )
    action_filter: float = Field(
        0.0, ge=0, lt=1, description="The share of the last filtered action that is kept."
    )
    max_toggle_deg: PositiveFloat | None = Field(
        None, description="End the episode when a linkage opens past this."
    )
    orientation_tol_deg: float = Field(0.0, ge=0, le=90, description="Tilt up to this is free.")

    @classmethod
    def unbundle(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        bundled: dict[str, Any] = {}
        for name in as_list(values.get("bundles")):
            bundled = merge(bundled, defaults.BUNDLES.get(str(name), {}))
        # A bundle serves every task, so drop the options and reward terms that this task lacks.
        bundled = {key: value for key, value in bundled.items() if key in cls.model_fields}
        if "rewards" in bundled:
            terms = cls.model_fields["rewards"].default
            scales = bundled["rewards"]
            bundled["rewards"] = {term: scales[term] for term in scales if term in terms}
        if isinstance(values.get("randomize"), bool):
            values = {**values, "randomize": dict.fromkeys(defaults.RANDOMIZE, values["randomize"])}
        return merge(bundled, values)

    @field_validator("rewards", "randomize", "pure_commands", check_fields=False)
    @classmethod
    def _merge_with_defaults(cls, given: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        known = cls.model_fields[info.field_name or ""].default
        for name in given.keys() - known.keys():
            hint = suggestion(name, known) or f" It has {', '.join(known)}."
            raise ValueError(f"it has no '{name}'.{hint}")
        return known | given

    @field_validator("joint_limits")
    @classmethod
    def _in_radians(cls, ranges: dict[str, Span] | None) -> dict[str, Span] | None:
        if any(
            max(map(abs, span)) > 4 * math.pi or span[0] == span[1]
            for span in (ranges or {}).values()
        ):
            raise ValueError("each range is a low and a higher angle, in radians")
        return ranges

    @field_validator("robot")
    @classmethod
    def _name_or_absolute_path(cls, robot: str) -> str:
        if robot in ROBOTS:
            return robot
        if Path(robot).suffix:
            return str(user_path(robot).absolute())
        if name := menagerie.full_name(robot):
            return name
        known = [*ROBOTS, *menagerie.names()]
        hint = suggestion(robot, known) or f" There are {', '.join(known)}."
        raise ValueError(f"it is neither a robot's name nor an .xml or .urdf file.{hint}")

    @model_validator(mode="after")
    def _check_observations(self) -> Self:
        for key in ("policy_sees", "critic_sees"):
            for name in getattr(self, key):
                if not (entry := CATALOGUE.get(name)):
                    hint = suggestion(name, CATALOGUE) or f" There are {', '.join(CATALOGUE)}."
                    raise ValueError(f"env.{key} names '{name}', which can't be observed.{hint}")
                if key == "policy_sees" and not entry.on_hardware:
                    raise ValueError(
                        f"env.policy_sees names '{name}', which only a simulator knows. It can go "
                        "in env.critic_sees"
                    )
                if entry.task not in (None, self.FAMILY):
                    raise ValueError(f"env.{key} names '{name}', which only {entry.task} has")
                if name in NEEDS and not getattr(self, NEEDS[name]):
                    raise ValueError(f"env.{key} names '{name}', and env.{NEEDS[name]} is off")
        if not any(self.rewards.values()):
            raise ValueError("env.rewards are all zero")
        return self

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        changes = self._test_conditions()
        return self.model_copy(update={k: v for k, v in changes.items() if k not in given})

    def _test_conditions(self) -> dict[str, Any]:
        """No easier than the defaults, whatever the policy was trained with."""
        return {
            "stagger": False,
            "substeps": max(self.substeps or 0, FINE_SUBSTEPS),
            "self_collision": True,
            "noise": max(self.noise, 1.0),
            "randomize": {
                k: on or self.randomize.get(k, on) for k, on in defaults.RANDOMIZE.items()
            },
        }

    @classmethod
    def as_in_format_1(cls) -> dict[str, Any]:
        pinned = {"sag_offset": False, "self_collision": False, "substeps": FINE_SUBSTEPS}
        return pinned | {"gait_scale": 1.0, "slow_walk": True, "cone": "pyramidal"}

    def is_built_in(self) -> bool:
        return self.robot in ROBOTS

    def critic_entries(self) -> tuple[str, ...]:
        return self.critic_sees

    def heights(self) -> tuple[float, float] | None:
        """The lowest and highest heights at which the robot has to stand, if they are given."""
        height = self.model_dump()["height"]
        return height and _as_pair(height)

    def robot_file(self) -> Path:
        if self.robot in ROBOTS:
            return ROBOTS[self.robot]
        path = Path(self.robot) if Path(self.robot).suffix else menagerie.scene_of(self.robot)
        if not path.is_file():
            raise InputError("there is no such file here. env.robot gives its path on this machine")
        return path

    def check(self) -> None:
        super().check()
        if self.robot not in ROBOTS:
            self.task()

    def task(self, count: int = 1) -> Task:
        return find_builder(self.id)(self)


class JoystickSettings(LeggedSettings):
    FAMILY: ClassVar[str] = "joystick"
    HEIGHTS, STRIDE_SCALE = (0.09, 0.17), 0.8

    policy_sees: Names = Field(
        (*defaults.SENSES, "command", "gait_phase"), description=_POLICY, min_length=1
    )
    critic_sees: Names = Field(("base_velocity", "foot_contacts"), description=_CRITIC)
    action_delay: bool = Field(True, description=_DELAY)
    rewards: dict[str, float] = Field(defaults.JOYSTICK, description=_REWARDS)

    vx: Span | None = Field(
        None, description="The range of forward commands, in m/s. null: 0.6, or more for long legs."
    )
    vy: Span | None = Field(None, description="Of sideways ones. null: 0.4, or more alike.")
    yaw: Span = Field((-0.7, 0.7), description="Of turning ones, in rad/s.")
    height: Span | None = Field(
        None, description="Of heights, in m, for a robot of size 1. null: those it can walk at."
    )
    height_seconds: NonNegativeFloat = Field(
        1.0, description="The stance takes this long from the lowest height to the highest."
    )
    command_every: PositiveInt = Field(250, description="Steps between commands.")
    stand_share: Share = Field(0.15, description="Of commands, which ask it to stand.")
    push: NonNegativeFloat | None = Field(
        None, description="The speed that a push adds, in m/s. null: 0.4, or more for long legs."
    )
    push_every: PositiveInt = Field(200, description="Steps between pushes.")
    swing_height: PositiveFloat = Field(0.03, description="How high feet should lift.")
    tracking_width: Annotated[tuple[PositiveFloat, PositiveFloat], BeforeValidator(_as_pair)] = (
        Field(
            (0.25, 0.25),
            description="Tracking pays exp(-error^2 / this), for velocity and for yaw.",
        )
    )

    pure_commands: dict[str, Share] = Field(
        defaults.PURE_COMMANDS,
        description="The chance of each kind of command with one thing in it.",
    )
    no_progress: bool = Field(False, description="Sooner or later, end episodes that get nowhere.")
    air_time_cap: PositiveFloat | None = Field(None, description="The longest swing that is paid.")
    tracking_relative: bool = Field(False, description="Take errors as shares of the command.")
    tracking_product: bool = Field(False, description="Pay only for velocity and yaw together.")
    tracking_far_weight: Share = Field(0.0, description="Of a kernel that is ten times as wide.")
    shaping_tracking_gate: bool = Field(False, description="Pay for the gait as far as it tracks.")

    height_scan: bool = Field(False, description="Show the critic the ground ahead.")
    terrain_gate: bool = Field(False, description="Pay for the gait in full only on rough ground.")
    terrain_bias: Share = Field(0.0, description="Of commands, which become a steady walk ahead.")
    on_base_contact: bool = Field(False, description="A base that touches the ground has fallen.")

    def _test_conditions(self) -> dict[str, Any]:
        usual = type(self).defaults()
        conditions: dict[str, Any] = {"no_progress": False, "terrain_bias": 0.0}
        conditions["pure_commands"] = usual["pure_commands"]
        for key in ("command_every", "stand_share", "push_every"):
            conditions[key] = min(getattr(self, key), usual[key])
        for key, least in defaults.COMMANDS.items():
            if span := getattr(self, key):
                conditions[key] = (min(span[0], -least), max(span[1], least))
        if self.push is not None:
            conditions["push"] = max(self.push, defaults.PUSH)
        return super()._test_conditions() | conditions

    @classmethod
    def as_in_format_1(cls) -> dict[str, Any]:
        return super().as_in_format_1() | {"height_seconds": 0.0}

    def critic_entries(self) -> tuple[str, ...]:
        names = [*self.critic_sees, "height_scan"] if self.height_scan else self.critic_sees
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _check_commands(self) -> Self:
        if (total := self.stand_share + sum(self.pure_commands.values())) > 1 + 1e-9:
            raise ValueError(f"env.stand_share and env.pure_commands come to {total:g}, over 1")
        if self.no_progress and self.command_every * CONTROL_STEP <= GRACE_SECONDS:
            raise ValueError(f"env.no_progress needs commands that last over {GRACE_SECONDS:g} s")
        return self


class GetupSettings(LeggedSettings):
    FAMILY: ClassVar[str] = "getup"

    policy_sees: Names = Field(defaults.SENSES, description=_POLICY, min_length=1)
    critic_sees: Names = Field(defaults.PRIVILEGES, description=_CRITIC)
    rewards: dict[str, float] = Field(defaults.GETUP, description=_REWARDS)

    height: PositiveFloat | None = Field(None, description=_HEIGHT.format(USUAL_HEIGHT))
    drop_share: Share = Field(0.8, description="Of episodes, which begin with a drop.")


class JumpSettings(LeggedSettings):
    FAMILY: ClassVar[str] = "jump"
    HEIGHTS, STRIDE_SCALE = (0.15, 0.15), 1.2

    policy_sees: Names = Field(
        (*defaults.SENSES, "countdown", "jump_now"), description=_POLICY, min_length=1
    )
    critic_sees: Names = Field(defaults.PRIVILEGES, description=_CRITIC)
    rewards: dict[str, float] = Field(defaults.JUMP, description=_REWARDS)

    height: PositiveFloat | None = Field(None, description=_HEIGHT.format(HEIGHTS[0]))
