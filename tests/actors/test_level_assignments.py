import itertools
from pathlib import Path

import numpy as np
import pytest

from harness import constant_policy, serving
from onstage_actors.actor import Actor
from onstage_actors.adders.adder import RolloutAdder
from onstage_actors.client.connection import Dismissed
from onstage_actors.client.membership import Membership
from onstage_actors.collect.env_cache import EnvCache
from onstage_actors.collect.episodes import Episode, EpisodeTally
from onstage_actors.collect.levels.by_episode import LevelsByEpisode
from onstage_actors.collect.levels.requests import LevelRequests
from onstage_actors.collect.levels.together import LevelAssignments
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.settings import ActorSettings
from onstage_envs.adapters.gymnasium_spaces import to_level_space
from onstage_envs.adapters.single.batch import GymnasiumBatch
from onstage_envs.registry import parse_env
from onstage_envs.tasks.dash.levels.generator import generate, space
from onstage_protos.data.snippets import TableInsert, snippet_dtype
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Level, Orders

ORDERS = Orders(snippet_length=8, visits={"steps": 20, "are_scored": True})


def assignments(env, orders, numbers):
    requests = LevelRequests(env.spec.levels, lambda *_: [Level(numbers=numbers)])
    return LevelAssignments(env, orders, 0, requests)


def test_an_env_that_followed_a_curriculum_is_not_kept_for_a_run_without_one():
    cache, settings = EnvCache(Watchdog(None)), parse_env({"id": "toy_envs:Levelled"})
    each_orders = ORDERS, ORDERS, Orders()
    first, again, without = (cache.get(settings, ActorSettings(), each)[0] for each in each_orders)
    assert first is again is not without


def test_an_actor_joins_again_if_the_learner_goes_during_its_first_request_for_levels(monkeypatch):
    tickets = []

    def get_levels(member, count, outcomes):
        tickets.append(member.ticket)
        if len(tickets) == 2:
            actor.stop()
        raise Dismissed

    monkeypatch.setattr(Membership, "get_levels", get_levels)
    with serving(Path("run"), "curriculum.name=learnability", what="toy_envs:Levelled") as learner:
        actor = Actor(learner.address, None, {"env": {"id": "toy_envs:Levelled"}})
        actor.run()
    assert tickets[0].actor != tickets[1].actor


def test_past_actions_leave_the_number_of_levels_as_it_is(monkeypatch):
    monkeypatch.setattr(GymnasiumBatch, "level_slots", 2)
    assert parse_env({"id": "toy_envs:Levelled", "action_history": 1}).build(3).level_slots == 2


def test_each_snippet_names_the_level_that_its_steps_were_on_and_one_episode_is_scored():
    env, numbers = parse_env({"id": "toy_envs:Levelled"}).build(3), itertools.count(1)

    def ask(count, outcomes):
        return [
            Level(visit=n, numbers=[n / 8], seed=7 * n) for n in itertools.islice(numbers, count)
        ]

    levels = LevelAssignments(env, ORDERS, 0, LevelRequests(env.spec.levels, ask))
    collector = NumpyCollector(env, Watchdog(None))
    published = Published(1, constant_policy(env.spec, [0, 0]), Guidance())
    adder, made, returns = RolloutAdder(env.spec, ORDERS), [], []
    for _ in range(6):
        if levels.over:
            levels.begin(collector)
            tally = EpisodeTally(3)
        rollout = collector.collect(lambda: published, 8, Stopwatch(ACTOR_PHASES))
        inserts = adder.add(rollout, Guidance())
        episodes = levels.mark(inserts, tally.add(rollout.steps, rollout.envs), 8)
        returns += [episode.episode_return for episode in episodes]
        made.append(inserts[0].snippets)
    made = np.array(made)
    assert made["visit"].tolist() == [[1, 2, 3]] * 3 + [[4, 5, 6]] * 3
    assert made["ends_visit"].all(axis=1).tolist() == [False, False, True] * 2
    assert (made["obs.policy"][..., 0] == made["level"]).all()
    assert (made["obs.policy"][..., 1] == made["level_seed"][..., None]).all()
    assert sorted(returns) == [5 * n / 8 for n in range(1, 7)]


@pytest.mark.parametrize(("ends_at", "steps"), [(100, 1000), (2500, 2500), (None, 10_000)])
def test_with_no_time_limit_a_level_assignment_waits_for_its_episodes(ends_at, steps):
    env = parse_env({"id": "toy_envs:Levelled"}).build(1)
    orders = Orders(snippet_length=100, visits={})
    levels = assignments(env, orders, [0.5])
    levels.begin(NumpyCollector(env, Watchdog(None)))
    insert, taken = TableInsert("queue", np.zeros(1, snippet_dtype(env.spec, orders))), 0
    while not levels.over:
        taken += 100
        levels.mark([insert], [Episode(0, 1.0, taken, False, {})] * (taken == ends_at), 100)
    assert taken == steps


def test_episodes_that_end_early_wait_for_the_rest_so_that_no_figure_is_of_those_alone():
    env = parse_env({"id": "toy_envs:Levelled"}).build(3)
    levels = assignments(env, Orders(snippet_length=4, visits={"steps": 40}), [0.5])
    levels.begin(NumpyCollector(env, Watchdog(None)))
    reported = [levels.mark([], [Episode(i, 1.0, 4, False, {})], 4) for i in (2, 2, 0, 1, 1)]
    assert [[episode.env for episode in each] for each in reported] == [[], [], [], [0, 1, 2], []]


@pytest.mark.parametrize("ends", [True, False])
def test_assignments_that_cut_most_episodes_off_are_noticed(ends):
    env = parse_env({"id": "toy_envs:Levelled"}).build(1)
    levels = assignments(env, Orders(snippet_length=4, visits={"steps": 4}), [0.5])
    for _ in range(16):
        levels.begin(NumpyCollector(env, Watchdog(None)))
        levels.mark([], [Episode(0, 1.0, 4, False, {})] * ends, 4)
    assert levels.cuts_most_episodes != ends


def play_by_episode(env, draw, rollouts, length):
    """Returns the numbers that were handed out, the outcomes that came back, and the episodes."""
    given, outcomes, episodes = [], [], []

    def ask(count, told):
        outcomes.extend(told)
        first = len(given)
        given.extend(tuple(np.float32(draw(first + i)).tolist()) for i in range(count))
        return [Level(visit=n, numbers=given[n], seed=n) for n in range(first, len(given))]

    levels = LevelsByEpisode(LevelRequests(env.spec.levels, ask), env.count)
    assert env.follow_levels(levels.next_level)
    collector, tally = NumpyCollector(env, Watchdog(None)), EpisodeTally(env.count)
    published = Published(1, constant_policy(env.spec, [9, -9]), Guidance())
    levels.refill()
    collector.reset(0)
    for _ in range(rollouts):
        levels.refill()
        rollout = collector.collect(lambda: published, length, Stopwatch(ACTOR_PHASES))
        episodes += levels.mark([], tally.add(rollout.steps, rollout.envs), length)
    levels.refill()
    return given, outcomes, episodes


@pytest.mark.parametrize("length", [2, 11, 40])
def test_each_episode_has_a_level_of_its_own_and_its_outcome_goes_back_with_that(length):
    env = parse_env({"id": "toy_envs:Levelled"}).build(3)
    _, outcomes, episodes = play_by_episode(env, lambda n: [n * 0.618 % 1], 400 // length, length)
    assert len(outcomes) > 190
    for outcome, episode in zip(outcomes, episodes, strict=False):
        assert episode.episode_return == pytest.approx(5 * outcome.numbers[0])
        assert outcome.success == (outcome.numbers[0] < 0.5)
        assert "visit" not in episode.metrics
    later = [episode.episode_return for episode in episodes[-120:]]
    assert len(set(later)) == len(later)


def test_practice_in_the_game_keeps_its_level_and_gives_no_outcome():
    env = parse_env({"id": "dash", "rewind_share": 0.5}).build(4)
    size = len(space().names)
    given, outcomes, episodes = play_by_episode(env, lambda n: [n / 1000] * size, 20, 64)
    played = [tuple(outcome.numbers) for outcome in outcomes]
    assert set(played) <= set(given)
    assert len(played) == len(set(played)) > 20
    assert all(0 < outcome.success < 0.5 for outcome in outcomes)  # It is their progress.
    per_env = np.bincount([episode.env for episode in episodes])
    assert per_env[:2].sum() < per_env[2:].sum()


@pytest.mark.parametrize("numbers", [[np.nan], [1.5], [0.5, 0.5], []])
def test_a_bad_level_from_the_learner_is_not_played(numbers):
    env = parse_env({"id": "toy_envs:Levelled"}).build(1)
    with pytest.raises(InputError, match="can't be played"):
        assignments(env, ORDERS, numbers).begin(None)


@pytest.mark.parametrize("given", [{}, {"wind": 2}, {"wind": np.nan}, {3: 0}])
def test_a_level_space_that_makes_no_sense_is_explained(given):
    with pytest.raises(InputError, match="level_space"):
        to_level_space(given)


@pytest.mark.parametrize("other", [None, 8, ["wind"]])
def test_a_level_space_that_is_no_dict_is_the_envs_own_affair(other, monkeypatch):
    monkeypatch.setattr("toy_envs.Levelled.level_space", other)
    assert parse_env({"id": "toy_envs:Levelled"}).build(1).spec.levels is None


def test_the_game_stays_on_the_levels_that_it_is_given():
    env, levels = parse_env({"id": "dash"}).build(4), space().draw(np.random.default_rng(0), 2)
    env.set_levels(levels)
    env.reset(0)
    assert sum(env.step(np.zeros(4, int)).terminated for _ in range(1500)).min() > 8
    assert env.levels == [generate(n, int(seed)) for n, seed in zip(*levels, strict=True)] * 2
