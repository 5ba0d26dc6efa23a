"""An env is run as its author meant it, or refused with the cause."""

import random
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers

import users_envs as envs
from harness import constant_policy
from onstage_actors.evaluation.play import play, require_fit, summarize
from onstage_envs.adapters.batches import build_batch
from onstage_envs.adapters.factories import FactorySettings, is_known
from onstage_envs.adapters.global_generators import seeded_globals
from onstage_envs.registry import parse_env
from onstage_protos.runtime.errors import InputError
from users_envs import Plain


def build(factory, count=1, **settings):
    return build_batch(FactorySettings(id="mine", **settings), factory, count, False)


def score(env, episodes=2):
    policy = constant_policy(env.spec, [1.0])
    policy.controller.update(env.spec.controller)
    return summarize(play(env, policy, episodes, seed=0))


def test_each_env_has_nested_kwargs_of_its_own():
    env = build(envs.PopsItsConfig, 3, kwargs={"config": {"room": 2}})
    assert env.reset(0)["policy"].tolist() == [[2], [2], [2]]


def test_each_repeat_has_an_action_of_its_own_and_the_callers_is_untouched():
    env, action = build(envs.ScalesInPlace, action_repeat=4), np.ones((1, 1), np.float32)
    env.reset(0)
    assert (env.step(action).reward.item(), action.item()) == (pytest.approx(0.4), 1)


@pytest.mark.parametrize("length", [7, 230])
def test_episode_length_replaces_a_limit_under_any_wrappers(length):
    def make():
        return envs.TwiceAStep(wrappers.RecordEpisodeStatistics(gymnasium.make("Pendulum-v1")))

    env = build(make, episode_length=length)
    assert score(env)["length_mean"] == length
    assert len(env._envs[0].get_wrapper_attr("return_queue")) == 2


def test_an_episode_length_that_the_envs_own_code_overrules_is_refused():
    with pytest.raises(InputError, match=r"is 9, but .* after 5 steps"):
        score(build(envs.CutsItself, episode_length=9), 12)
    varied = build(envs.CutsItself, episode_length=9, kwargs={"at": [4, 6]})
    assert score(varied, 12)["length_mean"] == 5
    stored = parse_env({"id": "users_envs:CutsItself", "episode_length": 9})
    assert score(stored.for_evaluation().build(1), 12)["length_mean"] == 5


def draws(seed, between=lambda: None):
    with seeded_globals(seed):
        env = build(envs.DrawsFromGlobals, 2)
    rows = [env.reset(seed)["policy"]]
    between()
    rows.append(env.step(np.zeros((2, 1), np.float32)).obs["policy"])
    env.close()
    return np.array(rows)


def test_a_seed_fixes_all_that_an_env_draws_whatever_another_env_does():
    np.testing.assert_array_equal(draws(1), draws(1, between=lambda: draws(5)))
    assert len(np.unique([draws(1)[..., :5], draws(2)[..., :5]])) == 40
    assert draws(1)[0, 0, 5] != draws(2)[0, 0, 5]


def test_the_callers_generators_go_on_as_if_no_env_had_run():
    def callers_draws(meanwhile):
        random.seed(3), np.random.seed(3), torch.manual_seed(3)
        meanwhile()
        return random.random(), np.random.random(), torch.rand(1).item()

    assert callers_draws(lambda: draws(1)) == callers_draws(lambda: None)


@pytest.mark.parametrize("wrap", [np.array, torch.tensor, list])
def test_values_with_a_leading_axis_of_one_count_as_numbers(wrap):
    result = score(build(lambda: envs.BatchOfOne(wrap)))
    assert (result["return_mean"], result["success_rate"]) == (10, 1)


@pytest.mark.parametrize(
    "odd", [None, "yes", {"a": 1}, [], [[1], [2, 3]], 10**400, 1j, object()], ids=type
)
def test_what_is_no_number_in_info_is_passed_over(odd):
    info = {"is_success": odd, "success": True, "progress": odd, "episode": odd, 3: odd}
    env = build(lambda: Plain(info))
    env.watch("score")
    result = score(env)
    assert (result["return_mean"], result["success_rate"]) == (15, 1)
    assert "progress_mean" not in result


@pytest.mark.parametrize("info", ["done", [1, 2], np.zeros(3)], ids=type)
def test_an_info_that_is_no_dict_is_passed_over(info):
    assert score(build(lambda: Plain(info)))["return_mean"] == 15


@pytest.mark.parametrize("wrap", [lambda env: env, wrappers.OrderEnforcing, envs.as_ppo_scripts_do])
@pytest.mark.parametrize("old", [envs.ResetsAsOfOld, envs.TakesNoSeed, envs.StepsAsOfOld])
def test_gyms_old_api_is_named(old, wrap):
    with pytest.raises(InputError, match="Gym's old API"):
        score(build(lambda: wrap(old())))


@pytest.mark.parametrize(
    ("make", "settings", "expected"),
    [
        (lambda: wrappers.NormalizeReward(Plain()), {}, (15, 5)),
        (lambda: wrappers.RecordEpisodeStatistics(wrappers.NormalizeReward(Plain())), {}, (15, 5)),
        (lambda: envs.as_ppo_scripts_do(Plain()), {"episode_length": 2}, (6, 2)),
        (lambda: envs.Lives(wrappers.RecordEpisodeStatistics(Plain())), {}, (15, 5)),
        (lambda: Plain({"episode": {"r": np.array([70.0])}}), {}, (70, 5)),
        (lambda: wrappers.TransformReward(Plain(), lambda reward: reward / 3), {}, (5, 5)),
    ],
)
def test_the_reported_return_is_the_tasks_own(make, settings, expected):
    result = score(build(make, **settings), 3)
    assert (result["return_mean"], result["length_mean"]) == expected


@pytest.mark.parametrize(
    "wrap",
    [
        wrappers.NormalizeObservation,
        envs.as_ppo_scripts_do,
        lambda env: wrappers.FrameStackObservation(wrappers.NormalizeObservation(env), 2),
    ],
)
def test_a_running_normalizer_leaves_observations_to_the_policys_own(wrap):
    env = build(lambda: wrap(Plain()))
    assert set(env.reset(0)["policy"].ravel()) == {17}
    with pytest.raises(InputError, match="none of its statistics"):
        require_fit(constant_policy(env.spec, [0.0]), env.spec)


def test_a_frozen_normalizer_is_part_of_the_env():
    env = wrappers.NormalizeObservation(Plain())
    env.obs_rms.mean[:], env.update_running_mean = 15, False
    assert build(lambda: env).reset(0)["policy"].item() == pytest.approx(2)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TransformObservation(env, np.tanh, None),
        lambda env: wrappers.TransformObservation(env, lambda obs: obs.clip(0, 10), None),
        envs.TwiceAStep,
    ],
)
def test_a_wrapper_that_may_need_normalized_observations_is_refused(wrap):
    with pytest.raises(InputError, match="around NormalizeObservation"):
        build(lambda: wrap(wrappers.NormalizeObservation(Plain())))


def test_a_normalizer_that_an_env_keeps_inside_itself_is_refused():
    holder = Plain()
    holder.inner = wrappers.NormalizeObservation(Plain())
    with pytest.raises(InputError, match="has as `inner` a NormalizeObservation"):
        build(lambda: holder)


def test_an_episode_that_reports_no_success_where_others_do_has_failed():
    infos = iter([{}, {}, {}, {"is_success": True}])
    assert score(build(lambda: Plain(next(infos)), 4), 4)["success_rate"] == 0.25


def test_closing_puts_the_working_folder_back(tmp_path):
    build(envs.Wanders, 2).close()
    assert Path.cwd() == tmp_path


def test_a_folder_changed_on_import_holds_only_while_the_env_lives(tmp_path):
    Path("assets").mkdir()
    Path("moves.py").write_text("import os\nfrom users_envs import Plain\nos.chdir('assets')")
    settings = parse_env({"id": "moves.py:Plain"})
    settings.check()
    assert Path.cwd() == tmp_path
    env = settings.build(1)
    assert Path.cwd() == tmp_path / "assets"
    env.close()
    assert Path.cwd() == tmp_path


def test_every_env_is_closed_even_if_one_fails_to():
    Path("seats").mkdir()
    env = build(envs.Leased, 3, kwargs={"seats": "seats", "fails": True})
    with pytest.raises(RuntimeError, match="licence"):
        env.close()
    assert not list(Path("seats").iterdir())


def install_suite(folder, module, env_id):
    """As pip would."""
    source = f"import gymnasium\ngymnasium.register('{env_id}', 'users_envs:Plain')"
    Path(folder, f"{module}.py").write_text(source)
    (record := Path(folder, f"{module}-1.dist-info")).mkdir()
    (record / "METADATA").write_text(f"Name: {module}\nVersion: 1\nRequires-Dist: gymnasium>=1")
    (record / "RECORD").write_text(f"{module}.py,,")


def test_a_well_known_suite_is_found_and_another_is_named_but_not_imported(tmp_path, monkeypatch):
    monkeypatch.setattr(gymnasium, "registry", dict(gymnasium.registry))
    monkeypatch.setattr(gymnasium.envs.registration, "registry", gymnasium.registry)
    with pytest.raises(InputError, match="miniworld, which is not installed"):
        parse_env({"id": "MiniWorld-Hallway-v0"}).check()
    install_suite(tmp_path, "miniworld", "MiniWorld-Hallway-v0")
    install_suite(tmp_path, "reef_gym", "Reef/Dive-v2")
    monkeypatch.syspath_prepend(tmp_path)
    assert score(parse_env({"id": "MiniWorld-Hallway-v0"}).build(1))["return_mean"] == 15
    with pytest.raises(InputError, match="write 'reef_gym:Reef/Dive-v2'"):
        parse_env({"id": "Reef/Dive-v2"}).check()
    assert not is_known("Reef/Dive-v2")
    parse_env({"id": "reef_gym:Reef/Dive-v2"}).check()


class WithAMission(gymnasium.Env):
    task = gymnasium.spaces.Dict(text=gymnasium.spaces.Text(9), goal=gymnasium.spaces.Discrete(3))
    observation_space = gymnasium.spaces.Dict(task=task, view=gymnasium.spaces.Box(0, 9, (1,)))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"task": {"text": "go", "goal": 2}, "view": np.float32([7])}, {}


@pytest.mark.parametrize(
    "make", [WithAMission, lambda: gymnasium.vector.SyncVectorEnv([WithAMission])]
)
def test_a_part_that_no_network_takes_is_left_out_by_the_setting_that_the_error_names(make):
    with pytest.raises(InputError, match=r"with 'env.leave_out=\[task.text\]'"):
        build(make)
    with pytest.raises(InputError, match=r"has 'text'.* are task, task.\w+, task.\w+, view"):
        build(make, leave_out=["text"])
    obs = build(make, leave_out=["task.text"]).reset(0)
    assert {name: part[0].item() for name, part in obs.items()} == {
        "policy.task.goal": 2,
        "policy.view": 7,
    }
