"""One small game for several agents, in each form that such an env may take."""

import numpy as np
import pettingzoo
from gymnasium import spaces

STEPS = 8


class Cues:
    """Each agent is shown a sign, and is paid up to 1 for an action at that end of its range.

    A `fragile` first agent is done as soon as it earns under a half.
    """

    def __init__(self, sizes=(2, 2), choices=None, fragile=False):
        self.seen = [spaces.Box(-1, 1, (size,)) for size in sizes]
        self.done = [
            spaces.Discrete(choices + i, start=-1) if choices else spaces.Box(2, 6, (size - 1,))
            for i, size in enumerate(sizes)
        ]
        self.fragile, self.random = fragile, np.random.default_rng(0)

    def seed(self, seed):
        self.random = np.random.default_rng(seed)

    def begin(self):
        self.t, self.out = 0, [False] * len(self.seen)
        return self.look()

    def look(self):
        self.obs = [np.sign(self.random.uniform(-1, 1, own.shape)) for own in self.seen]
        return self.obs

    def play(self, actions):
        rewards = []
        for space, obs, action in zip(self.done, self.obs, actions, strict=True):
            assert space.contains(action), action
            box = isinstance(space, spaces.Box)
            share = np.mean((action - 2) / 4) if box else (action + 1) / (space.n - 1)
            rewards.append(float(share if obs[-1] > 0 else 1 - share))
        self.t += 1
        self.out[0] |= self.fragile and rewards[0] < 0.5
        return self.look(), rewards, list(self.out), self.t == STEPS


class Lists(Cues):
    """As Gym had it before 0.26."""

    def __init__(self, **options):
        super().__init__(**options)
        self.observation_space, self.action_space = self.seen, self.done

    def reset(self):
        return self.begin()

    def step(self, actions):
        obs, rewards, out, over = self.play(actions)
        return obs, rewards, [gone or over for gone in out], {}


class Stacked(Cues):
    def __init__(self, agents=3):
        super().__init__([2] * agents)
        self.observation_space = spaces.Box(-1, 1, (agents, 2))
        self.action_space = spaces.Box(2, 6, (agents, 1))

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.seed(seed)
        return np.array(self.begin()), {}

    def step(self, actions):
        assert self.action_space.contains(actions)
        obs, rewards, out, over = self.play(actions)
        return np.array(obs), np.array(rewards), np.array(out), over, {"scores": rewards[0]}


class Zoo(pettingzoo.ParallelEnv):
    metadata = {"name": "cues"}  # noqa: RUF012
    possible_agents = ("small", "large")

    def __init__(self, **options):
        self.game = Cues(**{"sizes": (2, 4), **options})

    def observation_space(self, agent):
        return self.game.seen[self.possible_agents.index(agent)]

    def action_space(self, agent):
        return self.game.done[self.possible_agents.index(agent)]

    def _of_those_playing(self, values):
        pairs = zip(self.possible_agents, values, strict=True)
        return {agent: value for agent, value in pairs if agent in self.agents}

    def reset(self, seed=None, options=None):
        if seed is not None:
            self.game.seed(seed)
        self.agents = list(self.possible_agents)
        return self._of_those_playing(self.game.begin()), self._of_those_playing([{}, {}])

    def step(self, actions):
        assert list(actions) == self.agents
        filled = [actions.get(a, self.action_space(a).sample()) for a in self.possible_agents]
        *parts, over = self.game.play(filled)
        turn = tuple(map(self._of_those_playing, (*parts, [over] * 2, [{}, {}])))
        self.agents = [agent for agent in self.agents if not (turn[2][agent] or over)]
        return turn


def by_sign(output, space):
    return space.start + (space.n - 1) * (output[0] > 0)


def mixed():
    env = Lists()
    env.action_space = [spaces.Discrete(2), spaces.Box(0, 1, (1,))]
    return env


def boundless():
    env = Lists()
    env.action_space = [spaces.Box(-np.inf, np.inf, (1,))] * 2
    return env


class Tag(pettingzoo.ParallelEnv):
    """`b` is out for steps 3 and 4, and is shown them if `watches`. Each is paid its action."""

    metadata = {"name": "tag"}  # noqa: RUF012
    possible_agents = ("a", "b")

    def __init__(self, watches=False):
        self.watches = watches

    def observation_space(self, agent):
        return spaces.Box(0, 9, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["a", "b"]
        return {agent: [0] for agent in self.agents}, {}

    def step(self, actions):
        assert list(actions) == self.agents
        self.t += 1
        shown = ["a"] if self.t == 3 and not self.watches else ["a", "b"]
        self.agents = [] if self.t == 6 else ["a"] if self.t in (2, 3) else ["a", "b"]
        info = {"success": "nearly", "progress": None}
        obs, cut, infos = (dict.fromkeys(shown, each) for each in ([self.t], self.t == 6, info))
        return obs, actions, {"a": False, "b": self.t == 2}, cut, infos


class OldTag(Tag):
    def reset(self, seed=None):
        return super().reset()[0]


class Opposites:
    """Two agents see the same, and each is paid for naming its own number."""

    observation_space = [spaces.Box(-1, 1, (1,))] * 2
    action_space = [spaces.Discrete(2)] * 2

    def reset(self):
        return [[0], [0]]

    def step(self, actions):
        return [[0], [0]], [float(action == i) for i, action in enumerate(actions)], [True] * 2, {}


class Handshake(Opposites):
    """A cooperative game with a sparse reward: both are paid only if both take action 1."""

    def step(self, actions):
        return [[0], [0]], [float(all(actions))] * 2, [True] * 2, {}


class MaskedLists(Opposites):
    """Each agent may only name its own number. Masks come in one info, or in one for each."""

    def __init__(self, one_info=True):
        masks = [[1, 0], [0, 1]]
        self.info = {"action_mask": masks} if one_info else [{"action_mask": m} for m in masks]

    def step(self, actions):
        return [[0], [0]], [0, 0], [False] * 2, self.info


class MaskedByMethod(Opposites):
    def action_masks(self):
        return [[1, 0], [0, 1]]


class SecondIsMasked(Tag):
    def step(self, actions):
        *parts, _ = super().step(actions)
        return *parts, {"a": {}, "b": {"action_mask": [0, 1]}}


class LateComer(Tag):
    """`b` joins after a step. Observations are near 1,000, in a space that is far wider."""

    def __init__(self, sizes=(1, 1)):
        self.sizes = dict(zip(self.possible_agents, sizes, strict=True))

    def observation_space(self, agent):
        return spaces.Box(-1e5, 1e5, (self.sizes[agent],))

    def look(self):
        return {agent: [1000] * self.sizes[agent] for agent in self.agents}

    def reset(self, seed=None, options=None):
        self.agents = ["a"]
        return self.look(), {}

    def step(self, actions):
        self.agents = ["a", "b"]
        return self.look(), {}, {}, dict.fromkeys(self.agents, True), {}
