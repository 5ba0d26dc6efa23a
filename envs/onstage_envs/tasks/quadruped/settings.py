"""The `env` section for the quadruped's tasks. It imports no physics."""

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
from onstage_envs.tasks.quadruped import defaults
from onstage_envs.tasks.quadruped.sensing.catalogue import CATALOGUE, NEEDS
from onstage_protos.runtime.errors import InputError, suggestion
from onstage_protos.runtime.folders import user_path
from onstage_protos.runtime.settings import Share, as_list, elsewhere, merge

PHYSICS_STEP, SUBSTEPS = 0.004, 5
CONTROL_STEP = PHYSICS_STEP * SUBSTEPS
GRACE_SECONDS = 2.0
USUAL_HEIGHT = 0.13
"""The standing height of a robot of size 1, in m."""
HEIGHT_RANGE = (0.09, 0.17)
"""The heights at which a robot of size 1 is expected to be able to stand."""

ROBOTS = {path.stem: path for path in sorted(Path(__file__).with_name("robots").glob("*.xml"))}


def _low_to_high(span: tuple[float, float]) -> tuple[float, float]:
    if span[0] > span[1]:
        raise ValueError("a range goes from low to high")
    return span


def _per_joint(values: tuple[float, ...]) -> tuple[float, ...]:
    if len(values) not in (1, 3, 12):
        raise ValueError("give one number, one for each joint of a leg, or one for each of the 12")
    return values


def _as_pair(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Span = Annotated[tuple[float, float], BeforeValidator(_as_pair), AfterValidator(_low_to_high)]
Scales = Annotated[tuple[PositiveFloat, ...], BeforeValidator(as_list), AfterValidator(_per_joint)]

_REWARDS = "The scale of each term. The reward is their sum, times the control step."
_POLICY = "The policy's observation, in order."
_CRITIC = "What the critic sees besides, with no noise."
_DELAY = "Targets reach the servos one step late, unless latency is set."
_HEIGHT = "How high it should stand, in m, for a robot of size 1."


class QuadrupedSettings(TaskSettings):
    LOCAL: ClassVar[set[str]] = {"backend", "robot"}
    MUTABLE = ("rewards",)

    robot: str = Field("fourbar", description="fourbar, serial, or the path of an MJCF file.")
    base: str | None = Field(None, description="Its base's body. null: that with the free joint.")
    feet: Names = Field((), description="Its feet's geoms. Empty: the lowest of each leg.")
    home: str | Annotated[tuple[float, ...], AfterValidator(_per_joint)] | None = Field(
        None,
        description="A keyframe in which it stands, or 3 or 12 angles. null: its own keyframe.",
    )
    size: PositiveFloat | None = Field(
        None, description="Scales the task's lengths. null: its height in that pose, over 0.13 m."
    )
    kp: PositiveFloat | None = Field(
        None, description="Servo stiffness. null: the model's, or for torque motors 3 x its mass."
    )
    kd: NonNegativeFloat | None = Field(
        None, description="Servo damping. null: the model's, in its servos or joints, or kp / 40."
    )
    max_torque: PositiveFloat | None = Field(None, description="In Nm. null: the model's.")
    solver_iterations: int = Field(10, ge=2, le=100, description="Newton's, at most, in each step.")

    stagger: bool = Field(
        False, description="Cut first episodes short, so that a batch has all stages of one."
    )
    policy_sees: Names = Field(description=_POLICY, min_length=1)
    critic_sees: Names = Field(description=_CRITIC)
    noise: NonNegativeFloat = Field(1.0, description="Scales the noise on the policy's senses.")
    action_scale: Scales = Field(
        (0.5,), description="Radians for an action of 1: for all joints, a leg's 3, or each of 12."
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
        0, ge=0, le=SUBSTEPS, description="Each episode delays targets by up to this many 4 ms."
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

    @field_validator("robot")
    @classmethod
    def _name_or_absolute_path(cls, robot: str) -> str:
        if robot in ROBOTS:
            return robot
        if not Path(robot).suffix:
            raise ValueError(
                f"it is {', '.join(ROBOTS)} or an .xml file.{suggestion(robot, ROBOTS)}"
            )
        return str(user_path(robot).absolute())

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
        for_training = {"stagger", "no_progress"} & type(self).model_fields.keys()
        return self.model_copy(update=dict.fromkeys(for_training - set(given), False))

    def is_built_in(self) -> bool:
        return self.robot in ROBOTS

    def critic_entries(self) -> tuple[str, ...]:
        return self.critic_sees

    def heights(self) -> tuple[float, float]:
        """The lowest and highest heights at which the robot has to stand."""
        return _as_pair(self.model_dump()["height"])

    @classmethod
    def default_heights(cls) -> tuple[float, float]:
        return _as_pair(cls.model_fields["height"].default)

    def robot_file(self) -> Path:
        path = ROBOTS.get(self.robot, Path(self.robot))
        if not path.is_file():
            raise InputError("there is no such file here. env.robot gives its path on this machine")
        return path

    def check(self) -> None:
        super().check()
        if self.robot not in ROBOTS:
            self.task()

    def task(self, count: int = 1) -> Task:
        return find_builder(self.id)(self)


class JoystickSettings(QuadrupedSettings):
    FAMILY: ClassVar[str] = "joystick"

    policy_sees: Names = Field(
        (*defaults.SENSES, "command", "gait_phase"), description=_POLICY, min_length=1
    )
    critic_sees: Names = Field(("base_velocity", "foot_contacts"), description=_CRITIC)
    action_delay: bool = Field(True, description=_DELAY)
    rewards: dict[str, float] = Field(defaults.JOYSTICK, description=_REWARDS)

    vx: Span = Field((-0.6, 0.6), description="The range of forward commands, in m/s.")
    vy: Span = Field((-0.4, 0.4), description="Of sideways ones.")
    yaw: Span = Field((-0.7, 0.7), description="Of turning ones, in rad/s.")
    height: Span = Field(
        HEIGHT_RANGE,
        description="Of heights, in m, for a robot of size 1. A default narrows to what it holds.",
    )
    command_every: PositiveInt = Field(250, description="Steps between commands.")
    stand_share: Share = Field(0.15, description="Of commands, which ask it to stand.")
    push: NonNegativeFloat = Field(0.4, description="The speed that a push adds, in m/s.")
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


class GetupSettings(QuadrupedSettings):
    FAMILY: ClassVar[str] = "getup"

    policy_sees: Names = Field(defaults.SENSES, description=_POLICY, min_length=1)
    critic_sees: Names = Field(defaults.PRIVILEGES, description=_CRITIC)
    rewards: dict[str, float] = Field(defaults.GETUP, description=_REWARDS)

    height: PositiveFloat = Field(USUAL_HEIGHT, description=_HEIGHT)
    drop_share: Share = Field(0.8, description="Of episodes, which begin with a drop.")


class JumpSettings(QuadrupedSettings):
    FAMILY: ClassVar[str] = "jump"

    policy_sees: Names = Field(
        (*defaults.SENSES, "countdown", "jump_now"), description=_POLICY, min_length=1
    )
    critic_sees: Names = Field(defaults.PRIVILEGES, description=_CRITIC)
    rewards: dict[str, float] = Field(defaults.JUMP, description=_REWARDS)

    height: PositiveFloat = Field(0.15, description=_HEIGHT)
