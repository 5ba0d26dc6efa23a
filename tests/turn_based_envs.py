"""Small games in which agents take turns."""

import numpy as np
import pettingzoo
from gymnasium import spaces


class Turns(pettingzoo.AECEnv):
    metadata = {"name": "turns"}  # noqa: RUF012

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.random = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.rewards = dict.fromkeys(self.agents, 0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}
        self.agent_selection = self.agents[0]
        self.begin()

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover] or self.truncations[mover]:
            return self._was_dead_step(action)
        self._clear_rewards()
        self.agent_selection = self.agents[(self.agents.index(mover) + 1) % len(self.agents)]
        self.move(mover, action)
        self._deads_step_first()


class Nim(Turns):
    """Players take 1 to 3 stones, and whoever takes the last wins. Masks are in the infos."""

    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Discrete(12)

    def action_space(self, agent):
        return spaces.Discrete(3, start=1)

    def observe(self, agent):
        return self.stones

    def begin(self):
        self.leave(int(self.random.integers(5, 12)))

    def leave(self, stones):
        self.stones = stones
        self.infos = {agent: {"action_mask": np.arange(1, 4) <= stones} for agent in self.agents}

    def move(self, mover, action):
        assert action <= self.stones
        self.leave(self.stones - action)
        if not self.stones:
            self.rewards = {agent: 1 if agent == mover else -1 for agent in self.agents}
            self.terminations = dict.fromkeys(self.agents, True)


def best_take(stones, mask):
    return stones % 4 or 1


def greedy_take(stones, mask):
    return 3


class Elimination(Turns):
    """Every move pays each player 1. `b` is out at move 4 and pays 10, and move 7 is the last."""

    possible_agents = ("a", "b", "c")

    def __init__(self, truncates=False):
        self.truncates = truncates

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        return np.float32([self.moves])

    def begin(self):
        self.moves = 0

    def move(self, mover, action):
        self.moves += 1
        self.rewards = dict.fromkeys(self.agents, 1)
        if self.moves == 4:
            self.rewards["b"], self.terminations["b"], self.agent_selection = -10, True, "c"
        if self.moves == 7:
            ends = self.truncations if self.truncates else self.terminations
            ends |= dict.fromkeys(self.agents, True)


class Recall(Turns):
    """Each player is shown a sign at its first move, and is paid for naming it at its third."""

    possible_agents = ("player_0", "player_1")

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (2,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        shown = 2 * self.signs[agent] - 1 if self.moves < 2 else 0
        return np.float32([shown, self.moves / 6])

    def begin(self):
        self.moves, self.signs = 0, {agent: self.random.integers(2) for agent in self.agents}

    def move(self, mover, action):
        self.rewards[mover] = int(self.moves >= 4 and action == self.signs[mover])
        self.moves += 1
        self.terminations = dict.fromkeys(self.agents, self.moves == 6)


class OneBuffer(Recall):
    """Each player sees its own number, in an array that the env uses for both."""

    buffer = np.zeros(2, np.float32)

    def observe(self, agent):
        self.buffer[0] = self.possible_agents.index(agent)
        return self.buffer
