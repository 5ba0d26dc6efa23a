"""The learner's gRPC service: who may join, and what they are told."""

import json
import logging
import secrets
import threading
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NoReturn

import grpc
import numpy as np
from pydantic import ValidationError

from onstage_learner.algorithms import advice
from onstage_learner.plan import Plan
from onstage_learner.run_state import RunState
from onstage_learner.server.actor_registry import ActorRecord
from onstage_learner.server.memory import MemoryBudget
from onstage_learner.server.snippet_accounting import SnippetAccounting
from onstage_protos import PROTOCOL_VERSION
from onstage_protos.data.levels import MAX_LEVELS
from onstage_protos.data.snippets import snippet_dtype
from onstage_protos.data.specs import RAW_OBSERVATIONS, TRAINED_WITH, EnvSpec
from onstage_protos.rpc.channels import MAX_ACTORS
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.redaction import without_secrets
from onstage_protos.runtime.settings import essence
from onstage_protos.v1 import learner_pb2, learner_pb2_grpc
from onstage_replay.gateway import Admission
from onstage_replay.sharding.sharded import ShardedStore

log = logging.getLogger("onstage.learner")

_WEIGHTS_WAIT_SECONDS = 30.0


class LearnerService(learner_pb2_grpc.LearnerServicer):
    """`spec` is the run's spaces, if a checkpoint has fixed them. If not, the first actor does."""

    def __init__(self, plan: Plan, state: RunState, status: Callable[[], dict[str, Any]]) -> None:
        resumed = state.origin.resumed
        self.spec = resumed.spec if resumed else None
        self.controller_is_current = resumed.controller_is_current if resumed else True
        self._orders = learner_pb2.Orders(run_id=state.run_id)
        self._orders.MergeFrom(plan.orders)
        self.identity = secrets.randbits(64)
        self.accounting = SnippetAccounting(sharded=bool(plan.shards))
        self.shards: ShardedStore | None = None
        self.spool_kept: Callable[[int], int] = lambda _: 0
        self.finished_version = 0
        self.why_it_cannot_resume = ""
        """Set once an actor has shown that this start's env settings don't fit the checkpoint."""
        self.memory = MemoryBudget(plan)
        self._status = status
        self._plan = plan
        self._registry = state.registry
        self._device_limits = state.device_limits
        self._weights = state.weights
        self._selector = state.selector
        self._curriculum = state.curriculum
        self._env = json.loads(plan.orders.env_json)
        self._lock = threading.Lock()

    def GetOrders(
        self, request: learner_pb2.OrdersRequest, context: grpc.ServicerContext
    ) -> learner_pb2.Orders:
        _check_protocol(request.protocol_version, context)
        return self._orders

    def Join(
        self, request: learner_pb2.JoinRequest, context: grpc.ServicerContext
    ) -> learner_pb2.JoinReply:
        _check_protocol(request.protocol_version, context)
        if request.run_id and request.run_id != self._orders.run_id:
            context.abort(grpc.StatusCode.NOT_FOUND, "those orders were another run's")
        record = ActorRecord(
            request.name[:100], request.backend[:20], request.envs, request.device, request.pinned
        )
        try:
            spec = EnvSpec.model_validate_json(request.spec_json)
            env = dict(json.loads(request.env_json))
            dtype = snippet_dtype(spec, self._plan.orders)
        except ValidationError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"bad spec: {error.errors()[0]['msg']}")
        except (ValueError, TypeError, RecursionError) as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error)[:500])
        with self._lock:
            if record.device and (reason := self._why_no_devices()):
                _refuse(record.name, reason, context)
            if misfit := self._misfit(spec, env, record.envs, dtype.itemsize):
                _refuse(record.name, misfit, context)
            try:
                self._device_limits.admit(record.name, request.limits_json, spec)
            except InputError as error:
                _refuse(record.name, str(error), context)
            except OSError as error:
                _refuse(record.name, f"its limits can't be saved: {error.strerror}", context)
            actor = self._registry.add(record)
            if actor is None:
                _refuse(
                    record.name, f"the run has {MAX_ACTORS} actors, which is its limit", context
                )
            self.spec = self.spec or spec
            if not record.device and (
                TRAINED_WITH in spec.controller or not self.controller_is_current
            ):
                self.spec = self.spec.model_copy(update={"controller": spec.controller})
                self.controller_is_current = True
            self._set_shards_up()
            # If its last join was with this learner, the snippets that it dropped are counted.
            already_counted = request.last.learner == self.identity
            self.accounting.open(actor, 0 if already_counted else request.abandoned)
        log.info("Actor %r joined with %d envs on %r.", record.name, record.envs, record.backend)
        seed = np.random.SeedSequence([self._plan.run.seed, actor]).generate_state(1, np.uint64)
        ticket = learner_pb2.Ticket(learner=self.identity, actor=actor)
        sharded = list(self.shards.tables) if self.shards else []
        return learner_pb2.JoinReply(
            ticket=ticket,
            seed=int(seed[0]),
            sharded_tables=sharded,
            limits_json=json.dumps(self._device_limits.current.in_force()),
        )

    def _set_shards_up(self) -> None:
        if self.shards and self.spec:
            self.shards.set_up(self.spec, self._plan.orders)

    def _why_no_devices(self) -> str:
        if self._plan.run.lockstep:
            return "run.lockstep can't be used with a device, which does not wait for updates"
        if not self._plan.orders.device_table:
            others = advice(lambda algo: algo.orders().device_table and not algo.MULTI_AGENT)
            return f"{self._plan.algo.name} takes no devices.{others}"
        return ""

    def _misfit(self, spec: EnvSpec, env: dict[str, Any], envs: int, snippet_bytes: int) -> str:
        """Why an actor with this env can't join, or an empty string."""
        for key in [*self._env, *env]:
            theirs, ours = env.get(key), self._env.get(key)
            if key not in self._plan.local_env_keys and essence(theirs) != essence(ours):
                theirs, ours = (without_secrets({key: value})[key] for value in (theirs, ours))
                if theirs == ours:
                    return f"its env.{key:.100} differs from the run's in a secret value or a file"
                return f"its env.{key:.100} is {theirs!r:.500}, and the run's is {ours!r:.500}"
        if unsuited := self._plan.algo.misfit(spec):
            return f"{unsuited}.{advice(lambda algo: not algo.misfit(spec), self._plan.algo.name)}"
        if self.spec and not spec.fits(self.spec):
            self._blame_changes("spaces")
            return f"its env has {spec!s:.1000}, and the run has {self.spec!s:.1000}"
        if RAW_OBSERVATIONS in spec.controller and not self.controller_is_current:
            return (
                "its env has NormalizeObservation, whose statistics this run never saved. Start a "
                "new run"
            )
        controller = self.spec.controller if self.spec and self.controller_is_current else {}
        for key, value in controller.items():
            if key != TRAINED_WITH and (theirs := spec.controller.get(key, value)) != value:
                self._blame_changes(f"robot's {key}")
                return f"its robot's {key} is {theirs!r:.500}, and the run's is {value!r:.500}"
        if self._plan.orders.HasField("visits"):
            if spec.agents:
                return f"a curriculum is for one agent, and its env has {len(spec.agents)}"
            if spec.levels is None:
                return (
                    "its env offers no levels, and curriculum.name needs them. Give the env a "
                    "`level_space` dict, or set curriculum.name=none"
                )
            if self.spec and spec.levels != self.spec.levels:
                self._blame_changes("levels")
                theirs, ours = spec.levels, self.spec.levels
                return f"its levels are {theirs!s:.1000}, and the run's are {ours!s:.1000}"
        quota = self._plan.orders.snippets_per_version
        if envs == 0 or (quota % envs and not self._plan.orders.variable_snippet_count):
            return (
                f"it has {envs} envs, and in lockstep that number must divide the {quota} "
                "snippets of each policy version. Change actor.envs"
            )
        return self.memory.shortfall(spec, snippet_bytes)

    def _blame_changes(self, what_differs: str) -> None:
        if (changes := self._plan.env_changes()) and not self._registry.rows():
            self.why_it_cannot_resume = (
                f"the run can't go on with {' '.join(changes)}, which changes the {what_differs} "
                "that it was trained with. Undo the change, or choose another --run-dir"
            )

    def GetWeights(
        self, request: learner_pb2.WeightsRequest, context: grpc.ServicerContext
    ) -> Iterator[learner_pb2.WeightsPiece]:
        self._require_actor(request.ticket, context)
        yield from self.newer_weights(request) or ()

    def newer_weights(
        self, request: learner_pb2.WeightsRequest
    ) -> list[learner_pb2.WeightsPiece] | None:
        """Waits a while for a policy that the actor lacks. None once there will be no more."""
        version, graph = request.have_version, request.have_graph
        pieces = self._weights.newer_than(version, _WEIGHTS_WAIT_SECONDS, graph)
        return None if self._weights.closed and not pieces else pieces

    def Heartbeat(
        self, request: learner_pb2.HeartbeatRequest, context: grpc.ServicerContext
    ) -> learner_pb2.HeartbeatReply:
        record = self._require_actor(request.ticket, context)
        self.accounting.record_heartbeat(request)
        reports = self._registry.record_heartbeat(record, request)
        self._selector.on_reports(reports)
        self.finished_version = max(self.finished_version, request.finished_version)
        links = self.shards.links if self.shards else []
        return learner_pb2.HeartbeatReply(
            interval_seconds=self._registry.heartbeat_interval(),
            spool_kept=self.spool_kept(request.device.spool),
            shards=[link.for_actors() for link in links if link.up],
        )

    def GetLevels(
        self, request: learner_pb2.LevelsRequest, context: grpc.ServicerContext
    ) -> learner_pb2.LevelsReply:
        self._require_actor(request.ticket, context)
        if not (self._plan.orders.HasField("visits") and self.spec and self.spec.levels):
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "this run has no curriculum")
        if not 1 <= request.count <= MAX_LEVELS:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"ask for 1 to {MAX_LEVELS} levels")
        try:
            for outcome in request.outcomes[-MAX_LEVELS:]:
                self.spec.levels.check(list(outcome.numbers))
                if not 0 <= outcome.success <= 1:
                    raise InputError(f"a success must be from 0 to 1, not {outcome.success}")
        except InputError as error:
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, str(error))
        self._curriculum.hear(request.outcomes[-MAX_LEVELS:])
        return learner_pb2.LevelsReply(
            levels=self._curriculum.hand_out(self.spec.levels, request.count)
        )

    def GetStatus(
        self, request: learner_pb2.StatusRequest, context: grpc.ServicerContext
    ) -> learner_pb2.Status:
        return learner_pb2.Status(json=json.dumps(self._status()))

    def admit(self, ticket: learner_pb2.Ticket) -> tuple[str, Admission] | None:
        """For the gateway: the actor's name and its snippets' schema, or None if it is unknown."""
        record = self._find_actor(ticket)
        if record is None or self.spec is None:
            return None
        return record.name, Admission(self.spec, self.dtype, self._orders.algorithm.name)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the run's snippets. It needs `spec`."""
        assert self.spec is not None
        return snippet_dtype(self.spec, self._plan.orders)

    def _find_actor(self, ticket: learner_pb2.Ticket) -> ActorRecord | None:
        return self._registry.get(ticket.actor) if ticket.learner == self.identity else None

    def _require_actor(
        self, ticket: learner_pb2.Ticket, context: grpc.ServicerContext
    ) -> ActorRecord:
        record = self._find_actor(ticket)
        if record is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "this actor has not joined this learner")
        return record


def _check_protocol(version: int, context: grpc.ServicerContext) -> None:
    if version != PROTOCOL_VERSION:
        reason = f"it speaks protocol {version}, and the learner speaks {PROTOCOL_VERSION}"
        _refuse("of another version", reason, context)


def _refuse(name: str, reason: str, context: grpc.ServicerContext) -> NoReturn:
    log.info("Refused actor %r: %s", name, reason)
    context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)
