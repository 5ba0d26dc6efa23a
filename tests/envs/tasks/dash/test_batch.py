"""The batch, with the generator and the solver that it leans on."""

import zlib
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import onstage
from dash_parts import dash, level_of, run_level
from onstage_envs.tasks.dash import settings
from onstage_envs.tasks.dash.game.objects import MODE_PORTALS, SHAPES
from onstage_envs.tasks.dash.levels import generator
from onstage_envs.tasks.dash.search.solver import UnpassableError, solve
from onstage_protos.runtime.errors import InputError

LEVELS = Path(settings.__file__).parent / "levels" / "built_in"
BUILT_IN = sorted(path.stem for path in [*LEVELS.glob("*.txt"), *LEVELS.glob("rules_2/*")])


@pytest.mark.parametrize("name", [*BUILT_IN, "generated:0", "generated:1"])
def test_the_solvers_presses_clear_the_level(name):
    level = dash(level=name).fixed_level()
    held = solve(level, 6)
    assert (held.reshape(-1, 6) == held[::6, None]).all()
    assert run_level(level, held.__getitem__, len(held))[-1]["done"]


@pytest.mark.parametrize("name", ["meadow", "gauntlet", "voyage", "marathon"])
def test_the_levels_of_the_first_rules_are_passable_under_them(name):
    level = dash(level=name, rules=1).fixed_level()
    assert (level.rules, solve(level, 6).any()) == (1, True)


def test_the_solver_says_where_a_level_can_not_be_passed():
    with pytest.raises(UnpassableError, match=r"no way past x = 58\d of 5,300"):
        solve(level_of(*((1, 600, y) for y in range(15, 200, 30))), 6)


def test_the_generator_repeats_itself_and_follows_its_traits():
    plain, rich = [0.5] * 2 + [0] * 6, [1] * 8
    assert generator.generate(rich, 5) == generator.generate(rich, 5) != generator.generate(rich, 6)

    def kinds(traits):
        levels = (generator.generate(traits, seed) for seed in range(30))
        return {SHAPES[placed.id].kind for level in levels for placed in level.objects}

    assert kinds(plain) == {0, 2}
    assert kinds(rich) == {0, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 20}
    assert kinds([1] * 15) - kinds(rich) == {*MODE_PORTALS[2:], 17, 18, 21, 25}
    with pytest.raises(InputError, match="density must be from 0 to 1"):
        generator.generate([2] * 8, 0)


def test_the_first_rules_generate_the_levels_that_stored_runs_were_trained_on():
    text = "".join(dash(level=f"generated:{n}", rules=1).fixed_level().to_text() for n in range(20))
    assert zlib.crc32(text.encode()) == 3266006520


def test_evaluation_plays_numbered_levels_that_training_never_does():
    env = dash().for_evaluation().build(3)
    env.reset(0)
    assert env.levels == [generator.numbered(number) for number in range(3)]
    for seed in (0, 1, 2**63 - 1):
        held_out = dash().for_evaluation().level_numbers(seed, 0, 1)
        assert (
            held_out[-1] < dash().level_numbers(0, 0, 1)[0] <= dash().level_numbers(seed, 0, 1)[0]
        )


def play_out(env, choose):
    steps = [env.step(choose())]
    while not (steps[-1].terminated[0] or steps[-1].truncated[0]):
        steps.append(env.step(choose()))
    return steps


def test_a_return_is_the_percentage_covered_and_the_next_step_resets():
    env = dash(level="three-spikes").build(1)
    first = env.reset(0)["policy"]
    steps = play_out(env, lambda: np.zeros(1))
    assert steps[-1].metrics == {"success": 0, "progress": pytest.approx(507.5 / 1755, abs=1e-3)}
    assert sum(step.reward[0] for step in steps) == pytest.approx(28.6, abs=0.1)
    after = env.step(np.ones(1))
    assert not after.valid[0]
    np.testing.assert_array_equal(after.obs["policy"], first)


@pytest.mark.parametrize("level", ["meadow", "generated:2", "generated:3"])
def test_the_teacher_clears(level):
    env = dash(level=level).build(1)
    env.reset(0)
    assert play_out(env, lambda: env.teach()[:, 0])[-1].metrics["success"] == 1


def test_gravity_is_told_from_the_frames_within_a_step():
    env, wrong, inverted = dash(level="gauntlet").build(1), [], 0
    env.reset(0)
    for press in solve(env.levels[0], 3)[3::3]:
        env.step(np.array([press]))
        inverted += env.players["up"][0] < 0
        wrong.append(env._games["sense"]["inverted"][0] != (env.players["up"][0] < 0))
    assert inverted > 50
    assert not (np.array(wrong[1:]) & wrong[:-1]).any()


def test_practice_pieces_an_attempt_together_that_replays_from_the_start():
    env, rng = dash(level="meadow", rewind_share=1).build(32), np.random.default_rng(0)
    env.reset(0)
    for _ in range(5000):
        step = env.step(rng.random(32) < 0.15)
        if step.metrics["success"].any():
            break
    assert step.metrics["practice"][step.metrics["success"] > 0].all()
    env.step(np.zeros(32))
    progress, choices = env.furthest_attempt()
    replay, presses = dash(level="meadow").build(1), iter(choices)
    replay.reset(0)
    assert progress == play_out(replay, presses.__next__)[-1].metrics["success"] == 1


@pytest.mark.parametrize("repeat", [1, 3])
def test_pruning_leaves_few_of_a_mashers_presses_and_ends_in_the_same_state(repeat):
    def end_of(presses):
        replay = dash(level="meadow", action_repeat=repeat).build(1)
        replay.reset(0)
        play_out(replay, iter(presses).__next__)
        return replay.players[["x", "y", "vy", "dead"]].tolist()

    rng = np.random.default_rng(0)
    env = dash(level="meadow", action_repeat=repeat, rewind_share=1).build(32)
    env.reset(0)
    for _ in range(400 * 3 // repeat):
        env.step(rng.random(32) < 0.2)
    mashed, (progress, pruned) = env._furthest[1], env.furthest_attempt()
    assert progress > 0.3
    assert end_of(mashed[:, None]) == end_of(pruned)
    assert pruned.sum() < mashed.sum() / 4


def test_a_policy_is_shown_its_position_only_if_asked():
    def obs_after(steps, **changes):
        Path("flat").write_text("1,999,2,5000,3,0;")
        env = dash(level="flat", **changes).build(1)
        env.reset(0)
        return [env.step(np.zeros(1)).obs["policy"] for _ in range(steps)][-1]

    assert [
        dash(level=level, sees_position=None).sees_position for level in ("generated", "meadow")
    ] == [0, 1]
    assert (obs_after(10, sees_position=True) != obs_after(20, sees_position=True)).any()
    np.testing.assert_allclose(obs_after(10), obs_after(20), atol=1e-3)
    np.testing.assert_array_equal(
        obs_after(10, frame_stack=2), np.hstack([obs_after(10), obs_after(9)])
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_it_is_a_gymnasium_env_that_draws_itself():
    env = onstage.gymnasium_env("dash", "rgb_array", level="three-spikes")
    check_env(env, skip_render_check=True)
    env.reset(seed=0)
    assert (env.render()[325, 185] == (0x7C, 0xF2, 0x9A)).all()  # The player.
    assert (env.render()[335, 700] == (0xFF, 0x5C, 0x5C)).all()  # The first spike.
