from collections import Counter

import numpy as np

from onstage_envs.tasks.dash.games import GAME
from onstage_envs.tasks.dash.search.leads import Leads


def add_attempt(leads, ups):
    """It has this direction of gravity on each step, and each of its states is new."""
    games = np.zeros(len(ups), GAME)
    games["steps"], games["player"]["up"] = np.arange(len(ups)), ups
    leads.add(np.zeros(len(ups) - 1, bool), games, np.arange(len(ups)), np.ones(len(ups), bool))


def test_the_search_begins_at_the_furthest_lead_and_backs_out_of_a_dead_end():
    leads = Leads(10, np.random.default_rng(0))
    add_attempt(leads, [1] * 1000)
    steps = [len(leads.take().pressed) for _ in range(1000)]
    assert steps[0] > 985
    assert min(steps) < 820


def test_a_shorter_way_that_ended_in_a_death_gets_tries_and_one_that_met_a_portal_does_not():
    def ups_tried(*other_attempts):
        leads = Leads(40, np.random.default_rng(0))
        for ups in ([1] * 500 + [-1] * 500, *other_attempts):
            add_attempt(leads, ups)
        return Counter(leads.take().game["player"]["up"] for _ in range(300))

    assert ups_tried()[1] == 0
    assert ups_tried([1] * 600)[1] > 80
