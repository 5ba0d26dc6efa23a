"""One join: weights coming in, and snippets and heartbeats going out, each on its own thread."""

import contextlib
import logging
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import grpc

from onstage_actors.client.connection import Connection, Dismissed
from onstage_actors.client.writer import Writer
from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.rollout import Published
from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.graph.session import Session
from onstage_protos.data.policy import MAX_POLICY_BYTES, PolicyData
from onstage_protos.data.snippets import TableInsert, encode, in_requests
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1 import learner_pb2, replay_pb2

T = TypeVar("T")

log = logging.getLogger("onstage.actor")

_EPISODES_PER_HEARTBEAT = 100
_BACKLOG_BYTES = 64 << 20
_GOODBYE_SECONDS = 1.0
_SIGNAL_SECONDS = 0.25
"""A signal that lands on another thread, or just before a wait, is handled only when that ends."""


def assemble(
    pieces: Iterable[learner_pb2.WeightsPiece], known_graph: Graph | None = None
) -> Published | None:
    """What a stream of pieces holds, or None for an empty stream."""
    data, version, guidance = bytearray(), 0, learner_pb2.Guidance()
    for piece in pieces:
        guidance.MergeFrom(piece.guidance)
        version, content = piece.version, piece.data
        if len(data) + len(content) > min(piece.total_bytes, MAX_POLICY_BYTES):
            raise DamagedError(f"policy version {version} is larger than it may be")
        if zlib.crc32(content) != piece.crc32:
            raise DamagedError(f"a piece of policy version {version} failed its checksum")
        data += content
    if not version:
        return None
    policy = PolicyData.from_bytes(bytes(data), f"policy version {version}", known_graph)
    if policy.graph != known_graph:
        Session(policy.graph)  # Loads it here, and not in the middle of a tick.
    return Published(version, policy, guidance)


class _Reports(Generic[T]):
    """The latest of something that heartbeats tell of, and how many there have been."""

    def __init__(self) -> None:
        self.count = self.acknowledged = 0
        self._latest: deque[T] = deque(maxlen=_EPISODES_PER_HEARTBEAT)

    def add(self, new: Sequence[T]) -> None:
        self._latest.extend(new)
        self.count += len(new)

    def news(self) -> list[T]:
        return list(self._latest)[max(0, len(self._latest) - (self.count - self.acknowledged)) :]


class Membership:
    """The acting thread never touches the network. It waits only for room, or for weights.

    Args:
        real_time: gives a real-time actor's counts. Such an actor does not wait for room: past a
            limit, its oldest snippets are dropped.
        objective: the orders'. `addresses` is for any that the env has besides its metrics.
    """

    def __init__(
        self,
        connection: Connection,
        joined: learner_pb2.JoinReply,
        real_time: Callable[[], dict[str, int]] | None = None,
        objective: str = "",
    ) -> None:
        self.clock = Stopwatch(ACTOR_PHASES)
        self.steps = 0
        self.objective, self.addresses = objective, set[str]()
        self._resolved = not objective
        self._real_time = real_time
        self._connection = connection
        self.ticket = joined.ticket
        self._over = threading.Event()
        self._writer = Writer(connection, joined, self._over)
        self._changed = threading.Condition()
        self._failure: BaseException = Dismissed()
        self._latest: Published | None = None
        self._outbox: deque[TableInsert] = deque()
        self._undelivered_bytes = self._made = self._unsent = self._sequence = self._diverged = 0
        self._finished, self._turn_over = 0, threading.Event()
        self._episodes: _Reports[Episode] = _Reports()
        self._trials: _Reports[learner_pb2.Trial] = _Reports()
        for job in (self._fetch_weights, self._deliver, self._heartbeat):
            threading.Thread(target=self._repeat, args=(job,), daemon=True).start()

    def latest(self) -> Published:
        assert self._latest is not None
        return self._latest

    def wait_for_weights(self, newer_than: int) -> None:
        self._wait(lambda: self._latest is not None and self._latest.version > newer_than)

    def send(self, inserts: list[TableInsert], episodes: list[Episode]) -> None:
        """Hands a rollout over: once the one before it has been stored, or in real time at once."""
        with self._changed:
            self._wait(lambda: bool(self._real_time) or not self._undelivered_bytes)
            while self._outbox and self._undelivered_bytes > _BACKLOG_BYTES:
                dropped = self._outbox.popleft().snippets
                self._undelivered_bytes -= dropped.nbytes
                self._unsent += len(dropped)
            self._outbox.extend(inserts)
            self._made += sum(len(insert.snippets) for insert in inserts)
            self._undelivered_bytes += sum(insert.snippets.nbytes for insert in inserts)
            self._episodes.add(episodes)
            self._diverged += sum(episode.diverged for episode in episodes)
            self._changed.notify_all()

    def wait_until_delivered(self) -> None:
        self._wait(lambda: not self._undelivered_bytes)

    def finish_turn(self, version: int, episodes: list[Episode]) -> None:
        """In lockstep: once all is stored, tells the learner that no more comes of `version`."""
        with self._changed:
            self.send([], episodes)
            self._finished = version
        self._turn_over.set()

    def report_trial(self, trial: learner_pb2.Trial) -> None:
        with self._changed:
            self._trials.add([trial])

    def leave(self) -> None:
        with self._changed:
            self._over.set()
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool]) -> None:
        with self._changed:
            while not (self._over.is_set() or ready()):
                self._changed.wait(_SIGNAL_SECONDS)
        if self._over.is_set():
            raise self._failure

    def _repeat(self, job: Callable[[], None]) -> None:
        try:
            while True:
                self._connection.persist(job, self._over)
        except Dismissed:
            pass
        except Exception as error:
            self._failure = error
        self.leave()
        if job == self._deliver:
            self._writer.close()

    def _fetch_weights(self) -> None:
        request, graph = learner_pb2.WeightsRequest(ticket=self.ticket), None
        if self._latest:
            graph = self._latest.policy.graph
            request.have_version, request.have_graph = self._latest.version, graph.digest
        options = {**self._connection.options, "timeout": 600.0}
        try:
            newer = assemble(self._connection.learner.GetWeights(request, **options), graph)
        except InputError as error:
            log.warning("Keeping the last policy: %s", error)
            self._over.wait(1.0)
            return
        if newer:
            self._take_up(newer)

    def _take_up(self, newer: Published) -> None:
        with self._changed:
            self._latest = newer
            self._changed.notify_all()

    def _deliver(self) -> None:
        with self._changed:
            self._wait(lambda: bool(self._outbox))
            table, snippets = self._outbox.popleft()
        for part in in_requests(snippets):
            request = replay_pb2.InsertRequest(
                ticket=self.ticket,
                first_sequence=self._sequence,
                table=table,
                real_time=bool(self._real_time),
                columns=encode(snippets[part]),
            )
            self._writer.deliver(request)
            self._sequence += len(snippets[part])
        with self._changed:
            self._undelivered_bytes -= snippets.nbytes
            self._changed.notify_all()

    @property
    def held(self) -> int:
        """Snippets that it has been handed, and has neither delivered nor dropped."""
        with self._changed:
            return self._made - self._unsent - self._sequence

    def _count_snippets(self) -> learner_pb2.SnippetCounts:
        with self._changed:
            return learner_pb2.SnippetCounts(
                made=self._made, settled=self._sequence, unsent=self._unsent
            )

    def say_goodbye(self) -> None:
        """So that the learner does not take this actor for lost. It is tried once, and briefly."""
        request = learner_pb2.HeartbeatRequest(
            ticket=self.ticket, snippets=self._count_snippets(), leaving=True
        )
        options = {**self._connection.options, "timeout": _GOODBYE_SECONDS}
        with contextlib.suppress(grpc.RpcError):
            self._connection.learner.Heartbeat(request, **options)

    def _score(self, episode: Episode) -> float | None:
        own = episode.metrics.get(self.objective.removeprefix("episode."))
        score = episode.metrics.get(self.objective, own)
        self._resolved |= score is not None
        return score

    def _exchange(self, request: learner_pb2.HeartbeatRequest) -> learner_pb2.HeartbeatReply:
        return self._connection.learner.Heartbeat(request, **self._connection.options)

    def _heartbeat(self) -> None:
        with self._changed:
            episodes = self._episodes.news()
            request = learner_pb2.HeartbeatRequest(
                ticket=self.ticket,
                episode_count=self._episodes.count,
                diverged=self._diverged,
                steps=self.steps,
                snippets=self._count_snippets(),
                seconds=self.clock.seconds(),
                trials=self._trials.news(),
                trial_count=self._trials.count,
                finished_version=self._finished,
            )
        if self._real_time:
            request.real_time.update(self._real_time())
        for episode in episodes:
            request.episodes.add(
                episode_return=episode.episode_return,
                length=episode.length,
                figures=episode.metrics,
                version=episode.version,
                objective=self._score(episode),
            )
        if episodes and not self._resolved:
            metrics = {f"episode.{name}" for episode in episodes for name in episode.metrics}
            request.addresses.extend(sorted(metrics | self.addresses.copy()))
        reply = self._exchange(request)
        self._writer.hear(reply.shards)
        self._episodes.acknowledged = request.episode_count
        self._trials.acknowledged = request.trial_count
        self._turn_over.wait(reply.interval_seconds)
        self._turn_over.clear()
