"""Gymnasium's five v5 locomotion tasks, batched, on the models that Gymnasium installs."""

import importlib.util
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveInt

from onstage_envs.physics.pairs import list_pairs
from onstage_envs.physics.settings import TaskSettings
from onstage_envs.physics.task import Fields, Outcome, Random, Task
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array


def _load_model(file: str) -> Any:
    import mujoco

    gymnasium = importlib.util.find_spec("gymnasium")  # Its files are enough: don't import it.
    assert gymnasium is not None
    assert gymnasium.origin is not None
    path = Path(gymnasium.origin).parent / "envs" / "mujoco" / "assets" / file
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*settotalmass")  # Deprecated, and in the cheetah's.
        spec = mujoco.MjSpec.from_file(str(path))
        list_pairs(spec)
        model = spec.compile()
    # One robot is one island, so looking for others costs 3% and changes nothing.
    model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
    return model


def _flat_observation(xp: Any, *parts: Array) -> Observations:
    return {"policy": xp.concatenate([x.reshape(x.shape[0], -1) for x in parts], axis=1)}


def _between(low: float, x: Array, high: float) -> Array:
    return (low < x) & (x < high)


class Locomotion(Task):
    """Go fast along x, with little effort, and without falling."""

    max_speed = 200.0

    file: str
    spawn_noise: float
    normal_speed_noise = False
    forward_scale = 1.0
    effort_scale: float
    healthy_reward = 1.0

    def __init__(self) -> None:
        self.model = _load_model(self.file)
        self._step_seconds = self.model.opt.timestep * self.substeps

    @abstractmethod
    def healthy(self, xp: Any, data: Fields) -> Array: ...

    def position(self, xp: Any, data: Fields) -> Array:
        return data["qpos"][:, 0]

    def costs(self, xp: Any, data: Fields) -> Fields:
        return {}

    def spawn(
        self, xp: Any, random: Random, envs: Array, shared: Fields, last: Fields
    ) -> tuple[Array, Array]:
        count = len(envs)
        noise, speeds = self.spawn_noise, (count, self.model.nv)
        qpos = self.model.qpos0 + random.uniform(-noise, noise, (count, self.model.nq))
        if self.normal_speed_noise:
            return qpos, noise * random.standard_normal(speeds)
        return qpos, random.uniform(-noise, noise, speeds)

    def begin(self, xp: Any, random: Random, data: Fields) -> Fields:
        return {"x": self.position(xp, data)}

    def judge(self, xp: Any, random: Random, carry: Fields, data: Fields, action: Array) -> Outcome:
        x, healthy = self.position(xp, data), self.healthy(xp, data)
        rewards = {
            "forward": (x - carry["x"]) * (self.forward_scale / self._step_seconds),
            "healthy": healthy * self.healthy_reward,
            "effort": xp.vecdot(action, action) * -self.effort_scale,
            **self.costs(xp, data),
        }
        return Outcome(sum(rewards.values()), ~healthy, {"x": x})


class HalfCheetah(Locomotion):
    file, substeps = "half_cheetah.xml", 5
    spawn_noise, normal_speed_noise = 0.1, True
    effort_scale, healthy_reward = 0.1, 0.0

    def healthy(self, xp: Any, data: Fields) -> Array:
        return xp.ones(data["qpos"].shape[0], bool)

    def observe(self, xp: Any, random: Random, carry: Fields, data: Fields) -> Observations:
        return _flat_observation(xp, data["qpos"][:, 1:], data["qvel"])


class Walker2d(Locomotion):
    file, substeps = "walker2d_v5.xml", 4
    spawn_noise, effort_scale = 0.005, 1e-3

    def healthy(self, xp: Any, data: Fields) -> Array:
        height, pitch = data["qpos"][:, 1], data["qpos"][:, 2]
        return _between(0.8, height, 2.0) & (xp.abs(pitch) < 1.0)

    def observe(self, xp: Any, random: Random, carry: Fields, data: Fields) -> Observations:
        return _flat_observation(xp, data["qpos"][:, 1:], xp.clip(data["qvel"], -10, 10))


class Hopper(Walker2d):
    file = "hopper.xml"

    def healthy(self, xp: Any, data: Fields) -> Array:
        height, pitch = data["qpos"][:, 1], data["qpos"][:, 2]
        largest = xp.abs(xp.concatenate([data["qpos"][:, 2:], data["qvel"]], axis=1)).max(axis=1)
        return (height > 0.7) & (xp.abs(pitch) < 0.2) & (largest < 100)


class Ant(Locomotion):
    file, substeps = "ant.xml", 5
    fields = ("xpos", "cfrc_ext")
    spawn_noise, normal_speed_noise = 0.1, True
    effort_scale = 0.5

    def position(self, xp: Any, data: Fields) -> Array:
        return data["xpos"][:, 1, 0]

    def healthy(self, xp: Any, data: Fields) -> Array:
        height = data["qpos"][:, 2]
        return (height >= 0.2) & (height <= 1.0)

    def costs(self, xp: Any, data: Fields) -> Fields:
        return {"contact": -5e-4 * (xp.clip(data["cfrc_ext"], -1, 1) ** 2).sum(axis=(1, 2))}

    def observe(self, xp: Any, random: Random, carry: Fields, data: Fields) -> Observations:
        forces = xp.clip(data["cfrc_ext"][:, 1:], -1, 1)
        return _flat_observation(xp, data["qpos"][:, 2:], data["qvel"], forces)


class Humanoid(Locomotion):
    file, substeps = "humanoid.xml", 5
    fields = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    spawn_noise = 0.01
    forward_scale, effort_scale, healthy_reward = 1.25, 0.1, 5.0

    def position(self, xp: Any, data: Fields) -> Array:
        return data["xipos"][:, :, 0] @ self.model.body_mass / self.model.body_mass.sum()

    def healthy(self, xp: Any, data: Fields) -> Array:
        return _between(1.0, data["qpos"][:, 2], 2.0)

    def costs(self, xp: Any, data: Fields) -> Fields:
        return {"contact": -xp.minimum(5e-7 * (data["cfrc_ext"] ** 2).sum(axis=(1, 2)), 10)}

    def observe(self, xp: Any, random: Random, carry: Fields, data: Fields) -> Observations:
        inertia, speeds, forces = (data[name][:, 1:] for name in ("cinert", "cvel", "cfrc_ext"))
        motors = data["qfrc_actuator"][:, 6:]
        return _flat_observation(
            xp, data["qpos"][:, 2:], data["qvel"], inertia, speeds, motors, forces
        )


class LocomotionSettings(TaskSettings):
    first_episode: PositiveInt | None = Field(
        None,
        description="Time limit of the first training episode, in steps. Each later one is 10% "
        "longer, up to the full limit. Episode metrics leave out the short episodes. `null` "
        "starts at the full limit.",
    )

    def first_limit(self) -> int | None:
        return self.first_episode

    def for_evaluation(self, given: Sequence[str] = ()) -> Self:
        return self.model_copy(update={"first_episode": None})


class HalfCheetahSettings(LocomotionSettings):
    def task(self, count: int = 1) -> Task:
        return HalfCheetah()


class HopperSettings(LocomotionSettings):
    def task(self, count: int = 1) -> Task:
        return Hopper()


class Walker2dSettings(LocomotionSettings):
    def task(self, count: int = 1) -> Task:
        return Walker2d()


class AntSettings(LocomotionSettings):
    NOT_ON_MJX = "it observes contact forces, which only the cpu back end computes"

    def task(self, count: int = 1) -> Task:
        return Ant()


class HumanoidSettings(LocomotionSettings):
    NOT_ON_MJX = "its model uses the PGS solver, which MJX lacks"

    def task(self, count: int = 1) -> Task:
        return Humanoid()
