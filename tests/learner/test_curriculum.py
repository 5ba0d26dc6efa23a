from collections import Counter

import numpy as np
import pytest
import torch

from harness import SPEC, HandActor, make_plan, refusal, serving
from onstage_learner.curriculum.curriculum import Level
from onstage_learner.curriculum.level_buffer import LevelBuffer
from onstage_learner.curriculum.registry import make_curriculum
from onstage_learner.settings import CurriculumSettings
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.levels import LevelSpace
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.v1 import learner_pb2

SPACE = LevelSpace(names=("a", "b", "c", "d"), easiest=(0, 1, 0.5, None))
WITH_LEVELS = SPEC.model_copy(update={"levels": SPACE})
DTYPE = snippet_dtype(
    WITH_LEVELS, learner_pb2.Orders(snippet_length=32, visits={"are_scored": True})
)


def curriculum(saved=None, **settings):
    return make_curriculum(CurriculumSettings(**{"name": "accel", **settings}), [0], saved)


def snippets_on(levels, advantage=0.0, actor=1, first=0, last=True):
    """One for each. The advantage travels in `reward`."""
    snippets = np.zeros(len(levels), DTYPE)
    snippets["actor"], snippets["sequence"] = actor, first + np.arange(len(levels))
    snippets["valid"], snippets["ends_visit"] = True, last
    snippets["reward"] = advantage
    for column, field in {"level": "numbers", "level_seed": "seed"}.items():
        snippets[column] = [getattr(level, field) for level in levels]
    snippets["visit"] = [level.visit for level in levels]
    snippets["replayed"] = [level.replayed for level in levels]
    return snippets


def hear(teacher, *snippets):
    return teacher.sift(np.concatenate(snippets, dtype=DTYPE), lambda batch: batch["reward"])


def scores(teacher):
    return dict(teacher.state()[["seed", "score"]].tolist()) if teacher.state() is not None else {}


def filled(count=1000, **settings):
    teacher = curriculum(**settings)
    levels = teacher.hand_out(SPACE, count)
    hear(teacher, snippets_on(levels, np.arange(count)[:, None]))
    return teacher, levels


def test_a_score_is_the_mean_positive_advantage_of_the_valid_steps_of_a_whole_assignment():
    teacher = curriculum()
    (level,) = teacher.hand_out(SPACE, 1)
    hear(teacher, snippets_on([level], [4, -9] * 16, last=False))
    assert scores(teacher) == {}
    last = snippets_on([level], [1] * 16 + [99] * 16, first=1)
    last["valid"][:, 16:] = False
    hear(teacher, last)
    assert scores(teacher) == {level.seed: (16 * 4 + 16) / 48}


@pytest.mark.parametrize("seed", range(5))
def test_scores_from_several_actors_late_or_repeated_land_on_the_right_level(seed):
    teacher, random = curriculum(replay=1, mutations=0), np.random.default_rng(seed)
    firsts = teacher.hand_out(SPACE, 6)
    hear(teacher, snippets_on(firsts, 50, actor=9))
    parts, expected = [], {}
    for actor in (1, 2, 3):
        levels = teacher.hand_out(SPACE, 4)
        for part in range(3):
            advantage = [[level.seed % 97 + 10 * actor + part] for level in levels]
            parts += list(snippets_on(levels, advantage, actor, 4 * part, part == 2)[:, None])
        expected |= {level.seed: level.seed % 97 + 10 * actor + 1 for level in levels}
    for i in random.permutation([*range(len(parts)), *random.integers(0, len(parts), 20)]):
        hear(teacher, parts[i])
    assert scores(teacher) == {level.seed: 50 for level in firsts} | expected


def test_it_keeps_the_best():
    teacher, levels = filled(100, capacity=10)
    assert scores(teacher) == {level.seed: i for i, level in enumerate(levels) if i >= 90}
    top = teacher.summary(SPACE)["top_levels"][0]
    assert (top["seed"], top["score"], top["numbers"][1][0]) == (levels[-1].seed, 99, "b")


@pytest.mark.parametrize("count", [1, 7, 64])
def test_four_draws_in_five_replay_a_level_and_each_has_a_child_with_two_numbers_moved(count):
    teacher, old = filled(easy=1)
    parents = {level.seed: np.array(level.numbers) for level in old}
    asks = [teacher.hand_out(SPACE, count) for _ in range(1500 // count)]
    given = [level for ask in asks for level in ask]
    assert {len(ask) for ask in asks} == {count}
    assert len({level.visit for level in old + given}) == len(old) + len(given)
    replays = [level for level in given if level.replayed]
    others = [level for level in given if not level.replayed]
    assert parents.keys().isdisjoint(level.seed for level in others)
    assert all((level.numbers == parents[level.seed]).all() for level in replays)
    children, replayed = 0, np.array([level.numbers for level in replays])
    for level in others:
        moves, numbers = np.abs(level.numbers - replayed), np.array(level.numbers)
        for moved in moves[np.count_nonzero(moves, axis=1) == 2][:1]:
            assert (np.isclose(moved, 0.1) | (moved == 0) | (numbers % 1 == 0)).all()
            children += 1
    assert len(replays) / (len(given) - children) == pytest.approx(0.8, abs=0.04)
    assert len(replays) - children in (0, 1)


def test_replays_go_by_rank_and_by_staleness():
    def shares(staleness):
        counts, random = Counter(), np.random.default_rng(0)
        for _ in range(3000):
            buffer = LevelBuffer(3)
            for seed, (score, assignment) in enumerate([(9, 90), (5, 70), (1, 40)]):
                buffer.note(Level((0,), seed), score, assignment)
            counts.update(level.seed for level in buffer.choose(random, 1, 100, 0.3, staleness))
        return np.array([counts[seed] for seed in range(3)]) / 3000

    by_rank = np.array([1, 2, 3]) ** (-1 / 0.3)
    expected = 0.7 * by_rank / by_rank.sum() + 0.3 * np.array([0.1, 0.3, 0.6])
    assert shares(0.3) == pytest.approx(expected, abs=0.025)


@pytest.mark.parametrize(("name", "scale"), [("uniform", 1), ("easy", 0.3), ("accel", 0.3)])
def test_new_levels_are_uniform_or_scaled_towards_the_easiest(name, scale):
    numbers = np.array([level.numbers for level in curriculum(name=name).hand_out(SPACE, 2000)])
    assert numbers.min(axis=0) == pytest.approx([0, 1 - scale, 0.5 - scale / 2, 0], abs=0.01)
    assert numbers.max(axis=0) == pytest.approx([scale, 1, 0.5 + scale / 2, 1], abs=0.01)
    assert SPACE.difficulty(numbers).mean() == pytest.approx(scale / 2, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "replayed", "trains"),
    [
        ({}, False, False),
        ({}, True, True),
        ({"train_on": "all"}, False, True),
    ],
)
def test_only_replayed_levels_train_unless_told_otherwise(settings, replayed, trains):
    teacher = curriculum(**settings)

    class Feed:
        curriculum = teacher
        attend = staticmethod(lambda: None)

        def batch_size(self, least, max_lag):
            return least

        def sample(self, *_):
            batch = snippets_on(self.curriculum.hand_out(SPACE, 4), np.arange(32) % 5)
            batch["replayed"], batch["obs.policy"] = replayed, np.arange(33)[:, None]
            return batch

    trainer = Trainer(make_plan(), WITH_LEVELS, torch.device("cpu"), 1)
    before = trainer.state
    assert trainer.update(Feed(), 0)
    assert any((before[name] != value).any() for name, value in trainer.state.items()) == trains
    assert len(scores(Feed.curriculum)) == 4


def test_after_a_restart_it_has_the_same_levels_and_a_new_score_replaces_an_old():
    teacher, _ = filled(20)
    again = curriculum(teacher.state(), replay=1, mutations=0)
    assert again.summary(SPACE)["top_levels"] == teacher.summary(SPACE)["top_levels"]
    hear(again, snippets_on(again.hand_out(SPACE, 20), 0.5))
    assert list(scores(again).values()) == [0.5] * 20


def test_actors_with_no_levels_or_other_ones_and_snippets_with_bad_levels_are_refused(tmp_path):
    with serving(tmp_path / "run", "curriculum.name=accel") as learner:
        actor = HandActor(learner)
        assert "offers no levels" in refusal(actor.join)
        actor.join(WITH_LEVELS)
        other = SPEC.model_copy(update={"levels": LevelSpace(names=("wind",), easiest=(0,))})
        assert "are {'wind': 0.0}, and the run's are {'a'" in refusal(lambda: actor.join(other))

        def ask(count, **more):
            request = learner_pb2.LevelsRequest(ticket=actor.ticket, count=count, **more)
            return actor.learner.GetLevels(request).levels

        assert {refusal(lambda n=n: ask(n))[:16] for n in (0, 4097)} == {"INVALID_ARGUMENT"}
        assert "has 4 numbers, not 1" in refusal(lambda: ask(1, outcomes=[{"numbers": [0]}]))
        batch = snippets_on(ask(4))
        batch["level"][:3, 0] = np.nan, 1.5, -0.1
        actor.insert(batch)
        assert learner.intake.gateway.fresh == 1


def test_accel_trains_on_under_four_steps_in_nine():
    teacher = curriculum()
    for _ in range(3):
        hear(teacher, snippets_on(teacher.hand_out(SPACE, 10)))
    assert 0.1 < teacher.summary(SPACE)["curriculum"]["trained_share"] < 4 / 9


def play(teacher, succeeds, rounds=20):
    """Returns the numbers of the last round's levels."""
    for _ in range(rounds):
        numbers = np.array([level.numbers for level in teacher.hand_out(SPACE, 200)])
        teacher.hear([learner_pb2.Outcome(numbers=row, success=succeeds(row)) for row in numbers])
    return numbers


@pytest.mark.parametrize("skill", [0.03, 0.4, 0.93])
def test_learnability_finds_the_edge_of_what_the_policy_can_do(skill):
    def succeeds(numbers):
        return bool(numbers[0] + 1 - numbers[1] < 2 * skill)

    teacher = curriculum(name="learnability", uniform=0)
    assert 0.3 < np.mean([*map(succeeds, play(teacher, succeeds))]) < 0.75
    on_uniform = np.mean([*map(succeeds, play(curriculum(name="uniform"), succeeds, 1))])
    predicted = teacher.summary(SPACE)["curriculum"]["uniform_success"]
    assert predicted == pytest.approx(on_uniform, abs=0.1)


def test_learnability_follows_a_policy_that_improves_and_keeps_a_share_uniform():
    teacher = curriculum(name="learnability", uniform=0.5)
    early = play(teacher, lambda numbers: bool(numbers[0] < 0.05))
    late = play(teacher, lambda numbers: bool(numbers[0] < 0.9), rounds=8)
    assert np.mean(early[:, 0] > 0.5) == pytest.approx(0.25, abs=0.08)
    assert np.mean(late[:, 0] < 0.5) == pytest.approx(0.25, abs=0.08)


def test_learnability_resumes_with_what_it_knew_and_ignores_what_accel_kept():
    teacher = curriculum(name="learnability")
    play(teacher, lambda numbers: bool(numbers[0] < 0.05))
    passed_on = curriculum(teacher.state(), name="uniform").state()
    again = curriculum(passed_on, name="learnability", uniform=0)
    assert np.median([level.numbers[0] for level in again.hand_out(SPACE, 200)]) < 0.15
    assert curriculum(teacher.state()).state() is None
    assert curriculum(filled()[0].state(), name="learnability").state() is None


@pytest.mark.parametrize(("success", "warnings"), [(True, 0), (False, 1)])
def test_an_env_that_never_reports_a_success_is_warned_of_once(success, warnings, caplog):
    play(curriculum(name="learnability"), lambda numbers: success)
    assert caplog.text.count("is_success") == warnings


@pytest.mark.parametrize(("power", "difficulty"), [(1, 1 / 2), (3, 1 / 4), (0.25, 4 / 5)])
def test_a_tilt_makes_levels_easier_or_harder_and_leaves_other_numbers_uniform(power, difficulty):
    numbers, _ = SPACE.draw_tilted(np.random.default_rng(0), np.full(4000, power))
    assert SPACE.difficulty(numbers).mean() == pytest.approx(difficulty, abs=0.01)
    assert numbers[:, 2:].mean(axis=0) == pytest.approx(0.5, abs=0.02)
    assert ((numbers >= 0) & (numbers <= 1)).all()
