"""Steps a user's vector env as one batched `Env`."""

from typing import Any

import numpy as np

from onstage_envs.adapters.factories import Factory, FactorySettings
from onstage_envs.adapters.fingerprint import strings_in_code
from onstage_envs.adapters.gymnasium_spaces import has_groups, to_spec, without
from onstage_envs.adapters.observation_buffers import (
    MisfitError,
    ObservationBuffers,
    require_few_faults,
)
from onstage_envs.adapters.reading.action_masks import (
    ActionMasks,
    MaskSource,
    mask_in_info,
    mask_size,
)
from onstage_envs.adapters.reading.info_watch import (
    InfoWatch,
    SuccessReader,
    reported,
)
from onstage_envs.adapters.reading.mask_attributes import shows_mask
from onstage_envs.adapters.reading.pictures import to_picture
from onstage_envs.adapters.surroundings import Surroundings
from onstage_envs.adapters.vector.apis import Stepped, VectorApi, copy_of_row
from onstage_envs.adapters.vector.copies import Method
from onstage_envs.adapters.vector.normalizers import bypass_normalizers
from onstage_envs.env import GOES_ON, TASK_RETURN, Env, Step
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.data.specs import ACTION_MASK, RAW_OBSERVATIONS
from onstage_protos.runtime.errors import InputError


class VectorBatch(Env):
    """It has as many envs as the vector env does.

    One copy of a vector env can't be made to reset. So after NaN or infinity, that copy goes on
    once its numbers are finite, and the rest of its episode is trained on but not scored.
    """

    is_vector = True

    def __init__(
        self,
        settings: FactorySettings,
        env: Any,
        factory: Factory,
        api: type[VectorApi],
        around: Surroundings,
    ) -> None:
        self._id, self._around = settings.id, around
        _refuse_unusable(settings)
        try:
            self._api = api(env)
            bypassed = bypass_normalizers(settings.id, self._api)
        except InputError as error:
            raise InputError(f"can't use the vector env '{settings.id}': {error}") from None
        self.count, self.pauses_to_reset = int(env.num_envs), self._api.resets_at_once
        seen = without(self._api.observation_space, settings.leave_out)
        self.spec = to_spec(seen, self._api.action_space)
        if bypassed:
            self.spec = self.spec.model_copy(update={"controller": {RAW_OBSERVATIONS: True}})
        self._masks_may_be_hidden = False
        self._find_masks(settings, factory)
        self.steps_per_second = env.metadata.get("render_fps") or self.steps_per_second
        self._buffers = ObservationBuffers(self.spec, has_groups(seen), self.count)
        self._success = SuccessReader()
        self._watch: InfoWatch | None = None

    def _find_masks(self, settings: FactorySettings, factory: Factory) -> None:
        api, size = self._api, mask_size(settings, self.spec)
        may_be_hidden = size and not shows_mask(api.observation_space, size)
        if may_be_hidden:
            api.copies.uncover_masks(size)
        self._masks = masks = ActionMasks(
            settings,
            self.spec,
            api.observation_space,
            self.count,
            find_reader=api.find_masks,
            strings=lambda: strings_in_code(factory, api.layers()),
        )
        if may_be_hidden and masks.source is not MaskSource.READER:
            self._masks_may_be_hidden = api.copies.may_hide_masks()
            if shows_mask(api.inner_observation_space(), size):
                self._refuse_hidden_masks()
        self.spec = self.spec.model_copy(update={"masked": self._masks.source is not None})

    def _refuse_hidden_masks(self) -> None:
        raise InputError(
            f"the vector env '{self._id}' seems to have an action mask in an observation that a "
            "wrapper hides. Remove the wrapper, since Onstage supports Dict observations, or add "
            "an action_masks() method to the env. Set env.action_mask=false to ignore masks"
        )

    @property
    def mask_origin(self) -> str | None:
        return self._masks.origin

    @property
    def is_paused(self) -> bool:
        return self._after_resets is not None

    def watch(self, address: str) -> set[str]:
        self._watch = InfoWatch(address, self.count)
        return self._watch.seen

    def own_method(self, name: str) -> Method | None:
        return self._api.first_copys_method(name)

    def reset(self, seed: int) -> Observations:
        self._around.generators.seed(seed)
        # 30 bits, so that the last env's seed still has no more than 31.
        first_seed = int(np.random.SeedSequence(seed).generate_state(1)[0] >> 2)
        self._obs = self._buffers.zeros()
        with self._api.copies.uninterrupted():
            batch = self._reset_all(first_seed)
            self._settle_masks()
            self._obs, self._faulty = self._take(batch)
        self._ended = np.zeros(self.count, bool)
        self._unscored = self._faulty.copy()
        self._after_resets: tuple[Observations, Array] | None = None
        self._faults_in_a_row = 0
        return self._obs

    def _reset_all(self, seed: int) -> Any:
        try:
            return self._api.reset(seed)
        except ValueError:
            # A SyncVectorEnv that can't stack its copies' observations names no shape.
            given = getattr(getattr(self._api.env, "unwrapped", None), "_env_obs", [None])[0]
            shape = self._api.inner_observation_space().shape
            if shape is not None and getattr(given, "shape", shape) != shape:
                raise InputError(
                    f"a copy in the vector env '{self._id}' gave an observation of shape "
                    f"{list(given.shape)} for a space whose shape is {list(shape)}"
                ) from None
            raise

    def _settle_masks(self) -> None:
        masks, in_info = self._masks, self._api.masks_in_infos() is not None
        masks.settle(in_info)
        if masks.source is MaskSource.READER:
            self._api.read_masks = masks.reader.read
        elif masks.source is MaskSource.INFO and self._masks_may_be_hidden and not in_info:
            self._refuse_hidden_masks()

    def step(self, action: Array) -> Step:
        if self._after_resets:
            return self._pause(*self._after_resets)
        self._around.generators.take()
        with self._api.copies.uninterrupted():
            stepped = self._api.step(self._api.own_actions(self.spec.action, action.copy()))
            obs, faulty = self._take(stepped.obs)
        with np.errstate(over="ignore"):
            reward = np.array(stepped.reward, np.float32).reshape(self.count)
        terminated = np.array(stepped.terminated, bool)
        truncated = np.array(stepped.truncated, bool)
        ended = terminated | truncated
        if stepped.final_obs:
            self._after_resets = obs, faulty
            obs, faulty = self._take_final(stepped)
        self._obs = obs
        faulty |= ~np.isfinite(reward)
        self._count_faults(faulty)

        valid = ~(self._ended | self._faulty)
        diverged = faulty & valid
        metrics = self._metrics(stepped, ended & valid)
        self._unscored = (self._unscored | self._faulty) & ~self._ended
        self._ended, self._faulty = ended, faulty
        metrics["practice"] = self._unscored
        reward[faulty | ~valid] = 0
        terminated = (terminated & valid) | diverged
        return Step(self._obs, reward, terminated, truncated & valid, valid, diverged, metrics)

    def _pause(self, obs: Observations, faulty: Array) -> Step:
        """The step that shows the resets which the vector env has already made."""
        self._obs, self._after_resets = obs, None
        self._faulty = np.where(self._ended, faulty, self._faulty)
        self._unscored = self._unscored & ~self._ended
        self._ended = np.zeros(self.count, bool)
        metrics = self._no_metrics() | {"practice": self._unscored}
        reward = np.zeros(self.count, np.float32)
        terminated, truncated, valid, diverged = np.zeros((4, self.count), bool)
        return Step(obs, reward, terminated, truncated, valid, diverged, metrics)

    def _take(self, batch: Any) -> tuple[Observations, Array]:
        """A copy of `batch`, and which envs' numbers can't be used. Those keep their last."""
        try:
            self._buffers.receive_all(batch)
        except MisfitError as error:
            raise InputError(f"the env '{self._id}' gave {error}") from None
        masks = self._masks
        if masks.source is MaskSource.READER:
            masks.receive_all(masks.reader.read())
        elif masks.source is MaskSource.OBSERVATION:
            masks.receive_all(_by_env(masks.in_observation(batch), self.count))
        elif masks.source is MaskSource.INFO:
            given = self._api.masks_in_infos()
            masks.receive_all([None] * self.count if given is None else given)
        elif masks.is_wary and self._api.masks_in_infos() is not None:
            masks.refuse_unforeseen()
        return self._copy_received()

    def _take_final(self, stepped: Stepped) -> tuple[Observations, Array]:
        """As `_take`, just after it, with the last observations in place of the resets'."""
        masks = self._masks
        for index, obs in stepped.final_obs.items():
            try:
                self._buffers.receive(index, obs)
            except MisfitError as error:
                raise InputError(f"the env '{self._id}' gave {error}") from None
            if masks.source is MaskSource.READER:
                masks.receive(index, stepped.final_masks.get(index))
            elif masks.source is MaskSource.OBSERVATION:
                masks.receive(index, masks.in_observation(obs))
            elif masks.source is MaskSource.INFO:
                masks.receive(index, mask_in_info(stepped.info_of(index)))
        return self._copy_received()

    def _copy_received(self) -> tuple[Observations, Array]:
        obs, faulty = self._buffers.take()
        if self._masks.source:
            obs[ACTION_MASK] = self._masks.take()
        if np.count_nonzero(faulty):
            for name, last in self._obs.items():
                obs[name][faulty] = last[faulty]
        return obs, faulty

    def _count_faults(self, faulty: Array) -> None:
        all_faulty = np.count_nonzero(faulty) == self.count
        self._faults_in_a_row = self._faults_in_a_row + 1 if all_faulty else 0
        require_few_faults(self._id, self._faults_in_a_row)

    def _no_metrics(self) -> dict[str, Array]:
        names = ["success", "progress", TASK_RETURN, GOES_ON]
        names += [self._watch.address] if self._watch else []
        return {name: np.full(self.count, np.nan) for name in names}

    def _metrics(self, stepped: Stepped, ended: Array) -> dict[str, Array]:
        """They are read at episodes' ends alone, since taking an info apart is slow."""
        metrics = self._no_metrics()
        for i in np.flatnonzero(ended).tolist():
            info = stepped.info_of(i)
            if self._watch:
                self._watch.update(i, info)
                metrics[self._watch.address][i] = self._watch.last[i]
            metrics["success"][i] = self._success.read(info)
            metrics["progress"][i] = reported(info, "progress")
            died = not stepped.truncated[i]
            metrics[TASK_RETURN][i], metrics[GOES_ON][i] = self._api.copies.score(info, died)
        return metrics

    def render(self) -> Array:
        has_pictures = self._api.env.render_mode == "rgb_array"
        with self._api.copies.uninterrupted():
            return to_picture(self._id, self._api.frame() if has_pictures else None)

    def close(self) -> None:
        try:
            self._api.close()
        finally:
            self._around.restore()


def _by_env(batch: Any, count: int) -> Any:
    """A vector env batches a Tuple or a Dict part by part."""
    return batch if isinstance(batch, np.ndarray) else [copy_of_row(batch, i) for i in range(count)]


def _refuse_unusable(settings: FactorySettings) -> None:
    """These would need each copy to be stepped or reset by itself."""
    for key, is_set in (
        ("episode_length", settings.episode_length),
        ("action_repeat", settings.action_repeat != 1),
        ("mapper", settings.mapper),
    ):
        if is_set:
            raise InputError(
                f"env.{key} can't be applied to the vector env '{settings.id}'. Wrap each copy in "
                "your factory instead, or make the factory return a single env"
            )
