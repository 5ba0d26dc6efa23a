"""PPO for several agents, with the actors' real explorer and adder, in this process."""

import dataclasses

import numpy as np
import pytest
import torch

from harness import make_plan
from onstage.config.sources import resolve
from onstage.config.yaml_text import read_words
from onstage_actors.collect.rollout import NumpyCollector, Published
from onstage_actors.collect.rollout_length import pad
from onstage_actors.evaluation.evaluator import EvaluationPlan, Evaluator
from onstage_actors.evaluation.matches import count_outcomes, set_against
from onstage_actors.evaluation.play import play
from onstage_actors.multi_agent.adder import AgentsAdder
from onstage_actors.multi_agent.explorer import AgentsExplorer
from onstage_actors.policy.trained_policy import Policy
from onstage_actors.process.watchdog import Watchdog
from onstage_learner.algorithms.ppo.multi_agent.groups import decisions_of
from onstage_learner.training.handover import SavedWeights
from onstage_learner.training.trainer import Trainer
from onstage_protos.data.agents import Opponent
from onstage_protos.data.policy import PolicyData
from onstage_protos.data.spaces import Space
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from turn_based_envs import best_take, greedy_take

NIM, ELIMINATION, RECALL = (f"turn_based_envs:{name}" for name in ("Nim", "Elimination", "Recall"))


class Loop:
    """An actor and a learner that take turns. It is the algorithm's feed."""

    def __init__(self, what, *words, envs=16, length=32):
        sizes = f"algo.snippet_length={length}", f"algo.batch_steps={envs * length}"
        config = resolve(
            what, read_words([*sizes, f"algo.minibatch_steps={envs * length // 2}", *words])
        )
        self.settings, self.env, self.steps = config.algo, config.env.build(envs), 0
        generator = torch.Generator().manual_seed(0)
        self.algorithm = config.algo.build(self.env.spec, generator, torch.device("cpu"))
        self.collector = NumpyCollector(self.env, Watchdog(None))
        self.collector.make_explorer = AgentsExplorer
        self.collector.reset(0)
        self.adder = AgentsAdder(self.env.spec, config.algo.orders(), envs)

    def policy(self):
        return PolicyData.from_bytes(self.algorithm.policy.export().to_bytes(), "the policy")

    def collect(self, steps=None):
        latest, length = (
            Published(1, self.policy(), self.algorithm.guidance(self)),
            self.settings.snippet_length,
        )
        rollout = self.collector.collect(lambda: latest, steps or length, Stopwatch(ACTOR_PHASES))
        return self.adder.add(pad(rollout, length), latest.guidance)[0].snippets

    def batch_size(self, least, max_lag):
        return least

    def sample(self, *request):
        return self.collect()

    def attend(self):
        pass

    def train(self, updates):
        for _ in range(updates):
            metrics = self.algorithm.update(self, self.steps)
            self.steps += self.settings.batch_steps
        return metrics

    def score(self):
        return np.mean([game.episode_return for game in play(self.env, self.policy(), 64, 1)])


def moves_of(agent, snippets):
    own = decisions_of(agent, snippets, takes_turns=True)
    columns = own.times[0, :-1], own.reward[0], own.terminated[0], own.truncated[0]
    return list(zip(*(column[own.valid[0]].tolist() for column in columns), strict=True))


@pytest.mark.parametrize("truncates", [False, True])
def test_a_move_gets_all_rewards_until_its_agent_moves_again_or_is_out(truncates):
    snippets = Loop(ELIMINATION, f"env.kwargs.truncates={truncates}", envs=1, length=10).collect()
    last = not truncates, truncates
    # The moves are a, b, c, a, then c, a, c. After the reset, a and b move, and c is to move.
    assert moves_of(0, snippets) == [(0, 3, False, False), (3, 2, False, False), (5, 2, *last)]
    assert moves_of(1, snippets) == [(1, -8, True, False)]
    assert moves_of(2, snippets) == [(2, 2, False, False), (4, 2, False, False), (6, 1, *last)]


def test_a_move_whose_outcome_a_short_rollout_lacks_is_left_out():
    snippets = Loop(ELIMINATION, envs=1, length=10).collect(steps=3)
    assert [moves_of(agent, snippets) for agent in range(3)] == [[(0, 3, False, True)], [], []]


def test_an_agent_that_leaves_and_comes_back_has_two_episodes():
    words = "env.ends_when=all", "env.out_penalty=0"
    snippets = Loop("multi_agent_envs:Tag", *words, envs=1, length=6).collect()
    own = decisions_of(1, snippets, takes_turns=False)
    assert own.valid[0].tolist() == [1, 1, 0, 0, 1, 1]
    assert own.terminated[0].tolist() == [0, 1, 0, 0, 0, 0]
    assert own.truncated[0].tolist() == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    "command",
    [
        f"{NIM} algo.pool_steps=500 algo.pool_share=0.9",
        f"{NIM} algo.pool_steps=500 algo.memory=lstm algo.central_critic=true",
        f"{ELIMINATION} algo.memory=gru algo.share_policy=true",
        f"{RECALL} algo.memory=gru algo.model=encoders:Small",
        "multi_agent_envs:Tag env.ends_when=all algo.memory=gru",
        "multi_agent_envs:Zoo env.kwargs.fragile=true env.ends_when=all algo.self_play=true",
        "multi_agent_envs:Lists env.kwargs.choices=3 algo.central_critic=true",
        "multi_agent_envs:Stacked",
    ],
)
def test_the_learner_gives_each_action_the_probability_that_its_actor_did(command):
    loop = Loop(*command.split(), "algo.normalize_observations=false", "algo.lr=3e-3", length=9)
    loop.train(8)
    # A state that was carried over from other weights is stored, so it makes no difference.
    assert loop.train(1)["drift"] < 1e-5


@pytest.mark.parametrize(
    ("command", "members"),
    [
        (NIM, [[0, 1]]),
        (f"{NIM} algo.share_policy=false", [[0], [1]]),
        (ELIMINATION, [[0], [1], [2]]),
        (f"{ELIMINATION} algo.share_policy=true", [[0, 1, 2]]),
        ("multi_agent_envs:Lists env.kwargs.sizes=[2,3,2]", [[0, 2], [1]]),
    ],
)
def test_agents_share_a_policy_by_their_names_and_spaces(command, members):
    assert [group.members for group in Loop(*command.split()).algorithm._groups] == members


def test_agents_that_share_a_policy_and_see_the_same_can_learn_to_differ():
    loop = Loop("multi_agent_envs:Opposites", "algo.lr=3e-3")
    loop.train(10)
    assert len(loop.algorithm.groups) == 1
    assert Policy(loop.policy())([[0.0], [0.0]]) == [0, 1]


def test_memory_is_kept_while_the_other_moves_and_in_each_agents_own_policy():
    loop = Loop(RECALL, "algo.memory=gru", "algo.memory_size=16", "algo.lr=5e-3")
    loop.train(25)
    assert loop.score() == 1
    both, alone = Policy(loop.policy()), Policy(loop.policy().of_agent("player_1"))
    for sign in (0, 1):
        state = states = None
        for obs in ([2.0 * sign - 1, 1 / 6], [0, 3 / 6], [0, 5 / 6]):
            action, state = alone.step(obs, state)
            _, states = both.step({"player_0": [0.0, 0.0]}, states)
            actions, states = both.step({"player_1": obs}, states)
        assert action == actions["player_1"] == sign


@pytest.fixture(scope="module")
def nim():
    loop = Loop(NIM, "algo.lr=5e-3", "algo.pool_steps=2000", "algo.pool_size=4")
    return loop, loop.train(50)


def test_self_play_learns_nim_and_its_rating_rises(nim):
    loop, metrics = nim
    policy = Policy(loop.policy().of_agent("player_0"))
    winning = [stones for stones in range(1, 12) if stones % 4]
    taken = [policy(stones, action_mask=np.arange(1, 4) <= stones) for stones in winning]
    assert taken == [stones % 4 for stones in winning]
    assert metrics["pool_size"] == 4
    assert metrics["rating"] > 50


def test_a_match_swaps_sides_and_counts_the_outcomes(nim):
    loop, _ = nim
    env = resolve(NIM, {}).env.build(4)

    def outcomes(rival):
        return count_outcomes(play(set_against(env, rival, 0), loop.policy(), 400, 0))

    # Whoever begins wins from 6 of the 7 heaps, so two perfect players each win half.
    assert outcomes(best_take)["win_rate"] == pytest.approx(0.5, abs=0.07)
    assert outcomes(loop.policy())["loss_rate"] == pytest.approx(0.5, abs=0.07)
    assert outcomes(None)["win_rate"] > 0.8


@pytest.mark.parametrize(("script", "move"), [(greedy_take, "3"), (lambda *_: 1.5, r"1\.5")])
def test_a_scripts_move_that_is_not_allowed_is_refused(script, move):
    match = set_against(resolve(NIM, {}).env.build(16), script, 0)
    match.reset(0)
    with pytest.raises(InputError, match=f"the script gave {move}, which is no allowed action"):
        for _ in range(12):
            match.step(np.ones((16, 2), int))


@pytest.mark.parametrize("mask", [np.array([1, 0, 0]), [[1, 0, 0]] * 2, {"other": [1, 0, 0]}])
def test_a_mask_that_does_not_go_by_agent_is_refused(nim, mask):
    policy = Policy(nim[0].policy())
    assert policy({"player_0": 7}, action_mask={"player_0": [1, 0, 0]}) == {"player_0": 1}
    with pytest.raises(InputError, match="must be a dict by agent"):
        policy({"player_0": 7}, action_mask=mask)


def test_the_harder_opponent_is_played_more_and_the_easiest_makes_room():
    loop = Loop(NIM, "algo.pool_size=3")
    pool, weights = loop.algorithm.pool, loop.policy().weights
    for _ in range(3):
        pool.add(weights, 0)
    pool.scores[:] = torch.tensor([0.7, 0.4, 0.95])
    generator = torch.Generator().manual_seed(0)
    counts = np.bincount([pool.choose(generator).number for _ in range(500)])
    assert counts[2] > 2 * counts[1] > 4 * counts[3] > 0
    pool.add(weights, 0)
    assert pool.numbers.tolist() == [1, 2, 4]


def test_a_past_policy_plays_one_side_of_whole_games_and_is_not_trained_on():
    loop = Loop(NIM, "algo.self_play=true", "algo.pool_share=1", length=64)
    weights = loop.policy().weights
    takes_one = {"body.0.2.bias": np.float32([50, 0, 0])}
    loop.algorithm.pool.add(weights | takes_one, 0)
    assert Opponent.from_bytes(loop.algorithm.guidance(loop).algorithm).number == 1
    snippets = loop.collect()
    moves = snippets["obs.critic"][:, :-1, 1].astype(bool) & snippets["valid"][..., None]
    is_past = snippets["policy_id"] == 1
    assert (is_past.sum(axis=2) == 1).all()
    assert set(snippets["action"][moves & is_past]) == {0}
    assert set(snippets["action"][moves & ~is_past]) == {0, 1, 2}
    within_a_game = snippets["valid"][:, :-1]
    assert (is_past[:, 1:] == is_past[:, :-1])[within_a_game].all()
    trained = loop.algorithm._groups[0].own_snippets(snippets)["valid"].sum()
    assert 0.9 * (moves & ~is_past).sum() < trained <= (moves & ~is_past).sum()


def test_a_game_that_is_not_zero_sum_has_no_self_play_unless_it_is_asked_for():
    assert "rating" not in Loop(RECALL).train(3)
    assert "rating" in Loop(RECALL, "algo.self_play=true").train(3)


def test_the_pool_is_restored_or_starts_afresh_at_another_size(nim):
    state = nim[0].algorithm.snapshot()
    for words, opponents in (["algo.pool_size=4"], 4), ([], 0), (["algo.self_play=false"], 0):
        other = Loop(NIM, *words).algorithm
        other.restore(state)
        assert other.policy.export().to_bytes() == nim[0].policy().to_bytes()
        assert (int((other.pool.numbers > 0).sum()) if other.pool else 0) == opponents


def test_the_entropy_of_self_play_is_dropped_in_a_game_that_is_not_zero_sum(nim):
    cooperative, given = Loop(RECALL), Loop(RECALL, "algo.entropy_weight=0.1")
    for loop in (cooperative, given):
        loop.train(1)
    weights = [loop.algorithm.groups[0].entropy_weight for loop in (nim[0], cooperative, given)]
    assert weights == [0.25, 0, 0.1]


def test_weights_from_a_game_that_was_not_zero_sum_do_not_turn_self_play_off(nim):
    loop = Loop(NIM, "algo.pool_size=4")
    loop.algorithm.restore(nim[0].algorithm.snapshot() | {"pool.is_zero_sum": np.array(False)})
    assert "rating" in loop.train(1)


def test_the_policies_are_kept_from_a_checkpoint_whose_critics_saw_other_things():
    spec, plan = Loop(RECALL).env.spec, make_plan(what=RECALL)
    flags = Space(kind="binary", shape=(2,))
    acts_at_once = spec.model_copy(update={"observations": spec.observations | {"critic": flags}})
    old = Trainer(plan, acts_at_once, torch.device("cpu"), start=1)
    new = Trainer(plan, spec, torch.device("cpu"), start=2)
    new.load(SavedWeights(acts_at_once, old.state, old.policy))
    np.testing.assert_equal(new.policy.weights, old.policy.weights)


def test_snippets_too_short_for_every_agent_to_move_twice_are_refused():
    short, enough = (Loop(ELIMINATION, envs=2, length=length) for length in (5, 6))
    assert "algo.snippet_length must be at least 6" in short.settings.misfit(short.env.spec)
    assert enough.settings.misfit(enough.env.spec) == ""


def test_a_team_that_earned_nothing_at_first_is_still_evaluated_as_a_team():
    loop = Loop("multi_agent_envs:Handshake")
    plan = EvaluationPlan({"id": "multi_agent_envs:Handshake"}, {}, episodes=32)
    evaluator, policy = Evaluator(plan, Watchdog(None)), loop.policy()
    scores = []
    for bias in ([50, 0], [0, 50]):
        weights = policy.weights | {"body.0.2.bias": np.float32(bias)}
        scores.append(evaluator.score(dataclasses.replace(policy, weights=weights)))
    assert [score["return_mean"] for score in scores] == [0, 1]
    assert "draw_rate" not in scores[0]
