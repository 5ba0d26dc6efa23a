"""One join: weights coming in, and snippets and heartbeats going out, each on its own thread."""

import logging
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial

from onstage_actors.connection import Connection, Dismissed
from onstage_actors.episodes import Episode
from onstage_protos.errors import InputError
from onstage_protos.policy import MAX_POLICY_BYTES, PolicyData
from onstage_protos.snippets import MAX_REQUEST_BYTES, Snippets, encode
from onstage_protos.stopwatch import ACTOR_PHASES, Stopwatch
from onstage_protos.tensor_file import DamagedError
from onstage_protos.v1 import learner_pb2, replay_pb2

log = logging.getLogger("onstage.actor")

_EPISODES_PER_HEARTBEAT = 100


def assemble(pieces: Iterable[learner_pb2.WeightsPiece]) -> tuple[int, PolicyData] | None:
    """The version and policy in a stream of pieces, or None for an empty stream."""
    data, version = bytearray(), 0
    for piece in pieces:
        version, content = piece.version, piece.data
        if len(data) + len(content) > min(piece.total_bytes, MAX_POLICY_BYTES):
            raise DamagedError(f"policy version {version} is larger than it may be")
        if zlib.crc32(content) != piece.crc32:
            raise DamagedError(f"a piece of policy version {version} failed its checksum")
        data += content
    if not version:
        return None
    return version, PolicyData.from_bytes(bytes(data), f"policy version {version}")


class Membership:
    """The acting thread never touches the network. It waits only for room, or for weights."""

    def __init__(self, connection: Connection, ticket: learner_pb2.Ticket, table: str) -> None:
        self.clock = Stopwatch(ACTOR_PHASES)
        self._connection = connection
        self._ticket = ticket
        self._table = table
        self._over = threading.Event()
        self._changed = threading.Condition()
        self._failure: BaseException = Dismissed()
        self._latest: tuple[int, PolicyData] | None = None
        self._outbox: Snippets | None = None
        self._sequence = 0
        self._episodes: deque[Episode] = deque(maxlen=_EPISODES_PER_HEARTBEAT)
        self._episode_count = self._episodes_reported = self._diverged = 0
        for job in (self._fetch_weights, self._deliver, self._heartbeat):
            threading.Thread(target=self._repeat, args=(job,), daemon=True).start()

    def latest(self) -> tuple[int, PolicyData]:
        assert self._latest is not None
        return self._latest

    def wait_for_weights(self, newer_than: int) -> None:
        self._wait(lambda: self._latest is not None and self._latest[0] > newer_than)

    def send(self, snippets: Snippets, episodes: list[Episode]) -> None:
        """Hands a rollout over, once the one before it has been stored."""
        with self._changed:
            self._wait(lambda: self._outbox is None)
            self._outbox = snippets
            self._episodes.extend(episodes)
            self._episode_count += len(episodes)
            self._diverged += sum(episode.diverged for episode in episodes)
            self._changed.notify_all()

    def leave(self) -> None:
        with self._changed:
            self._over.set()
            self._changed.notify_all()

    def _wait(self, ready: Callable[[], bool]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._over.is_set() or ready())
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

    def _fetch_weights(self) -> None:
        have = self._latest[0] if self._latest else 0
        request = learner_pb2.WeightsRequest(ticket=self._ticket, have_version=have)
        options = {**self._connection.options, "timeout": 600.0}
        try:
            newer = assemble(self._connection.learner.GetWeights(request, **options))
        except InputError as error:
            log.warning("Keeping the last policy: %s", error)
            self._over.wait(1.0)
            return
        if newer:
            with self._changed:
                self._latest = newer
                self._changed.notify_all()

    def _deliver(self) -> None:
        self._wait(lambda: self._outbox is not None)
        snippets = self._outbox
        assert snippets is not None
        per_request = max(1, MAX_REQUEST_BYTES // snippets.itemsize)
        for start in range(0, len(snippets), per_request):
            request = replay_pb2.InsertRequest(
                ticket=self._ticket,
                first_sequence=self._sequence + start,
                table=self._table,
                columns=encode(snippets[start : start + per_request]),
            )
            insert = partial(self._connection.replay.Insert, request, **self._connection.options)
            while not self._connection.persist(insert, self._over).stored:
                pass  # The gateway has waited a while already.
        with self._changed:
            self._sequence += len(snippets)
            self._outbox = None
            self._changed.notify_all()

    def _heartbeat(self) -> None:
        with self._changed:
            count = self._episode_count
            episodes = list(self._episodes)
            diverged = self._diverged
        request = learner_pb2.HeartbeatRequest(
            ticket=self._ticket,
            episode_count=count,
            diverged=diverged,
            seconds=self.clock.seconds(),
        )
        for episode in episodes[max(0, len(episodes) - (count - self._episodes_reported)) :]:
            request.episodes.add(
                episode_return=episode.episode_return,
                length=episode.length,
                figures=episode.figures,
            )
        reply = self._connection.learner.Heartbeat(request, **self._connection.options)
        self._episodes_reported = count
        self._over.wait(reply.interval_seconds)
