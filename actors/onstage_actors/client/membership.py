"""An actor's place in a run. Background threads fetch weights, and send heartbeats and snippets."""

import contextlib
import logging
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

import grpc
from google.protobuf.message import Message

from onstage_actors.client.connection import Connection
from onstage_actors.client.shared_weights import FETCH_SECONDS
from onstage_actors.client.threads import JoinThreads
from onstage_actors.client.writer import Writer
from onstage_actors.collect.episodes import Episode
from onstage_actors.collect.rollout import Published
from onstage_actors.process.weights_relay import RelayedWeights
from onstage_protos.data.graph.graph import Graph
from onstage_protos.data.graph.session import Session
from onstage_protos.data.policy import MAX_POLICY_BYTES, PolicyData
from onstage_protos.data.tensor_file import DamagedError
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.v1 import learner_pb2

T = TypeVar("T")

log = logging.getLogger("onstage.actor")

_REPORTS_PER_HEARTBEAT = 100
_GOODBYE_SECONDS = 1.0


def assemble(
    pieces: Iterable[learner_pb2.WeightsPiece], known_graph: Graph | None = None
) -> Published | None:
    """What a stream of pieces holds, or None for an empty stream."""
    data, version, guidance = bytearray(), 0, learner_pb2.Guidance()
    for piece in pieces:
        guidance.MergeFrom(piece.guidance)
        version, content = piece.version, piece.data
        if len(data) + len(content) > min(piece.total_bytes, MAX_POLICY_BYTES):
            raise DamagedError(f"policy version {version} is larger than the size limit")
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
    """Items for heartbeats to carry. Only the latest are kept, but all are counted."""

    def __init__(self) -> None:
        self.count = 0
        self.acknowledged = 0
        self._latest: deque[T] = deque(maxlen=_REPORTS_PER_HEARTBEAT)

    def add(self, new: Sequence[T]) -> None:
        self._latest.extend(new)
        self.count += len(new)

    def unacknowledged(self) -> list[T]:
        waiting = self.count - self.acknowledged
        first = max(0, len(self._latest) - waiting)
        return list(self._latest)[first:]


class Membership:
    """Lasts from a join until the actor leaves or the learner restarts.

    Args:
        real_time: gives a real-time actor's tick and fault counts, for its heartbeats.
        objective: the address of the metric that a population ranks episodes by.
        relay: gives every policy after the first, in place of the learner.

    Attributes:
        steps: the env steps taken, which the actor adds to.
        addresses: the objectives that the env offers besides its episode metrics.
    """

    def __init__(
        self,
        connection: Connection,
        joined: learner_pb2.JoinReply,
        real_time: Callable[[], dict[str, int]] | None = None,
        objective: str = "",
        relay: RelayedWeights | None = None,
    ) -> None:
        self.ticket = joined.ticket
        self.seed = joined.seed
        self.clock = Stopwatch(ACTOR_PHASES)
        self.steps = 0
        self.addresses: set[str] = set()
        self._connection = connection
        self._real_time = real_time
        self._objective = objective
        self._objective_found = not objective
        self._latest: Published | None = None
        self._episodes: _Reports[Episode] = _Reports()
        self._algorithm_reports: _Reports[bytes] = _Reports()
        self._diverged = 0
        self._finished_version = 0
        self._turn_over = threading.Event()
        self._threads = JoinThreads(connection)
        self._over, self._changed = self._threads.over, self._threads.changed
        self.writer = Writer(connection, joined, self._threads, real_time is not None)
        self._relay = relay
        self._threads.start(self._fetch_weights, clean_up=relay.close if relay else lambda: None)
        self._threads.start(self._heartbeat)

    def latest(self) -> Published:
        assert self._latest is not None
        return self._latest

    def wait_for_weights(self, newer_than: int) -> None:
        self._threads.wait_until(
            lambda: self._latest is not None and self._latest.version > newer_than
        )

    def get_levels(
        self, count: int, outcomes: Sequence[learner_pb2.Outcome]
    ) -> Sequence[learner_pb2.Level]:
        request = learner_pb2.LevelsRequest(ticket=self.ticket, count=count, outcomes=outcomes)
        return self._connection.call(self._connection.learner.GetLevels, request).levels

    def report_episodes(self, episodes: list[Episode]) -> None:
        """Adds them to the next heartbeat. Raises if the join is over."""
        self._threads.raise_if_over()
        with self._changed:
            self._episodes.add(episodes)
            self._diverged += sum(episode.diverged for episode in episodes)

    def report_to_algorithm(self, message: Message) -> None:
        """Adds a message for the learner's algorithm to the next heartbeat."""
        with self._changed:
            self._algorithm_reports.add([message.SerializeToString()])

    def finish_turn(self, version: int, episodes: list[Episode]) -> None:
        """In lockstep: once all snippets are stored, tells the learner that `version` is done."""
        self.writer.flush()
        with self._changed:
            self.report_episodes(episodes)
            self._finished_version = version
        self._turn_over.set()

    def leave(self) -> None:
        self._threads.stop()

    def _fetch_weights(self) -> None:
        request, graph = learner_pb2.WeightsRequest(ticket=self.ticket), None
        if self._latest:
            graph = self._latest.policy.graph
            request.have_version, request.have_graph = self._latest.version, graph.digest
        pieces: Iterable[learner_pb2.WeightsPiece] | None
        pieces = self._relay(request) if self._relay and self._latest else None
        if pieces is None:
            options = {**self._connection.options, "timeout": FETCH_SECONDS}
            pieces = self._connection.learner.GetWeights(request, **options)
        try:
            newer = assemble(pieces, graph)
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

    def say_goodbye(self) -> None:
        """Tells the learner that this actor is leaving and is not lost. It tries once, briefly."""
        request = learner_pb2.HeartbeatRequest(
            ticket=self.ticket, snippets=self.writer.counts(), leaving=True
        )
        options = {**self._connection.options, "timeout": _GOODBYE_SECONDS}
        with contextlib.suppress(grpc.RpcError):
            self._connection.learner.Heartbeat(request, **options)

    def _score(self, episode: Episode) -> float | None:
        """The episode's value of the objective, whose address may begin with `episode.`."""
        for name in (self._objective, self._objective.removeprefix("episode.")):
            if name in episode.metrics:
                self._objective_found = True
                return episode.metrics[name]
        return None

    def _exchange(self, request: learner_pb2.HeartbeatRequest) -> learner_pb2.HeartbeatReply:
        return self._connection.learner.Heartbeat(request, **self._connection.options)

    def _heartbeat(self) -> None:
        with self._changed:
            episodes = self._episodes.unacknowledged()
            request = learner_pb2.HeartbeatRequest(
                ticket=self.ticket,
                episode_count=self._episodes.count,
                diverged=self._diverged,
                steps=self.steps,
                snippets=self.writer.counts(),
                seconds=self.clock.seconds(),
                algorithm_reports=self._algorithm_reports.unacknowledged(),
                algorithm_report_count=self._algorithm_reports.count,
                finished_version=self._finished_version,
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
        if episodes and not self._objective_found:
            metrics = {f"episode.{name}" for episode in episodes for name in episode.metrics}
            request.addresses.extend(sorted(metrics | self.addresses.copy()))
        reply = self._exchange(request)
        self.writer.shards.update(reply.shards)
        self._episodes.acknowledged = request.episode_count
        self._algorithm_reports.acknowledged = request.algorithm_report_count
        self._turn_over.wait(reply.interval_seconds)
        self._turn_over.clear()
