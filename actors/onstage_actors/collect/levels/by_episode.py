"""Gives each episode a level of its own."""

from collections import deque

from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.levels.requests import LevelRequests
from onstage_envs.env import VISIT
from onstage_protos.data.levels import Visit
from onstage_protos.data.snippets import TableInsert


class LevelsByEpisode:
    """Keeps a stock of levels, which is filled between rollouts so that no reset has to wait."""

    def __init__(self, requests: LevelRequests, envs: int) -> None:
        self._requests, self._envs = requests, envs
        self._stock: deque[Visit] = deque()
        self._taken: list[Visit] = []
        self._repeats = 0
        self._begun: list[list[Visit]] = [[] for _ in range(envs)]

    def refill(self) -> None:
        wanted = max(self._envs, 2 * (len(self._taken) + self._repeats))
        if len(self._stock) < wanted:
            levels = self._requests.ask(wanted - len(self._stock))
            self._stock.extend(Visit(each.visit, tuple(each.numbers), each.seed) for each in levels)
        self._taken, self._repeats = [], 0

    def next_level(self, env: int) -> Visit:
        """If the stock runs out, the levels of this rollout come round again."""
        if self._stock:
            self._taken.append(visit := self._stock.popleft())
        else:
            visit = self._taken[self._repeats % len(self._taken)]
            self._repeats += 1
        self._begun[env].append(visit)
        return visit

    def mark(
        self, inserts: list[TableInsert], episodes: list[Episode], steps: int
    ) -> list[Episode]:
        """Notes the outcome of each level's first episode. Returns the episodes to report."""
        for episode in episodes:
            number, begun = episode.metrics.pop(VISIT), self._begun[episode.env]
            if visit := next((each for each in begun if each.number == number), None):
                begun.remove(visit)
                self._requests.note(visit.numbers, episode)
        self._begun = [begun[-1:] for begun in self._begun]
        return episodes
