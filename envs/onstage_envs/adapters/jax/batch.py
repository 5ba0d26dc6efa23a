"""Copies of a JAX env as one batch: resets, the time limit, action repeat and the NaN guard."""

import math
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from pydantic import ValidationError

from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.adapters.jax.names import suite_of
from onstage_envs.adapters.jax.observations import ObservationLayout
from onstage_envs.adapters.jax.single import SingleEnv, Transition
from onstage_envs.env import GOES_ON, TASK_RETURN, Env, Step
from onstage_envs.physics.jax_random import key_from
from onstage_envs.physics.jitted import JittedEnv, configure_jax
from onstage_envs.registry import find_builder
from onstage_protos.data.observations import Observations
from onstage_protos.data.spaces import Array
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.user_code import in_one_line

_MAX_TIME_LIMIT = 2**30
"""Steps are counted in int32."""

_RESERVED_METRICS = ("progress", "practice", TASK_RETURN, GOES_ON)


class Episode(NamedTuple):
    """Where one env is in its episode."""

    state: Any
    obs: Observations
    age: Array
    ended: Array
    metrics: dict[str, Array]


class State(NamedTuple):
    """Every field has a leading env axis."""

    variations: Any
    episodes: Episode
    spares: Episode
    """The start of each env's next episode."""
    spare_is_used: Array


def build_batch(settings: FactorySettings, given: Any, count: int) -> Env:
    """`given` is what the factory returned."""
    configure_jax()
    try:
        if settings.backend == "cpu":
            raise InputError(
                "it runs in JAX, so env.backend=cpu does not apply. To keep JAX off the GPU, set "
                "the environment variable JAX_PLATFORMS=cpu"
            )
        if settings.multi_agent or settings.mapper:
            raise InputError("a JAX env must have one agent")
        return JaxBatch(find_builder(str(suite_of(given)))(given, settings), settings, count)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"can't use the env '{settings.id}': {reason}") from None
    except Exception as error:  # Loading and tracing would fail in the same way again.
        reason = str(error) if isinstance(error, InputError) else in_one_line(error)
        raise InputError(f"can't use the env '{settings.id}': {reason}") from error


class JaxBatch(JittedEnv):
    """Each episode has a start of its own, but few steps compute any.

    Under `vmap` a reset is computed for all envs or for none, and it may cost as much as a step. So
    each env keeps a spare start. All are drawn anew only when an env has already used its own.
    """

    def __init__(self, env: SingleEnv, settings: FactorySettings, count: int) -> None:
        self._env, self.count, self.backend = env, count, env.backend
        self._repeat = env.action_repeat * settings.action_repeat
        own_length = math.ceil(env.time_limit / self._repeat) if env.time_limit else None
        self.episode_length = settings.episode_length or own_length
        self.steps_per_second = env.steps_per_second / self._repeat

        key = jax.random.PRNGKey(0)
        state, obs = jax.eval_shape(env.reset, None, key)
        self._layout = ObservationLayout(env, obs, settings)
        self.spec = self._layout.spec
        action = jnp.zeros(env.action.shape, env.action.dtype)
        # A reset may give a Python 0 where steps give floats, so the dtypes to keep are a step's.
        self._state_types, transition = jax.eval_shape(env.step, None, state, action, key)
        if len({jax.tree.structure(each) for each in (state, self._state_types)}) > 1:
            raise InputError("its reset and its step must give states with the same keys")
        self._metric_names = {name: _metric_name(name) for name in transition.metrics}
        self._jitted_begin = jax.jit(partial(self._initial_state))
        self._jitted_advance = jax.jit(partial(self.advance))

    def initial(self, seed: int) -> tuple[State, Observations]:
        variation_key, reset_key = jax.random.split(key_from(seed))
        variations = self._env.draw_variations(variation_key, self.count)
        state = self._jitted_begin(variations, reset_key)
        return state, state.episodes.obs

    def _initial_state(self, variations: Any, key: Array) -> State:
        episodes = self._starts(variations, key)
        return State(variations, episodes, episodes, jnp.ones(self.count, bool))

    def advance(self, state: State, action: Array, key: Array) -> tuple[State, Step]:
        reset_key, step_key = jax.random.split(key)
        restarts = state.episodes.ended
        needs_spares = (restarts & state.spare_is_used).any()
        spares = jax.lax.cond(
            needs_spares, lambda: self._starts(state.variations, reset_key), lambda: state.spares
        )
        episodes, step = jax.vmap(self._advance_one)(
            state.variations, state.episodes, spares, action, self._key_for_each(step_key)
        )
        spare_is_used = (state.spare_is_used & ~needs_spares) | restarts
        return State(state.variations, episodes, spares, spare_is_used), step

    def _key_for_each(self, key: Array) -> Array:
        """As raw numbers, which is how these suites' trainers give them."""
        return jax.random.key_data(jax.random.split(key, self.count))

    def _starts(self, variations: Any, key: Array) -> Episode:
        return jax.vmap(self._start_one)(variations, self._key_for_each(key))

    def _start_one(self, variation: Any, key: Array) -> Episode:
        state, obs = self._env.reset(variation, key)
        # No step can report a start that is not finite. If the state is too, the next diverges.
        parts = {
            name: jnp.where(jnp.isfinite(part), part, jnp.zeros_like(part))
            for name, part in self._layout.parts(obs).items()
        }
        metrics = {name: jnp.zeros((), jnp.float32) for name in self._metric_names.values()}
        return Episode(self._typed(state), parts, jnp.int32(0), jnp.bool_(False), metrics)

    def _advance_one(
        self, variation: Any, episode: Episode, spare: Episode, action: Array, key: Array
    ) -> tuple[Episode, Step]:
        state, (obs, reward, terminated, truncated, metrics) = self._repeat_action(
            variation, episode, action.astype(self._env.action.dtype), key
        )
        is_finite = jnp.stack([jnp.isfinite(x).all() for x in (reward, *obs.values())]).all()
        valid = ~episode.ended
        diverged = valid & ~is_finite
        age = episode.age + 1
        if self.episode_length:
            truncated |= age >= min(self.episode_length, _MAX_TIME_LIMIT)
        terminated = (terminated & valid) | diverged
        truncated &= valid & ~terminated
        obs, metrics = _where(diverged, (episode.obs, episode.metrics), (obs, metrics))
        reward = jnp.where(valid & is_finite, reward, 0)

        stepped = Episode(None, obs, age, terminated | truncated, metrics)
        after = _where(valid, stepped, spare._replace(state=None))
        after = after._replace(state=self._env.restart_if(~valid, spare.state, state))
        return after, Step(after.obs, reward, terminated, truncated, valid, diverged, after.metrics)

    def _repeat_action(
        self, variation: Any, episode: Episode, action: Array, key: Array
    ) -> tuple[Any, Transition]:
        """Sums the rewards up to the episode's end. The metrics returned are the episode's."""

        def take_step(carry: tuple[Any, Transition], key: Array) -> tuple[Any, None]:
            state, so_far = carry
            state, latest = self._env.step(variation, state, action, key)
            added = Transition(
                self._layout.parts(latest.obs),
                so_far.reward + jnp.asarray(latest.reward, jnp.float32).reshape(()),
                jnp.asarray(latest.terminated, bool).reshape(()),
                jnp.asarray(latest.truncated, bool).reshape(()),
                self._add_metrics(so_far.metrics, latest.metrics),
            )
            has_ended = so_far.terminated | so_far.truncated
            return (self._typed(state), _where(has_ended, so_far, added)), None

        no = jnp.bool_(False)
        carry = episode.state, Transition(episode.obs, jnp.float32(0), no, no, episode.metrics)
        if self._repeat == 1:
            return take_step(carry, key)[0]
        return jax.lax.scan(take_step, carry, jax.random.split(key, self._repeat))[0]

    def _add_metrics(self, so_far: dict[str, Array], latest: dict[str, Array]) -> dict[str, Array]:
        metrics = {}
        for own_name, name in self._metric_names.items():
            value = jnp.asarray(latest[own_name], jnp.float32).mean()
            if not self._env.sums_metrics:
                metrics[name] = value
            elif name == "success":
                metrics[name] = jnp.maximum(so_far[name], value)
            else:
                metrics[name] = so_far[name] + value
        return metrics

    def _typed(self, state: Any) -> Any:
        return jax.tree.map(lambda x, like: jnp.asarray(x, like.dtype), state, self._state_types)

    def render(self) -> Array:
        return self._env.render(self.state.episodes.state)

    def close(self) -> None:
        self._env.close()


def _where(condition: Array, if_so: Any, otherwise: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), if_so, otherwise)


def _metric_name(name: str) -> str:
    """Playground's `reward/upright` is named as Onstage's own reward terms are."""
    if name == "is_success":
        return "success"
    return f"env_{name}" if name in _RESERVED_METRICS else name.replace("/", "_")
