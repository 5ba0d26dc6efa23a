"""A mask is found wherever the env gives it, and goes with the observation that it is for."""

import json
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TimeLimit
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

import mask_sources as envs
from nested_envs import SPACES
from onstage_envs.adapters.batches import build_batch
from onstage_envs.adapters.factories import FactorySettings
from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import InputError

LENGTHS = (2, 4, 5)
BATCHES = {
    "next_step": SyncVectorEnv,
    "same_step": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.SAME_STEP),
    "disabled": partial(SyncVectorEnv, autoreset_mode=AutoresetMode.DISABLED),
    "in_processes": AsyncVectorEnv,
    "stable_baselines": lambda makers: VecMonitor(DummyVecEnv(makers)),
}
each_source = pytest.mark.parametrize("kind", [envs.ByMethod, envs.InInfo, envs.InObservation])


def build(factory, count=1, **settings):
    return build_batch(FactorySettings(id="mine", **settings), factory, count, False)


def ages_and_masks(env, steps=14):
    """Each observation's age, its mask, and whether it was an episode's last."""
    seen = [(env.reset(0), np.zeros(env.count, bool))]
    for _ in range(steps):
        step = env.step(np.zeros(env.count, int))
        seen.append((step.obs, step.truncated))
    env.close()
    assert env.spec.masked
    assert all(obs.keys() == env.spec.parts().keys() for obs, _ in seen)
    ages = np.array([obs["policy.age"] for obs, _ in seen])
    return ages, np.array([obs["action_mask"] for obs, _ in seen]), np.array([e for _, e in seen])


@each_source
def test_a_mask_goes_with_its_observation_through_wrappers_ends_and_resets(kind):
    ages, masks, last = ages_and_masks(build(lambda: Monitor(kind(4)), 2))
    assert last.any()
    assert masks.dtype == bool
    assert (masks == envs.mask_at(ages)).all()


@each_source
@pytest.mark.parametrize("batch", BATCHES)
def test_every_vector_api_gives_each_copys_mask(kind, batch):
    vectorize = BATCHES[batch]
    ages, masks, last = ages_and_masks(
        build(lambda: vectorize([partial(kind, n) for n in LENGTHS]))
    )
    wanted = envs.mask_at(ages)
    if kind is envs.ByMethod and batch in ("same_step", "stable_baselines"):
        wanted[last] = True  # The copy has been reset before it can be asked.
    assert last.any(axis=0).all()
    assert (masks == wanted).all()


def batched(batch, make):
    """A factory of one env, or of a vector env with two copies."""
    kinds = BATCHES | {"subproc": partial(SubprocVecEnv, start_method="fork")}
    return lambda: kinds[batch]([make, make]) if batch else make()


def first_masks(env):
    masks = [env.reset(0)["action_mask"]]
    masks += [env.step(np.zeros(env.count, int)).obs["action_mask"] for _ in range(3)]
    env.close()
    return np.array(masks)


each_batch = pytest.mark.parametrize(
    "batch", [None, "same_step", "stable_baselines", "in_processes", "subproc"]
)


@each_batch
@pytest.mark.parametrize(
    "kind", [envs.ByProperty, envs.BySingularMethod, envs.InPluralInfo, envs.SetAtReset]
)
def test_a_mask_by_a_like_name_is_honoured_or_else_the_setting_is_asked_for(kind, batch):
    factory, settings = batched(batch, lambda: TimeLimit(kind(), 9)), {}
    in_workers = batch in ("in_processes", "subproc")
    if kind is envs.SetAtReset or (in_workers and kind is not envs.BySingularMethod):
        unforeseen = build(factory)
        if not unforeseen.spec.masked:
            with pytest.raises(InputError, match=r"Give env\.action_mask=true"):
                unforeseen.reset(0)
            settings = {"action_mask": True}
        unforeseen.close()
    masks = first_masks(build(factory, 2, **settings))
    assert (masks == envs.mask_at(range(4))[:, None]).all()


def test_a_flag_or_a_method_that_needs_arguments_is_no_mask():
    assert "action_mask" not in build(envs.OnlyLooksMasked).reset(0)


@pytest.mark.parametrize(
    "factory",
    [
        lambda: FlattenObservation(envs.InObservation()),
        lambda: FrameStackObservation(envs.InObservation(), 2),
        batched("next_step", lambda: FlattenObservation(envs.InObservation())),
        batched("stable_baselines", lambda: FlattenObservation(envs.InObservation())),
        lambda: gymnasium.wrappers.vector.FlattenObservation(SyncVectorEnv([envs.InObservation])),
    ],
)
def test_a_mask_that_a_wrapper_hides_is_honoured(factory):
    env = build(factory, 2)
    assert (first_masks(env) == envs.mask_at(range(4))[:, None]).all()
    assert env.mask_origin == "an inner observation's 'action_mask'"


@pytest.mark.parametrize(
    "factory",
    [
        lambda: AsyncVectorEnv([lambda: FlattenObservation(envs.InObservation())]),
        lambda: gymnasium.wrappers.vector.FlattenObservation(AsyncVectorEnv([envs.InObservation])),
    ],
)
def test_a_hidden_mask_in_worker_processes_is_refused(factory):
    with pytest.raises(InputError, match="that a wrapper hides"):
        build(factory).reset(0)


def test_a_mask_has_no_origin_until_one_has_come():
    env = build(lambda: envs.InInfo(absent_at=[0]))
    env.reset(0)
    assert env.mask_origin is None
    env.step(np.zeros(1, int))
    assert env.mask_origin == "info"


@pytest.mark.parametrize("batch", [None, "same_step", "disabled", "stable_baselines"])
def test_an_info_with_no_mask_allows_every_action(batch):
    def make():
        return envs.InInfo(4, absent_at=(0, 2, 4))

    vectorize = BATCHES.get(batch)
    ages, masks, _ = ages_and_masks(build(lambda: vectorize([make, make]) if vectorize else make()))
    assert (masks == envs.mask_at(ages) | (ages % 2 == 0)[..., None]).all()


def test_taxis_masks_are_found_by_its_id_and_can_be_turned_off():
    taxi = gymnasium.make("Taxi-v4").unwrapped
    obs = parse_env({"id": "Taxi-v4"}).build(8).reset(0)
    assert (obs["action_mask"] == [taxi.action_mask(state) for state in obs["policy"]]).all()
    assert set(parse_env({"id": "Taxi-v4", "action_mask": False}).build(1).reset(0)) == {"policy"}


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1", "mask_sources:Ages"])
def test_an_env_with_no_mask_is_not_masked(name):
    assert not parse_env({"id": name}).build(2).spec.masked


def test_finding_a_mask_resets_nothing():
    made = envs.InInfo(4)
    env = build(lambda: Monitor(made, allow_early_resets=False))
    assert (env.spec.masked, made.resets) == (True, 0)
    env.reset(0)
    assert made.resets == 1


@pytest.mark.parametrize("batch", [None, "next_step", "stable_baselines"])
def test_a_mask_that_the_code_does_not_show_is_never_passed_over_in_silence(batch):
    def make():
        return envs.Relays(json.loads('{"action_mask": [1, 0, 1]}'))

    factory = partial(BATCHES[batch], [make]) if batch else make
    with pytest.raises(InputError, match=r"Give env\.action_mask=true"):
        build(factory).reset(0)
    assert build(factory, action_mask=True).reset(0)["action_mask"].tolist() == [[1, 0, 1]]
    assert "action_mask" not in build(factory, action_mask=False).reset(0)


def test_a_mask_in_the_observation_stays_there_unless_it_is_left_out():
    kept = build(envs.InObservation).reset(0)
    assert set(kept) == {"policy.age", "policy.action_mask", "action_mask"}
    left_out = build(envs.InObservation, leave_out=["action_mask"]).reset(0)
    assert set(left_out) == {"policy.age", "action_mask"}


@pytest.mark.parametrize(
    ("space", "given", "wanted"),
    [
        (Discrete(3, start=5), [True, False, True], [1, 0, 1]),
        (MultiDiscrete([2, 3]), np.array([0, 1, 1, 0, 1]), [0, 1, 1, 0, 1]),
        (MultiDiscrete([2, 3]), (np.int8([0, 1]), np.int8([1, 0, 1])), [0, 1, 1, 0, 1]),
        (MultiBinary(2), np.array([[1, 0], [1, 1]]), [1, 0, 1, 1]),
        (MultiDiscrete([2, 3]), [0, 0, 1, 0, 0], [1, 1, 1, 0, 0]),
        (Discrete(2), [0.0, 0.0], [1, 1]),
    ],
)
def test_every_layout_is_read_and_no_element_is_left_without_a_value(space, given, wanted):
    env = build(lambda: envs.Fixed(space, given))
    assert env.reset(0)["action_mask"].tolist() == [wanted]


@pytest.mark.parametrize(
    ("given", "cause"),
    [([1, 0], "2 values"), ("all", "'all'"), ([0, -np.inf, 0], "a negative number")],
)
def test_a_mask_that_does_not_fit_is_refused(given, cause):
    with pytest.raises(InputError, match=rf"gave {cause} in action_masks\(\).* has 3"):
        build(lambda: envs.Fixed(Discrete(3), given)).reset(0)


def test_a_mask_means_nothing_for_a_box_of_actions():
    factory = partial(envs.Fixed, Box(-1, 1, (2,)), [1, 0])
    assert not build(factory).spec.masked
    with pytest.raises(InputError, match="for discrete actions"):
        build(factory, action_mask=True)


def test_a_method_that_fails_only_past_the_episodes_end_does_no_harm():
    ages, masks, last = ages_and_masks(build(envs.FailsAtTheEnd))
    assert masks[last].all()
    assert (masks[~last] == envs.mask_at(ages[~last])).all()


@pytest.mark.parametrize("batch", [None, "next_step", "stable_baselines"])
def test_a_dict_of_actions_has_a_mask_for_each_discrete_part(batch):
    def make():
        env = envs.Relays({"action_mask": {"a": np.int8([1, 0, 1]), "b": ([0, 1], [1, 1, 0, 0])}})
        env.action_space = SPACES["choices"]
        return env

    env = build(partial(BATCHES[batch], [make]) if batch else make, action_mask=True)
    assert env.reset(0)["action_mask"].tolist() == [[1, 0, 1, 0, 1, 1, 1, 0, 0]]


def test_a_dict_mask_that_lacks_a_part_names_it():
    with pytest.raises(InputError, match="no key 'b'"):
        build(lambda: envs.Fixed(SPACES["choices"], {"a": [1, 0, 1]})).reset(0)


def test_masks_of_several_agents_are_honoured_unless_they_are_turned_off():
    def make():
        env = envs.InObservation()
        env.observation_space = Tuple([env.observation_space] * 2)
        env.action_space = Tuple([env.action_space] * 2)
        return env

    assert build(make).spec.masked
    assert not build(make, action_mask=False).spec.masked


def test_past_actions_leave_the_mask_as_it_is():
    obs = parse_env({"id": "mask_sources:InInfo", "action_history": 2}).build(1).reset(0)
    assert obs["action_mask"].tolist() == [[False, True, True]]


class Corridor(gymnasium.Env):
    """Action 6 steps forward, and is forbidden at the wall, three steps on."""

    observation_space, action_space = Box(0, 9, (1,)), Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return [0], {}

    def action_masks(self):
        return [True, self.place < 3]

    def step(self, action):
        self.place += action == 6
        return [self.place], 1.0, False, False, {}


def test_a_repeated_action_stops_when_the_mask_forbids_it():
    env = build(Corridor, action_repeat=5)
    env.reset(0)
    forward, wait = (env.step(np.array([action])) for action in (6, 5))
    assert (forward.obs["policy"].item(), forward.reward.item(), wait.reward.item()) == (3, 3, 5)
