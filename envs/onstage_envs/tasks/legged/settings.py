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
        raise ValueError("a range must go from low to high")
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
"""One number, a list for one leg, a list for all joints, or numbers by name (such as `*_knee`)."""

_REWARDS = (
    "Scale of each reward term, by name. The reward is the sum of the scaled terms, times the "
    "0.02 s control step. Terms that you leave out keep their scales."
)
_POLICY = (
    "Names of the observations that the policy gets, in order. Observations that only a simulator "
    "knows belong in `critic_sees`."
)
_CRITIC = (
    "Names of extra observations that the critic gets, on top of `policy_sees`. They have no noise."
)
_DELAY = (
    "Delays the servos' targets by one control step (20 ms). It is ignored if `latency` is set."
)
_HEIGHT = (
    "Height at which the base should stand, in units of `size` metres. `null` means {:g}, or as "
    "near to that as the robot can manage."
)


class LeggedSettings(TaskSettings):
    LOCAL: ClassVar[set[str]] = {"backend", "robot"}
    MUTABLE = ("rewards",)
    HEIGHTS: ClassVar[tuple[float, float]] = (USUAL_HEIGHT, USUAL_HEIGHT)
    """The default range of `height`, for a robot that can walk at both ends."""
    STRIDE_SCALE: ClassVar[float] = 0.5
    """The default `action_scale` of the joints that swing a leg, for a servo of usual stiffness."""

    robot: str = Field(
        "fourbar",
        description="The robot to train: the path of an MJCF or URDF file, the name of a MuJoCo "
        "Menagerie robot such as `go2`, or the built-in `fourbar` or `serial`.",
    )
    base: str | None = Field(
        None,
        description="Name of the robot's base body (its trunk). `null` picks the top-level body "
        "with the most hinge joints. If that body has no mass, the heaviest body "
        "fixed to it is the base.",
    )
    feet: Names = Field(
        (),
        description="Names of the geoms that are the robot's feet. If empty, the legs are the "
        "limbs that reach lowest, and the feet are the colliding geoms at their "
        "tips.",
    )
    home: Annotated[str | PerJoint, _per_joint(-math.inf, or_a_name=True)] = Field(
        None,
        description="The standing pose: a keyframe's name, joint angles in radians, or `search`. "
        "`null` uses the file's keyframe. If that is missing, lies down or has straight knees, "
        "`null` searches for a pose.",
    )
    upper_body: Literal["held", "driven"] = Field(
        "held",
        description="What to do with joints outside the legs. `held` welds them at their home "
        "angles, which is faster to simulate and to learn. `driven` adds them to "
        "the action, after the legs.",
    )
    kp: Annotated[PerJoint, _per_joint(0)] = Field(
        None,
        description="Servo stiffness in Nm/rad, for all joints or per joint. `null` uses the "
        "file's position servos. For a joint without a servo, it guesses `min(3 * robot mass in "
        "kg, 4 * max_torque)`.",
    )
    kd: Annotated[PerJoint, _per_joint(0, may_equal=True)] = Field(
        None,
        description="Servo damping in Nm s/rad, for all joints or per joint. A value that you set "
        "is used as it is. `null` uses the file's servo damping (`kp` / 40 without a servo), plus "
        "the joint's damping if that is larger.",
    )
    max_torque: Annotated[PerJoint, _per_joint(0)] = Field(
        None,
        description="Torque limit in Nm, for all joints or per joint. `null` uses the file's "
        "limit. If the file has none, or one of 9 Nm or more per kg of robot mass, `null` uses 3 "
        "Nm per kg.",
    )
    armature: Annotated[PerJoint, _per_joint(0, may_equal=True)] = Field(
        None,
        description="Rotor inertia at the joint in kg m^2, for all joints or per joint. `null` "
        "uses the file's value. If there is none, `null` means 0, or 0.00025 x `max_torque` in a "
        "file without actuators.",
    )
    joint_limits: dict[str, Span] | None = Field(
        None,
        description="Joint ranges as `[low, high]` in radians, by joint name. Other joints keep "
        "the file's range, or their servo's `ctrlrange` if they have no range.",
    )
    size: PositiveFloat | None = Field(
        None,
        description="Scale factor for `height`, `fall_height` and `swing_height`. `null` uses the "
        "robot's standing height divided by that of `fourbar`, 0.13 m.",
    )
    gait_scale: PositiveFloat | None = Field(
        None,
        description="Slows the gait: a stride's duration grows with the square root of this "
        "value. `null` uses the robot's leg length divided by that of `fourbar` (see also "
        "`quick_if_tall`).",
    )
    quick_if_tall: bool = Field(
        True,
        description="Halves the default `gait_scale` of a tall robot: one with four or more legs "
        "that stands higher than half its leg length. A faster gait resists pushes better. Turn "
        "it off for high stairs.",
    )
    slow_walk: bool | None = Field(
        None,
        description="Whether the robot walks with slow strides at low speeds. If false, it trots "
        "at any speed. `null` means true, except for bipeds and tall robots (see "
        "`quick_if_tall`).",
    )
    mark_time: bool | None = Field(
        None,
        description="Whether the robot steps on the spot when the command is zero. This helps a "
        "biped learn to recover from pushes. `null` means true for bipeds only.",
    )
    sag_offset: bool = Field(
        True,
        description="Offsets the servos' targets to cancel their sag under the robot's weight, "
        "so that an action of zero stands at the commanded height.",
    )
    self_collision: bool = Field(
        True,
        description="Whether the robot's limbs collide with each other and with its trunk. Each "
        "link is approximated by a capsule. Evaluation turns it on by default.",
    )
    substeps: int | None = Field(
        None,
        ge=1,
        le=100,
        description="Number of physics steps in each 20 ms control step. `null` picks 2 to 5 from "
        "the servos' gains, or up to 20 for very light or heavily damped robots. Evaluation "
        "defaults to at least 5.",
    )
    cone: Literal["pyramidal", "elliptic"] | None = Field(
        None,
        description="MuJoCo's friction cone, `pyramidal` or `elliptic`. `null` uses the file's "
        "cone. An elliptic cone keeps the file's `impratio`, up to 10.",
    )
    solver_iterations: int = Field(
        10,
        ge=2,
        le=100,
        description="Maximum number of iterations of MuJoCo's Newton solver in each physics step.",
    )

    stagger: bool = Field(
        False,
        description="Cuts each env's first episode short by a different amount, so that every "
        "batch covers all stages of an episode. Episode metrics leave out the short episodes.",
    )
    policy_sees: Names = Field(description=_POLICY, min_length=1)
    critic_sees: Names = Field(description=_CRITIC)
    privileged: bool = Field(
        False,
        description="Gives the policy the observations in `critic_sees` too. Use it to train a "
        "teacher. Such a policy can't run on a real robot.",
    )
    noise: NonNegativeFloat = Field(
        1.0,
        description="Multiplier of the noise on the policy's observations. 0 turns the noise off. "
        "Evaluation defaults to at least 1.",
    )
    action_scale: Annotated[PerJoint, _per_joint(0)] = Field(
        None,
        description="Radians by which an action of 1 moves a servo's target, for all joints or "
        "per joint. `null` picks a value for each joint from its role and its stiffness. `onstage "
        "robot` prints the values.",
    )
    action_delay: bool = Field(False, description=_DELAY)
    rewards: dict[str, float] = Field(description=_REWARDS, json_schema_extra=elsewhere("scales"))
    fall_height: NonNegativeFloat = Field(
        0.06,
        description="The robot has fallen when its base is lower than this value times `size`, in "
        "m. The height is reduced for a robot with weak servos. `onstage robot` prints the "
        "result.",
    )
    fall_tilt_deg: float = Field(
        66.0,
        gt=0,
        le=180,
        description="The robot has fallen when its base tilts more than this many degrees.",
    )
    randomize: dict[str, bool] = Field(
        defaults.RANDOMIZE,
        description="Which physical parameters differ between envs, as `true` or `false` by "
        "name, such as `env.randomize.motor_strength=true`. A plain `false` turns "
        "all of them off.",
    )

    bundles: Annotated[tuple[Literal["movement", "terrain"], ...], BeforeValidator(as_list)] = (
        Field(
            (),
            description="Sets of options to turn on: `movement` (latency, sensor errors and "
            "penalties that prepare for a real robot), `terrain` (options for rough ground) or "
            "both. Your own settings override them.",
        )
    )
    latency: int = Field(
        0,
        ge=0,
        le=FINE_SUBSTEPS,
        description="Maximum random delay of the servos' targets, as a count of 4 ms steps from 0 "
        "to 5: `5` means up to 20 ms. Each episode draws its own delay. 0 turns it off.",
    )
    encoder: NonNegativeFloat = Field(
        0.0,
        le=0.5,
        description="Maximum calibration error of the joints' angle sensors, in radians. Each "
        "episode draws an error for each joint, which is added to the observed angle and "
        "subtracted from the target.",
    )
    symmetry: bool = Field(
        False,
        description="Mirrors the observations and actions of every second env, left to right. "
        "Use it for networks that `algo.symmetry` does not support.",
    )
    real_pose_ref: bool = Field(
        False,
        description="Measures the pose and height rewards against the pose in which the robot "
        "really settles, so that sag is not penalized. It changes only rewards, and can be "
        "combined with `sag_offset`, which reduces the sag.",
    )
    action_filter: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="Low-pass filter on actions. The servos get this fraction of the previous "
        "filtered action, and the rest from the new action. 0 turns it off.",
    )
    max_toggle_deg: PositiveFloat | None = Field(
        None,
        description="Ends the episode when the angle between a linkage's crank and rod (a joint "
        "named `*_toggle`) exceeds this many degrees. That protects real legs, but slows early "
        "learning. `null` means no limit.",
    )
    orientation_tol_deg: float = Field(
        0.0,
        ge=0,
        le=90,
        description="Tilt of the base, in degrees, that the `tilt` reward term does not penalize.",
    )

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
            hint = suggestion(name, known) or f" The keys are {', '.join(known)}."
            raise ValueError(f"there is no '{name}' among its keys.{hint}")
        return known | given

    @field_validator("joint_limits")
    @classmethod
    def _in_radians(cls, ranges: dict[str, Span] | None) -> dict[str, Span] | None:
        if any(
            max(map(abs, span)) > 4 * math.pi or span[0] == span[1]
            for span in (ranges or {}).values()
        ):
            raise ValueError("each range must be [low, high] in radians, with low less than high")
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
        hint = suggestion(robot, known) or f" The known robots are {', '.join(known)}."
        raise ValueError(f"it is neither a robot's name nor an .xml or .urdf file.{hint}")

    @model_validator(mode="after")
    def _check_observations(self) -> Self:
        for key in ("policy_sees", "critic_sees"):
            for name in getattr(self, key):
                if not (entry := CATALOGUE.get(name)):
                    hint = suggestion(name, CATALOGUE) or f" Choose from {', '.join(CATALOGUE)}."
                    raise ValueError(f"env.{key} names '{name}', which is unknown.{hint}")
                if key == "policy_sees" and not entry.on_hardware:
                    raise ValueError(
                        f"env.policy_sees names '{name}', which only a simulator knows. Move it "
                        "to env.critic_sees"
                    )
                if entry.task not in (None, self.FAMILY):
                    raise ValueError(f"env.{key} names '{name}', which only {entry.task} has")
                if name in NEEDS and not getattr(self, NEEDS[name]):
                    raise ValueError(
                        f"env.{key} names '{name}', but env.{NEEDS[name]} is off. Set that "
                        "option, or remove the observation"
                    )
        if not any(self.rewards.values()):
            raise ValueError("env.rewards are all zero. Give at least one term a scale")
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
            raise InputError("there is no such file. Set env.robot to its path on this machine")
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
        None,
        description="Range of forward speed commands, in m/s. `null` means -0.6 to 0.6, scaled "
        "up for a robot with long legs.",
    )
    vy: Span | None = Field(
        None,
        description="Range of sideways speed commands, in m/s. `null` means -0.4 to 0.4, scaled "
        "up for a robot with long legs.",
    )
    yaw: Span = Field((-0.7, 0.7), description="Range of turning commands, in rad/s.")
    height: Span | None = Field(
        None,
        description="Range of base height commands, in units of `size` metres: divide the heights "
        "that you want by `size`. `null` means 0.09 to 0.17 (0.13 to 0.17 on terrain), narrowed "
        "until the robot can walk at both ends.",
    )
    height_seconds: NonNegativeFloat = Field(
        1.0,
        description="Seconds that the commanded height needs to move across its whole range. A "
        "sudden change would make stiff servos throw the robot.",
    )
    command_every: PositiveInt = Field(250, description="Number of env steps between new commands.")
    stand_share: Share = Field(
        0.15, description="Fraction of commands that ask the robot to stand still."
    )
    push: NonNegativeFloat | None = Field(
        None,
        description="Speed that each random push adds to the base, in m/s. `null` means 0.4, "
        "scaled up for a robot with long legs.",
    )
    push_every: PositiveInt = Field(200, description="Number of env steps between pushes.")
    swing_height: PositiveFloat = Field(
        0.03,
        description="Height to which the feet should lift in each step, in m. It is scaled to "
        "the robot's size.",
    )
    tracking_width: Annotated[tuple[PositiveFloat, PositiveFloat], BeforeValidator(_as_pair)] = (
        Field(
            (0.25, 0.25),
            description="Widths of the tracking rewards, for velocity and for yaw rate. Each "
            "reward is exp(-error^2 / width), so a smaller width demands closer tracking.",
        )
    )

    pure_commands: dict[str, Share] = Field(
        defaults.PURE_COMMANDS,
        description="Probability of each special command. `straight`, `strafe` and `turn` use "
        "only `vx`, `vy` or `yaw`. `slow`, `fast` and `backward` go straight at 0.1 to 0.35, 0.8 "
        "to 1.2 and -0.8 to -0.2 m/s. `arc` turns at 0.3 to 0.8 m/s.",
    )
    no_progress: bool = Field(
        False,
        description="Randomly ends training episodes in which the robot moves at under half the "
        "commanded speed. The chance is up to 2% per step, starting 2 s after each "
        "command.",
    )
    air_time_cap: PositiveFloat | None = Field(
        None,
        description="Longest swing of a foot, in seconds, that the `air_time` term rewards. "
        "`null` means no limit.",
    )
    tracking_relative: bool = Field(
        False,
        description="Divides tracking errors by the size of the command, or by 0.3 m/s and 0.4 "
        "rad/s for smaller commands. It needs a larger `tracking_width`.",
    )
    tracking_product: bool = Field(
        False,
        description="Multiplies the velocity and yaw tracking rewards together, so that the "
        "robot must track both to earn either.",
    )
    tracking_far_weight: Share = Field(
        0.0,
        description="Weight of a second tracking reward with ten times the `tracking_width`, "
        "which guides a policy that is still far from the command.",
    )
    shaping_tracking_gate: bool = Field(
        False,
        description="Multiplies the rewards `air_time`, `swing_phase` and `contact_match` by the "
        "lower of the two tracking scores, so that stepping without following the command earns "
        "little.",
    )

    height_scan: bool = Field(
        False,
        description="Gives the critic the `height_scan` observation: a 5 x 5 grid of ground "
        "heights, 0.65 to 1.45 m ahead of the robot.",
    )
    terrain_gate: bool = Field(
        False,
        description="Scales the rewards `air_time`, `swing_phase` and `contact_match` from 15% on "
        "smooth ground to 100% where nearby heights differ by 5 cm.",
    )
    terrain_bias: Share = Field(
        0.0,
        description="Fraction of commands that are replaced by a walk straight ahead at 0.3 to "
        "0.7 m/s. On terrain, a robot that stands or turns never leaves its flat "
        "starting pad.",
    )
    on_base_contact: bool = Field(
        False, description="Counts it as a fall when the robot's base touches the ground."
    )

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
            raise ValueError(
                f"the probabilities in env.stand_share and env.pure_commands come to {total:g}. "
                "Lower them so that their sum is at most 1"
            )
        if self.no_progress and self.command_every * CONTROL_STEP <= GRACE_SECONDS:
            raise ValueError(
                f"env.no_progress needs commands that last over {GRACE_SECONDS:g} s. Raise "
                "env.command_every"
            )
        return self


class GetupSettings(LeggedSettings):
    FAMILY: ClassVar[str] = "getup"

    policy_sees: Names = Field(defaults.SENSES, description=_POLICY, min_length=1)
    critic_sees: Names = Field(defaults.PRIVILEGES, description=_CRITIC)
    rewards: dict[str, float] = Field(defaults.GETUP, description=_REWARDS)

    height: PositiveFloat | None = Field(None, description=_HEIGHT.format(USUAL_HEIGHT))
    drop_share: Share = Field(
        0.8,
        description="Fraction of episodes that start with the robot lying where a random drop "
        "left it. The other episodes start standing.",
    )


class JumpSettings(LeggedSettings):
    FAMILY: ClassVar[str] = "jump"
    HEIGHTS, STRIDE_SCALE = (0.15, 0.15), 1.2

    policy_sees: Names = Field(
        (*defaults.SENSES, "countdown", "jump_now"), description=_POLICY, min_length=1
    )
    critic_sees: Names = Field(defaults.PRIVILEGES, description=_CRITIC)
    rewards: dict[str, float] = Field(defaults.JUMP, description=_REWARDS)

    height: PositiveFloat | None = Field(None, description=_HEIGHT.format(HEIGHTS[0]))
