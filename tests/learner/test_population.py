"""Selection and mutation on literal cases, each setting's effect, and one member among others."""

import contextlib
import dataclasses
import math
import shutil
import threading
from pathlib import Path
from random import Random

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from harness import SPEC, HandActor, make_plan, make_snippets, serving, until
from onstage.api.mutations import make_hyperparameters
from onstage.config.sizing import count_actors
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage.launch.retirement import members_to_keep
from onstage_actors.client.membership import assemble
from onstage_envs.adapters.gymnasium_spaces import to_spec
from onstage_envs.registry import parse_env
from onstage_learner.algorithms import ALGORITHMS
from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.population.entries import Entries, Record, best_entry, parse_log
from onstage_learner.population.intervals import Intervals
from onstage_learner.population.selection import (
    choose_leaders,
    first_lr,
    mutate,
    mutate_discount,
    mutate_float,
)
from onstage_learner.population.tuning import Tuning
from onstage_learner.training.trainer import Trainer
from onstage_protos.data import tensor_file
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.runtime.errors import InputError
from onstage_protos.v1 import learner_pb2
from onstage_replay.store import Store
from onstage_replay.tables import Drawn, Table

NAN = math.nan


@pytest.mark.parametrize(
    ("scores", "leaders"),
    [
        ([1, 2, 3, 4], [2, 3]),
        ([4, 3, 2, 1], None),
        ([5, 5, 5], None),
        ([1, 9, 9], [1, 2]),
        ([1, 1, 9], [2]),
        ([7], None),
        ([0, 0.1], None),  # Just on the margin.
        ([0, 0.125], [1]),
        ([0, *[0.125] * 3], []),  # It lags, and nobody stands out.
        ([NAN, 1, 2], [2]),
        ([NAN, 2, 2], [1, 2]),
        ([1, NAN, math.inf, 2], [3]),
        ([NAN, NAN], None),
    ],
)
def test_whom_the_first_member_may_copy(scores, leaders):
    assert choose_leaders(0, dict(enumerate(scores)), 0.1, 0.05) == leaders


def test_the_margin_grows_with_the_spread():
    scores = {0: 0, 1: 100, 2: 50}
    assert [choose_leaders(0, scores, std, 0) for std in (1.2, 1.3)] == [[1], None]


@pytest.mark.parametrize(("own", "copies"), [(70, 1), (80, 0)])
def test_a_member_is_replaced_only_if_it_trails_by_a_quarter_of_the_gain(own, copies):
    with member("pbt.num_policies=2", "pbt.interval_steps=512") as bench:
        bench.rival(1, score=0)
        bench.score(0)
        bench.until(lambda: own_scores(bench))
        rival = Entries(Path("shared"), 1)
        record = parse_log(rival.read_log())[0].model_copy(update={"steps": 1024, "score": 100})
        rival.publish(record, rival.read_entry(0))
        bench.score(own)
        bench.until(lambda: bench.learner.state.progress.env_steps > 1400)
        assert bench.learner.status()["pbt"]["copies"] == copies


@pytest.mark.parametrize(
    ("key", "bad", "mended", "most_if_listed"),
    [
        ("algo.lr", 1e-7, 1e-4, 1e-7),
        ("algo.gamma", 0.3, 0.97, 0.9),
        ("algo.gae_lambda", 0.1, 0.8, 0.3),
    ],
)
def test_with_no_list_a_very_bad_setting_is_often_mended_at_once(key, bad, mended, most_if_listed):
    def mutated(*words):
        with member(f"{key}={bad}", "pbt.mutation_rate=0.6", *words) as bench:
            own = bench.learner.state.member.tuning
            return np.array([own.mutate(own.values)[key] for _ in range(300)])

    assert np.mean(mutated() > mended) == pytest.approx(0.4, abs=0.08)
    assert mutated(f"pbt.mutation.{key}=mutate_float").max() < most_if_listed


@pytest.mark.parametrize(
    ("words", "rival_score", "copies"),
    [([], 1.01, 1), ([], 0.99, 0), (["pbt.mutation.algo.lr=mutate_float"], 1.01, 0)],
)
def test_on_a_plateau_the_last_member_tries_usual_values_after_four_intervals(
    words, rival_score, copies
):
    words = "pbt.num_policies=2", "pbt.mutation_rate=0.6", "pbt.lr_spread=1", *words
    with member("algo.lr=1e-7", *words) as bench:
        bench.rival(1, rival_score)
        bench.score(1)
        own = bench.learner.state.member
        bench.until(lambda: own.state()["copies"] or len(own_scores(bench)) > 6)
        assert own.state()["copies"] == copies
        assert len(own_scores(bench)) >= 4
        assert (5e-4 <= own.tuning.values["algo.lr"] <= 3e-3) == bool(copies)


def test_mutations_stay_within_their_factors_and_go_both_ways():
    dice = Random(0)
    floats = np.array([mutate_float(3, (1.5, 2), dice) for _ in range(200)]) / 3
    horizons = (1 - np.array([mutate_discount(0.9, (5, 9), dice) for _ in range(200)])) / 0.1
    for factors, (low, high) in ((floats, (1.5, 2)), (horizons, (1.1, 1.2))):
        sizes = np.maximum(factors, 1 / factors)
        assert low <= sizes.min() < sizes.max() <= high
        assert 70 < (factors > 1).sum() < 130


def test_only_listed_settings_change_and_they_stay_valid_and_whole():
    values, double = {"a": 0.75, "b": 3, "c": 1.0, "d": 1.0}, lambda value, *_: 2.1 * value
    listed = {"a": double, "b": double, "d": lambda *_: NAN}

    def after(rate):
        return mutate(
            values, listed, rate, (1, 1), lambda tried: tried["a"] <= 1, Random(0), values
        )

    assert after(1) == {"a": pytest.approx(0.95625), "b": 6, "c": 1, "d": 1}
    assert after(0) == values


def test_a_change_mostly_leads_away_from_the_member_that_did_worse():
    def share_raised(worse):
        dice, listed = Random(0), {"a": mutate_float}
        new = [
            mutate({"a": 1.0}, listed, 1, (1.5, 2), bool, dice, {"a": worse}) for _ in range(999)
        ]
        return np.mean([values["a"] > 1 for values in new])

    assert [*map(share_raised, (0.1, 1, 9))] == pytest.approx([7 / 8, 1 / 2, 1 / 8], abs=0.04)


def test_default_intervals_double_as_the_run_goes_on():
    starts = sorted({Intervals(10, grows=True).start_of(steps) for steps in range(700)})
    assert starts == [*range(0, 160, 10), *range(160, 320, 20), *range(320, 640, 40), 640]
    assert Intervals(10, grows=False).start_of(699) == 690


@pytest.mark.parametrize(
    ("words", "cores", "kept"),
    [
        ("", 2, [8, 4, 2, 1]),
        ("", 8, [8, 4, 4, 4]),
        ("", 64, [8] * 4),
        ("pbt.select=false", 2, [8] * 4),
        ("pbt.retire=false", 2, [8] * 4),
        ("run.seconds=null", 2, [8] * 4),
    ],
)
def test_half_the_members_retire_at_each_half_of_the_time_left(words, cores, kept):
    config = resolve(
        "hopper", read_words(["pbt.num_policies=8", "run.seconds=100", *words.split()])
    )
    plan = dataclasses.replace(make_plan(), pbt=config.pbt, run=config.run)
    assert [members_to_keep(plan, seconds, cores) for seconds in (49, 51, 76, 99)] == kept


def test_learning_rates_start_evenly_spaced():
    assert [first_lr(1, 10, i, 3) for i in range(3)] == pytest.approx([0.1, 1, 10])
    assert first_lr(1, 10, 0, 1) == 1


class SameData:
    """Stands in for replay, so that two updates differ by nothing but a setting."""

    curriculum = None

    def __init__(self, spec, orders):
        self.dtype, random = snippet_dtype(spec, orders), np.random.default_rng(0)
        self.rows = rows = np.zeros(64, self.dtype)
        for name in (name for name in self.dtype.names if rows[name].dtype.kind == "f"):
            rows[name] = random.uniform(0, 1, rows[name].shape)
        rows["valid"], rows["log_prob"] = True, -1
        if spec.agents:
            rows["obs.critic"] = 1
        if "died" in self.dtype.names:
            rows["ends_at"], rows["died"] = [-1, 5] * 32, [False, True] * 32

    def draw(self, table, count, *_):
        return np.resize(self.rows, count * (table != "route"))

    sample = draw

    def batch_size(self, least, max_lag):
        return least

    def draw_ahead(self, table, count):
        return Drawn(self.draw(table, count), np.zeros(count), np.ones(count))

    def sizes(self):
        return {"transitions": 10**6, "real": 0, "demos": 0}

    def expire(self, _):
        return {"alive": 32, "death": 32}

    def episodes(self):
        return []

    def ranks(self, _):
        return []

    def bars(self, _):
        return [0.0]

    def attend(self, *_):
        pass

    def prioritize(self, *_):
        pass

    await_new = note_lag = attend


def spec_for(name):
    env = {"maddpg": "multi_agent_envs:Zoo", "dqn": "CartPole-v1", "pqn": "CartPole-v1"}.get(name)
    return parse_env({"id": env}).build(1).spec if env else SPEC


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_mutable_setting_changes_what_is_learned_or_how_actors_explore(name):
    small = {"name": name, "hidden": [8], "lr": 0.02, "lr_decay_steps": 1000}
    small |= {
        "ppo": {
            "entropy_weight": 0.01,
            "max_grad_norm": 0.05,
            "batch_steps": 512,
            "minibatch_steps": 128,
        },
        "snippet-ppo": {"warm_up_updates": 0, "batch_windows": 32},
        "dqn": {"replay_ratio": 4, "target_period": 4},
        "pqn": {},
    }.get(name, {"replay_ratio": 4, "n_steps": 2, "batch_size": 256})
    config = resolve("Pendulum-v1", {"algo": small})
    spec = spec_for(name)
    listed = {f"algo.{key}": "mutate_float" for key in config.algo.MUTABLE}
    assert config.algo.MUTATION.keys() <= set(config.algo.MUTABLE)
    hyperparameters = make_hyperparameters(
        resolve("Pendulum-v1", {"algo": small, "pbt": {"enabled": True, "mutation": listed}})
    )

    def outcome(values):
        algo = hyperparameters.algo_with(values)
        assert (algo.tables(), algo.orders()) == (config.algo.tables(), config.algo.orders())
        algorithm = algo.build(spec, torch.manual_seed(0), torch.device("cpu"))
        algorithm.update(SameData(spec, algo.orders()), 1000)
        return algorithm.policy.export().to_bytes()

    given, usual = hyperparameters.given(), outcome({})
    assert outcome({}) == usual
    halved = {key: type(value)(value / 2) for key, value in given.items()}
    assert [key for key in listed if outcome({key: halved[key]}) == usual] == []


@pytest.mark.parametrize("name", ALGORITHMS)
def test_each_algorithm_becomes_its_leader_whole_and_undoes_an_update_that_gives_nan(name):
    words = ["algo.warm_up_updates=0"] if name == "snippet-ppo" else []
    plan = make_plan(f"algo.name={name}", "algo.hidden=[8]", *words)
    spec = spec_for(name)
    leader, laggard = (Trainer(plan, spec, torch.device("cpu"), start) for start in (1, 2))
    data = SameData(spec, plan.algo.orders())
    assert leader.update(data, 1000)
    laggard.rebuild(plan.algo, leader.state, leader.snapshot().task_state)
    assert laggard.policy.to_bytes() == leader.policy.to_bytes()
    assert laggard.snapshot().task_state == leader.snapshot().task_state

    data.rows[next(name for name in data.rows.dtype.names if "obs.policy" in name)] = NAN
    assert not laggard.update(data, 1000)
    np.testing.assert_equal(laggard.algorithm.snapshot(), leader.state)


class Bench:
    """Member 0, fed by hand, beside entries that the test writes."""

    def __init__(self, learner):
        self.learner, self.actor = learner, HandActor(learner).join()
        self._sequence = self._episodes = 0
        until(lambda: learner.trainer)

    def score(self, episode_return, version=None):
        self._episodes += 1
        version = version or self.learner.weights.version
        episode = learner_pb2.Episode(episode_return=episode_return, version=version)
        beat = {"episodes": [episode], "episode_count": self._episodes}
        self.actor.learner.Heartbeat(learner_pb2.HeartbeatRequest(ticket=self.actor.ticket, **beat))

    def send(self, version, table="queue"):
        request = self.actor.request(make_snippets(2, version=version), self._sequence, table)
        until(lambda: self.actor.replay.Insert(request).stored)
        self._sequence += 2

    def update(self, table="queue"):
        version = until(
            lambda: self.learner.weights.version % 10**9 and self.learner.weights.version
        )
        self.send(version, table)
        until(lambda: self.learner.weights.version > version)

    def until(self, condition, table="queue"):
        until(lambda: condition() or self.update(table))

    def rival(self, index, score, shift=1.0, **changes):
        own = self.learner.saver.checkpoint()
        state = {name: x + shift * (x.dtype.kind == "f") for name, x in own.state.items()}
        theirs = dataclasses.replace(
            own, state=state, member={"settings": {"algo.lr": 0.5}}, task_state={"lr_factor": 0.25}
        )
        entries, record = (
            Entries(Path("shared"), index),
            self.learner.state.member._record(0, own, score),
        )
        entries.path.mkdir(parents=True)
        entries.publish(record.model_copy(update=changes), theirs.to_bytes())
        return entries, theirs


@contextlib.contextmanager
def member(*words, algo=("algo.batch_steps=64", "algo.minibatch_steps=64")):
    pbt = (
        "enabled=true",
        "policy_idx=0",
        "directory=shared",
        "interval_steps=128",
        "mutation_rate=0",
        "min_episodes=1",
        "grace_intervals=1",
    )
    words = "algo.hidden=[4]", *algo, *(f"pbt.{word}" for word in pbt), *words
    config = resolve("Pendulum-v1", read_words(["algo.snippet_length=32", *words]))
    fields = {"pbt": config.pbt, "hyperparameters": make_hyperparameters(config)}
    with serving(Path("run"), *words, learning=True, **fields) as learner:
        yield Bench(learner)


def test_after_a_swap_it_acts_as_the_leader_did_and_nothing_from_before_counts():
    with member("pbt.num_policies=2") as bench:
        learner = bench.learner
        _, leader = bench.rival(1, score=100)
        bench.score(1)
        bench.until(lambda: learner.status()["pbt"]["copies"])
        published = until(lambda: (p := assemble(bench.actor.weights())).guidance.copies and p)
        np.testing.assert_equal(learner.trainer.state, leader.state)
        assert learner.trainer.algorithm.lr_factor == 0.25
        weight = leader.state["policy.body.weight0"]
        np.testing.assert_array_equal(published.policy.weights["body.0.weight"], weight.T)

        updates = learner.state.progress.updates
        bench.score(1, published.version - 1)
        bench.send(published.version - 1)
        until(lambda: learner.status()["dropped_snippets"]["stale"] == 2)
        now = learner.status()
        assert (now["updates"], now["episode_return"], now["pbt"]["score"]) == (updates, None, None)
        bench.score(7)
        bench.update()
        assert learner.status()["pbt"]["score"] == 7
        assert learner.status()["algo"]["lr"] == pytest.approx(0.5, rel=0.01)
        (swap,) = until(lambda: learner.status()["population"][0]["swaps"])
        assert (swap["leader"], swap["changed"]) == (1, {"algo.lr": (1e-4, 0.5)})
    with member("pbt.num_policies=2") as bench:
        assert bench.learner.state.member.state()["settings"]["algo.lr"] == 0.5


def test_a_member_that_is_scored_by_evaluation_never_ends_with_its_training_return():
    with member("pbt.num_policies=2", "run.eval_steps=1000000") as bench:
        bench.score(7)
        bench.update()
        own = bench.learner.state.member
        own.finish(bench.learner.saver.checkpoint())
        assert [record.score for record in parse_log(own.entries.read_log())] == [None]


def test_the_first_to_an_interval_trains_on_until_the_others_have_published_theirs():
    with member("pbt.num_policies=3", "pbt.interval_steps=1024") as bench:
        own = bench.learner.state.member
        bench.score(1)
        bench.rival(1, score=2, steps=1024)
        bench.until(own.entries.held)
        bench.update()
        assert not own._job.done()
        bench.rival(2, score=100, steps=1024)
        until(own._job.done)
        assert own._job.result().record.leader == 2


def own_scores(bench):
    return [record.score for record in parse_log(bench.learner.state.member.entries.read_log())]


def test_the_last_score_takes_in_the_interval_before_the_unfinished_one():
    with member("pbt.interval_steps=512", "pbt.select=false") as bench:
        for interval, returns in enumerate([[100], [4, 4, 4]], 1):
            for episode_return in returns:
                bench.score(episode_return)
            bench.until(lambda scored=interval: len(own_scores(bench)) == scored)
        bench.score(0)
    assert best_entry(Path("shared"))[1].score == 3


def test_a_score_has_enough_episodes_and_otherwise_only_those_of_its_interval():
    with member("pbt.num_policies=1", "pbt.min_episodes=2") as bench:
        for number, returns in enumerate([[1], [3], [10, 20, 30], [40]]):
            for value in returns:
                bench.score(value)
            bench.until(lambda n=number: len(own_scores(bench)) > n)
        assert own_scores(bench)[:4] == [None, 2, 20, 35]


@pytest.mark.parametrize(
    ("words", "changes"), [(["pbt.select=false"], {}), ([], {"retired": True})]
)
def test_nothing_is_copied_with_no_selection_or_from_a_member_that_has_retired(words, changes):
    with member("pbt.num_policies=2", *words) as bench:
        bench.rival(1, score=100, **changes)
        bench.score(1)
        bench.until(lambda: len(own_scores(bench)) > 3)
        assert bench.learner.status()["pbt"]["changes"] == 0


def test_a_swap_empties_an_off_policy_members_replay():
    sac = "algo.name=sac", "algo.new_steps=64", "algo.warm_up=64", "algo.replay_ratio=4"
    with member("pbt.num_policies=2", algo=sac) as bench:
        bench.rival(1, score=100)
        bench.score(1)
        bench.until(lambda: bench.learner.status()["pbt"]["copies"], "transitions")
        until(lambda: bench.learner.status()["table_size"]["transitions"] == 0)
        updates = bench.learner.state.progress.updates
        steps = bench.learner.trainer.algorithm.gradient_steps
        bench.send(1, "transitions")  # As if it had been on its way.
        until(lambda: bench.learner.state.progress.updates > updates)
        assert bench.learner.trainer.algorithm.gradient_steps == steps


def test_a_torn_entry_another_shape_and_a_missing_member_cost_a_warning_each(caplog):
    with member("pbt.num_policies=5", "pbt.grace_intervals=99") as bench:
        torn, _ = bench.rival(1, score=1000)
        torn.file(0).write_bytes(torn.file(0).read_bytes()[:-9])
        with (torn.path / "lineage.jsonl").open("a") as log:
            log.write('{"steps": 1, "sco')
        bench.rival(2, score=1000, shape="other")
        bench.rival(3, score=100)
        bench.score(1)
        bench.until(lambda: "member 4 has published nothing" in caplog.text)
        (swap,) = until(lambda: bench.learner.status()["population"][0]["swaps"])
    assert swap["leader"] == 3
    assert "member 1 can't be copied: its entry at 0 steps is damaged" in caplog.text
    assert "member 2 has a network of another shape" in caplog.text
    assert "member 3 has published nothing since 0 steps" in caplog.text


def test_a_member_that_starts_slowly_and_then_freezes_costs_a_warning_for_each(caplog):
    with member("pbt.num_policies=2") as bench:
        bench.until(lambda: "member 1 has published nothing." in caplog.text)
        bench.rival(1, score=1)
        bench.until(lambda: "member 1 has published nothing since 0 steps" in caplog.text)
    assert caplog.text.count("member 1 has published nothing") == 2


def test_a_frozen_folder_holds_up_neither_an_update_nor_the_exit(monkeypatch, caplog):
    thaw = threading.Event()
    monkeypatch.setattr(Entries, "publish", lambda *_: thaw.wait())
    with member() as bench:
        bench.until(lambda: bench.learner.state.progress.updates > 10)
    thaw.set()
    assert "leaves no last entry" in caplog.text


def test_with_a_device_that_does_not_allow_it_only_the_settings_change():
    with member("pbt.num_policies=2", "pbt.mutation_rate=1") as bench:
        HandActor(bench.learner).join(device=True, pinned=True)
        bench.rival(1, score=100)
        bench.score(1)
        bench.until(lambda: bench.learner.status()["pbt"]["changes"])
        assert bench.learner.status()["pbt"]["copies"] == 0


def test_a_device_that_joins_after_a_leader_is_chosen_is_not_swapped_either():
    with member("pbt.num_policies=2", "pbt.interval_steps=1024") as bench:
        own = bench.learner.state.member
        bench.score(1)
        bench.rival(1, score=100, steps=1024)
        bench.until(lambda: own._job)
        assert until(lambda: own._job.done() and own._job.result()).leader
        HandActor(bench.learner).join(device=True, pinned=True)
        assert (own.poll(1024, None), own._job) == (None, None)


def test_a_setting_that_is_auto_starts_from_the_envs_number_unless_it_does_not_mutate():
    def first(*words):
        with member(*words) as bench:
            algo = bench.learner.state.member.tuning.algo
            return algo.gamma, algo.entropy_weight

    assert first() == pytest.approx((0.99, 0.01))
    assert first("pbt.mutation.algo.gamma=mutate_discount") == (pytest.approx(0.99), "auto")


@pytest.mark.parametrize("is_discrete", [False, True])
def test_the_noise_on_target_actions_is_mutated_only_where_there_is_any(is_discrete, caplog):
    pbt = {"enabled": True, "policy_idx": 0, "mutation_rate": 1}
    pbt["mutation"] = {"algo.target_noise": "mutate_float"}
    config = resolve("Pendulum-v1", {"algo": {"name": "maddpg"}, "pbt": pbt})
    tuning = Tuning(make_hyperparameters(config), config.pbt, {}, Random(0))
    tuning.begin(to_spec(Discrete(3), Discrete(3)) if is_discrete else SPEC)
    changed = tuning.changes_to(tuning.mutate(tuning.values))
    assert list(changed) == ([] if is_discrete else ["algo.target_noise"])
    assert ("algo.target_noise has no effect" in caplog.text) == is_discrete


def test_a_setting_of_zero_is_left_out_of_the_default_list():
    configs = [
        resolve("Pendulum-v1", {"pbt": {"enabled": True}, "algo": algo})
        for algo in ({}, {"entropy_weight": 0})
    ]
    listed = [make_hyperparameters(config).mutations for config in configs]
    assert make_hyperparameters(configs[0]).given()["algo.gamma"] == 0.99
    assert "algo.gamma" in listed[0]
    assert ["algo.entropy_weight" in each for each in listed] == [True, False]


def test_beside_a_device_that_only_the_first_member_has_each_has_a_simulator():
    assert [count_actors(resolve("rig", {"pbt": {"enabled": on}})) for on in (False, True)] == [
        0,
        1,
    ]


def test_old_entries_are_pruned_but_for_what_a_slower_member_needs_next():
    with member("pbt.num_policies=2") as bench:
        bench.rival(1, score=None, steps=128)
        entries = bench.learner.state.member.entries
        bench.until(lambda: max(entries.held(), default=0) >= 1280)
        until(lambda: len(entries.held()) == 4)
        assert entries.held()[0] <= 256
        assert Checkpoint.from_bytes(entries.read_entry(300), "it").progress.env_steps > 300


def test_the_best_member_is_the_one_whose_last_score_is_highest():
    for index, scores in enumerate([(9, 1), (2, None), (NAN, None)]):
        (entries := Entries(Path("shared"), index)).path.mkdir(parents=True)
        for steps, score in enumerate(scores):
            entries.publish(
                Record(steps=steps, settings={}, score=score),
                tensor_file.dumps("checkpoint", 1, {}, {}),
            )
    assert best_entry(Path("shared"))[0] == Entries(Path("shared"), 1).file(0)
    Entries(Path("shared"), 1).file(0).write_bytes(b"torn")
    assert best_entry(Path("shared"))[0] == Entries(Path("shared"), 0).file(1)


def test_a_new_run_may_not_take_over_another_ones_entries():
    with member() as bench:
        bench.update()
    shutil.rmtree("run")
    with pytest.raises(InputError, match=r"has published in .* before"), member():
        pass


def test_after_a_swap_ranked_tables_hold_the_leaders_and_take_only_what_is_new_or_a_route():
    dtype = snippet_dtype(SPEC, resolve("dash", {}).algo.orders())
    offers = np.zeros(5, dtype)
    offers["rank"], offers["version"] = [1, 2, 3, 4, 5], np.array([[3], [3], [4], [5], [0]])
    with contextlib.closing(Store([Table.ranked("best", 9)], Path("log"))) as store:
        store.insert("best", offers[:1])
        store.start_afresh(5, {"best": offers[1:2]}, spared="demos")
        store.insert("best", offers[2:])
        assert sorted(entry.rank for entry in store.ranked()["best"]) == [2, 4, 5]
        assert store.sizes() == {"best": 3}
