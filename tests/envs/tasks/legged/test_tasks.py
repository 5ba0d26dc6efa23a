import re

import mujoco
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import onstage
from legged_parts import EXACT, TASKS, actions, build, earned, play
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.collect.episodes import EpisodeTally
from onstage_actors.collect.rollout import stack
from onstage_envs.registry import overlay_env, parse_env
from onstage_envs.tasks.legged.joystick import gait
from onstage_envs.tasks.legged.sensing.catalogue import CATALOGUE
from onstage_protos.data.episode_metrics import NO_ATTEMPT, mean_metrics
from onstage_protos.runtime.errors import InputError


@pytest.mark.parametrize(
    ("task", "sizes"), [("joystick", (54, 7)), ("getup", (42, 20)), ("jump", (44, 20))]
)
def test_sizes_come_from_the_lists_and_every_term_is_logged_and_adds_up(task, sizes):
    every = dict.fromkeys(parse_env({"id": task}).rewards, 0.5)
    env = build(task, rewards=every, episode_length=20)
    assert tuple(space.size for space in env.spec.observations.values()) == sizes
    assert every.keys() == env.task.TERMS.keys()
    episodes = EpisodeTally(4).add(play(env, 45), np.arange(4))
    assert len(episodes) == 8
    for episode in episodes:
        terms = [episode.metrics[f"reward_{name}"] for name in every]
        assert sum(terms) == pytest.approx(episode.episode_return, rel=1e-5)


@pytest.mark.filterwarnings("ignore:.*(recommend|Not able to test)")
@pytest.mark.parametrize("task", TASKS)
def test_a_task_is_also_a_gymnasium_env(task):
    check_env(onstage.gymnasium_env(task), skip_render_check=True)


def test_the_policy_gets_noise_of_the_stated_size_and_the_critic_none():
    senses = ["gyro", "gravity", "angles", "speeds", "last_action"]
    steps = play(build(policy_sees=senses, critic_sees=senses), 100)
    most = np.abs(steps.obs["policy"] - steps.obs["critic"]).max(axis=(0, 1))
    np.testing.assert_allclose(most, np.repeat([0.2, 0.05, 0.01, 1.5, 0], [3, 3, 12, 12, 12]), 0.05)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("env.policy_sees=[gyro,base_velocity]", "'base_velocity', which only a simulator knows"),
        ("env.policy_sees=[filtered_action]", "env.action_filter is off"),
        ("env.critic_sees=[latency]", "env.latency is off"),
        ("env.critic_sees=[countdown]", "only jump has"),
        ("env.critic_sees=[gyros]", "Did you mean 'gyro'?"),
        ("env.rewards.tillt=1", "Did you mean 'tilt'?"),
        ("env.rewards.tilt=steep", "valid number"),
        ("env.randomize.mass=true", "no 'mass'"),
        ("env.action_scale=[1,0,1]", "greater than 0"),
        ("env.kp.knee=stiff", "numbers by the joints' names"),
        ("env.vx=[1,0]", "from low to high"),
        ("env.pure_commands.turn=0.9", "come to 1.3"),
        ("env.bundles=moves", "'movement'"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_reason(words, message):
    with pytest.raises(InputError, match=re.escape(message)):
        resolve("joystick", read_words([words]))


def test_overrides_merge_deeply_and_a_bundle_lies_between_them_and_what_was_there():
    words = ["env.rewards.tilt=-1", "env.vx=[0,1]", "env.bundles=movement", "env.latency=2"]
    plain, env = resolve("joystick", {}).env, resolve("joystick", read_words(words)).env
    assert (env.rewards["tilt"], env.rewards["pose"]) == (-1.0, plain.rewards["pose"])
    assert (env.vx, env.latency, env.symmetry, env.max_toggle_deg) == ((0.0, 1.0), 2, True, None)
    assert isinstance(env.rewards["tilt"], float)
    assert overlay_env(plain.model_dump(), {"bundles": "movement"}).symmetry
    assert parse_env(env.model_dump(mode="json")) == env


def test_commands_cover_their_ranges_change_on_time_and_often_ask_it_to_stand():
    env = build(count=2, command_every=5, policy_sees=["command"])
    commands = env.task.commands.draw(np, np.random.default_rng(0), 10_000)
    np.testing.assert_allclose(commands.min(axis=0), [-0.6, -0.4, -0.7, 0.09], atol=0.003)
    np.testing.assert_allclose(commands.max(axis=0), [0.6, 0.4, 0.7, 0.17], atol=0.003)
    assert (~commands[:, :3].any(axis=1)).mean() == pytest.approx(0.15, abs=0.01)
    changed = np.diff(play(env, 12).obs["policy"][..., :3], axis=0).any(axis=2).all(axis=1)
    assert (changed.nonzero()[0] + 2).tolist() == [5, 10]


def test_staggered_envs_end_out_of_step_and_only_whole_episodes_are_scored():
    steps = play(build(stagger=True, episode_length=20), 40)
    assert steps.truncated.argmax(axis=0).tolist() == [19, 14, 9, 4]
    scored = EpisodeTally(4).add(steps, np.arange(4))
    assert [(episode.env, episode.length) for episode in scored] == [(i, 20) for i in (0, 3, 2, 1)]
    assert not resolve("jump", {}).env.for_evaluation().stagger


def test_a_push_comes_on_time_with_its_speed():
    calm, pushed = (play(build(push=p, push_every=5, **EXACT), 6, size=0) for p in (0, 0.4))
    kick = np.linalg.norm((pushed.obs["critic"] - calm.obs["critic"])[..., :2], axis=2)
    assert not kick[:5].any()
    assert ((kick[5] > 0.2) & (kick[5] < 0.4)).all()


def test_joysticks_actions_arrive_one_step_late():
    still, moved = (play(build(policy_sees=["angles"]), 2, size).obs["policy"] for size in (0, 1))
    assert [(a == b).all() for a, b in zip(still, moved, strict=True)] == [True, False]


def test_the_clock_goes_from_a_four_beat_walk_to_a_trot():
    def cycle(speed):
        return gait.gait(
            np,
            gait.make_clock(4, 1, slow_walk=True, mark_time=False),
            np.arange(1000) / 1000,
            np.tile([speed, 0, 0, 0.1], (1000, 1)),
        )

    stand, walk, trot = cycle(0), cycle(0.001), cycle(0.6)
    assert (walk.hz[0], trot.hz[0]) == pytest.approx((1.4, 3), abs=0.01)
    assert [(g.swing == 0).mean() for g in (stand, walk, trot)] == pytest.approx(
        [1, 0.7, 0.5], 0.01
    )
    assert sorted(walk.phases[0]) == [0, 0.25, 0.5, 0.75]
    assert trot.phases[0].tolist() == [0, 0.5, 0.5, 0]


@pytest.mark.parametrize("how", ["low", "tilted"])
def test_a_fall_ends_the_episode_and_is_counted(how):
    env = build(fall_height=0.06 if how == "tilted" else 0.5)
    env.batch.qpos[1, 2:7] = (
        [1, np.cos(0.6), np.sin(0.6), 0, 0] if how == "tilted" else [1, 1, 0, 0, 0]
    )
    step = env.step(np.zeros((4, 12)))
    fell = [how == "low", how == "tilted", how == "low", how == "low"]
    assert step.terminated.tolist() == step.metrics["fall"].tolist() == fell


def test_getup_drops_most_robots_and_scores_only_those_that_start_fallen():
    env = build("getup", 60, episode_length=55, real_pose_ref=True)
    upright = env.task.sense(np, env._read(env.batch)).upright
    assert 0.1 < (upright < -0.5).mean() < 0.7
    fallen = env.state.carry["began_fallen"]
    assert 0.3 < fallen.mean() < 0.8
    stance = env.task.robot.stances.targets[0]
    rescued = fallen & (np.arange(60) % 2 == 0)
    for t in range(55):
        if t == 3:
            env.batch.qpos[rescued] = env.task.robot.stances.settled[0]
            env.batch.qvel[rescued] = 0
        hold = (stance - env.batch.qpos[:, env.task.robot.qpos]) / 0.5
        step = env.step(hold * rescued[:, None])
        assert step.metrics["success"][rescued].mean() < 0.2 or t >= 52
    episodes = EpisodeTally(60).add(stack([step]), np.arange(60))
    figures = mean_metrics(episode.metrics for episode in episodes)
    assert figures["success_rate"] == pytest.approx(rescued.sum() / fallen.sum())
    assert not any(NO_ATTEMPT in name for name in figures)


def test_a_scripted_jump_counts_only_after_the_command_and_only_once():
    env = build("jump", 3, action_scale=1.2, **EXACT)
    command = -env.state.carry["since"]
    starts = [[command[0]], [command[1] - 40], [command[2], command[2] + 30]]
    shown = []
    for t in range(250):
        push = np.array([any(0 <= t - start < 7 for start in own) for own in starts])
        step = env.step(push[:, None] * np.tile([0, 1, -1], 4))
        shown.append(step.obs["policy"][0, -2:])
    assert step.metrics["success"].tolist() == [True, False, True]
    assert step.metrics["apex"] == pytest.approx(
        np.multiply([1, 0, 1], step.metrics["apex"][0]), 0.02
    )
    assert step.metrics["reward_apex"] == pytest.approx(40 * step.metrics["apex"])
    assert step.metrics["reward_flight"][2] == pytest.approx(step.metrics["reward_flight"][0], 0.2)
    countdown, now = np.array(shown)[int(command[0]) - 27 :][:60].T
    np.testing.assert_allclose(countdown[:27], [0, *np.arange(1, 26) / 25, 0], atol=1e-6)
    assert now.nonzero()[0].tolist() == list(range(26, 51))


def test_slip_is_the_speed_of_a_foots_lowest_point_so_that_rolling_is_free():
    env = build(count=1, **EXACT)
    play(env, 5, size=1)
    env.batch.forward()
    model, data = env.task.model, env.batch.get_data(0)
    mujoco.mj_forward(model, data)
    foot, jacobian = data.geom("rear right foot 0"), np.zeros((3, model.nv))
    mujoco.mj_jac(model, data, jacobian, None, foot.xpos - [0, 0, 0.046], model.body("rr_shin").id)
    slip = env.task.sense(np, env._read(env.batch)).slip_squared[0, 3]
    assert slip == pytest.approx(((jacobian @ data.qvel)[:2] ** 2).sum(), rel=1e-3)
    assert slip > 1e-4


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(("field", "value"), [("qpos", np.nan), ("qvel", 5e4)])
def test_a_blow_up_ends_one_episode_as_a_fall_and_reaches_nothing_else(task, field, value):
    env, twin = (build(task, bundles="movement") for _ in range(2))
    last, _ = play(env, 3), play(twin, 3)
    env.batch.bind(field)[1, -1] = value
    step, expected = env.step(actions(1)[0]), twin.step(actions(1)[0])
    assert step.diverged.tolist() == step.terminated.tolist() == [False, True, False, False]
    assert (step.reward[1], step.metrics.get("fall", [1] * 4)[1]) == (0, 1)
    assert step.metrics.get("success", [0] * 4)[1] != 1
    for group, obs in step.obs.items():
        np.testing.assert_array_equal(obs[1], last.obs[group][-1, 1])
        np.testing.assert_array_equal(obs[[0, 2, 3]], expected.obs[group][[0, 2, 3]])
    env.step(actions(1)[0])
    for name in ("filtered_action", "last_action", "earned", "age"):
        assert not env.state.carry[name][1].any()
    assert all(np.isfinite(value).all() for value in env.state.carry.values())
    assert not play(env, 3).diverged.any()


@pytest.mark.parametrize("task", TASKS)
def test_the_entries_of_the_catalogue_have_their_sizes(task):
    names = [name for name, entry in CATALOGUE.items() if entry.task in (None, task)]
    scan = {"height_scan": True} if task == "joystick" else {}
    env = build(task, 1, critic_sees=names, latency=1, action_filter=0.5, **scan)
    assert env.spec.observations["critic"].size == sum(env.task.observers["critic"].sizes)


def test_standing_still_earns_nothing_for_the_air_and_pays_nothing_for_moving():
    quiet = {"size": 0, "steps": 80, "stand_share": 1, **EXACT}
    assert not earned("air_time", **quiet).any()
    assert earned("contact_match", **quiet)[-1] == pytest.approx(0.02)
    assert earned("swing_phase", **quiet)[-1] == pytest.approx(0.02, rel=0.01)
