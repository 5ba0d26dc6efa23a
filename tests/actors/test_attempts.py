from functools import partial

import numpy as np
import pytest

from attempt_parts import SPEC, algo_settings, cut, guidance_with, rollouts, windows_of
from harness import constant_policy
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.policy.inference import Network
from onstage_actors.process.watchdog import Watchdog
from onstage_actors.registry import find_extension
from onstage_actors.snippet_ppo.frontier import FrontierExplorer
from onstage_actors.snippet_ppo.offers import RouteOffers
from onstage_actors.snippet_ppo.windows import AttemptAdder
from onstage_envs.registry import parse_env
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1.learner_pb2 import Guidance, Orders

FIXED, LOOKING = algo_settings(look_ahead=0), algo_settings(look_ahead=6)


def outline(windows):
    starts, lengths = windows["obs.policy"][:, 0, 0], windows["valid"].sum(axis=1)
    columns = (starts, lengths, windows["ends_at"], windows["died"])
    return list(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("pace", [1, 3, 4])
def test_the_window_with_the_end_is_padded_and_one_cut_short_is_dropped(pace):
    windows = windows_of(".....Dr......Tr..F", FIXED, pace=pace)
    assert sorted(outline(windows)) == [
        (0, 3, 2, False),
        (0, 4, -1, False),
        (0, 4, -1, False),
        (4, 2, 1, True),
    ]
    (fatal,) = windows[windows["died"]]
    assert fatal["obs.policy"].ravel().tolist() == [4, 5, 6, 6, 6]
    assert fatal["terminated"].tolist() == [False, True, False, False]


def test_a_window_is_held_back_until_its_last_step_can_be_graded():
    sent = cut("." * 13, LOOKING, pace=1)
    assert [t for t, inserts in enumerate(sent) if inserts] == [8, 12]


def test_a_death_within_the_look_ahead_of_a_window_sends_it_to_death():
    assert outline(windows_of("........D", LOOKING, ["death"])) == [
        (0, 4, 8, True),
        (4, 4, 4, True),
        (8, 1, 0, True),
    ]
    assert outline(windows_of(".........D", LOOKING, ["alive"])) == [(0, 4, -1, False)]
    assert outline(windows_of("..........T", LOOKING)) == [(0, 4, -1, False)]


def test_windows_are_offered_with_their_rank_once_the_attempt_ends_and_not_held_for_it():
    sent = cut(".........D", FIXED, guidance_with(best_above=[0.05]))
    assert [list(inserts) for inserts in sent] == [["alive"], ["alive"], ["death", "best"]]
    assert sent[-1]["best"]["rank"].tolist() == pytest.approx([0.1] * 3)
    assert "best" not in cut(".........D", FIXED, guidance_with(best_above=[0.1]))[-1]


def test_offers_go_by_stratum_and_are_capped_and_recent_takes_a_few_of_a_good_attempt():
    story = "." * 79 + "D"
    late = windows_of(
        story,
        algo_settings(best_per_attempt=99),
        ["best"],
        guidance=guidance_with(best_above=[1, 0]),
    )
    assert late["progress"][:, 0].tolist() == pytest.approx(np.arange(52, 80, 4) / 100)
    few = algo_settings(best_per_attempt=5)
    assert len(windows_of(story, few, ["best"], guidance=guidance_with(best_above=[0]))) == 5
    for recent_from, count in ((0.8, 4), (0.81, 0)):
        guidance = guidance_with(recent_from=recent_from)
        assert len(windows_of(story, FIXED, ["recent"], guidance=guidance)) == count


def test_an_attempt_is_offered_as_the_route_only_if_none_got_as_far():
    adder = AttemptAdder(snippet_dtype(SPEC, FIXED.orders()), 1, 0, [RouteOffers(1)])
    story, guidance = "..Dr.....Dr.....Dr.........D", guidance_with(route_above=0.04)
    sent = [dict(adder.add(rollout, guidance)) for rollout in rollouts(story, 4)]
    assert [len(inserts["route"]) for inserts in sent if "route" in inserts] == [2, 3]


def test_a_step_that_diverges_is_in_no_window_and_earns_its_attempt_no_rank():
    assert outline(windows_of(".......N", FIXED)) == [(0, 4, -1, False)]
    adder = AttemptAdder(snippet_dtype(SPEC, FIXED.orders()), 1, 0, [RouteOffers(1)])
    sent = [dict(adder.add(rollout, Guidance())) for rollout in rollouts(".....Nr..D", 4)]
    ranks = [inserts["route"]["rank"].tolist() for inserts in sent if "route" in inserts]
    assert ranks == [[pytest.approx(0.03)]]


def collect(env_id, guidance, steps, logits=(0.0, 0.5), **settings):
    env = parse_env({"id": env_id, **settings}).build(16)
    collector, policy = NumpyCollector(env, Watchdog(None)), constant_policy(env.spec, logits)
    collector.make_explorer = partial(FrontierExplorer, teacher=env.teach)
    collector.reset(0)
    return env, collector.collect(
        lambda: Published(1, policy, guidance), steps, Stopwatch(ACTOR_PHASES)
    )


def test_actors_are_greedy_behind_the_frontier_and_log_the_sampling_policys_probabilities():
    _, rollout = collect("dash", guidance_with(frontier=0.1), 50, level="three-spikes")
    behind, action = rollout.steps.metrics["progress"][:-1] < 0.1, rollout.action[1:, :, 0]
    assert (rollout.greedy[1:] == behind).all()
    assert action[behind].all()
    assert action[~behind].mean() == pytest.approx(0.62, abs=0.07)
    assert np.exp(rollout.log_prob[1:]) == pytest.approx(np.where(action, 0.6225, 0.3775), abs=1e-4)


def test_each_attempt_keeps_to_a_frontier_of_its_own():
    policy, guidance = constant_policy(SPEC, [0.0, 0.0]), guidance_with(frontier=0.5, setback=0.1)
    explorer = FrontierExplorer(Network(policy), np.random.default_rng(0))
    obs, fresh, metrics = np.zeros((5000, 1)), np.ones(5000, bool), {"progress": 0.4}
    first = explorer.decide(policy.weights, guidance, {"policy": obs}, fresh, metrics)
    second = explorer.decide(policy.weights, guidance, {"policy": obs}, ~fresh, metrics)
    assert first.greedy.mean() == pytest.approx(1 - np.exp(-1), abs=0.02)
    assert (first.greedy == second.greedy).all()


def test_the_teachers_answers_go_to_demos_in_place_of_the_policys_actions():
    env, rollout = collect("dash", guidance_with(teach=True), 70, (50.0, 0.0), level="three-spikes")
    orders = algo_settings(snippet_length=70).orders()
    lesson = dict(AttemptAdder(snippet_dtype(env.spec, orders), 16, 0).add(rollout, Guidance()))
    action, valid = lesson["demos"]["action"][0, :, 0], lesson["demos"]["valid"][0]
    assert not rollout.action.any()
    assert np.flatnonzero(action & valid).tolist() == [60, 61, 62]
    assert not valid[63:66].any()  # Too late for any answer.


def test_an_env_that_reports_no_progress_is_refused():
    env, rollout = collect("CartPole-v1", Guidance(), 4)
    with pytest.raises(InputError, match=r"info\['progress'\], and this one gave none"):
        AttemptAdder(snippet_dtype(env.spec, FIXED.orders()), 16, 0).add(rollout, Guidance())


def test_orders_can_name_only_a_built_in_extension():
    name = "onstage_actors.snippet_ppo.extension:set_up_snippet_ppo"
    with pytest.raises(InputError, match="which this actor does not have"):
        find_extension(Orders(algorithm={"name": name}))
