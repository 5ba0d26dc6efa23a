"""Opening a learner's two ports: gRPC for actors and peers, and HTTP for people."""

import contextlib
import threading
from functools import partial
from typing import Any

import grpc

from onstage_learner.monitoring.report import Report
from onstage_learner.monitoring.web import WebServer
from onstage_learner.plan import Plan
from onstage_learner.population.member import Member
from onstage_learner.population.remote import PopulationService
from onstage_learner.run_state import RunState
from onstage_learner.server.intake import Intake
from onstage_learner.server.service import LearnerService
from onstage_protos.data.device_limits import DeviceLimits
from onstage_protos.rpc.ports import bind, bind_grpc, from_afar
from onstage_protos.rpc.servers import make_server
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import OnstageError
from onstage_protos.v1 import learner_pb2_grpc, population_pb2_grpc, replay_pb2_grpc


class Server:
    """Serves from when it is made until `stack` closes.

    It binds both ports before it writes to the run, so a port that is taken spoils nothing.
    """

    def __init__(
        self, plan: Plan, state: RunState, stop: threading.Event, stack: contextlib.ExitStack
    ) -> None:
        self._plan, self._state = plan, state
        folder = state.folder

        make_web = partial(WebServer, status=self._status, history=folder.metrics)
        web = stack.enter_context(bind(make_web, plan.metrics, state.record.get("metrics")))
        self.web_address = web.address

        self.identity = plan.identity.to_listen_on(plan.listen, folder.secrets)
        services = ["onstage.v1.Learner", "onstage.v1.Replay"]
        if plan.hyperparameters:
            services.append("onstage.v1.Population")
        server = make_server(self.identity, services)
        listen = partial(bind_grpc, server, self.identity.certificate)
        self.address = bind(listen, plan.listen, state.record.get("listen"))
        stack.callback(lambda: server.stop(0).wait(2))

        try:
            folder.lay_out()
            if plan.hyperparameters:
                self._join_population(server, stack)
            self.service = LearnerService(plan, state, self._status)
            reverb_log = folder.logs / "reverb.log"
            self.intake = Intake(plan, self.service, state.registry, reverb_log, stop, stack)
            self.report = Report(plan, state, self.service, self.intake)
            stack.callback(state.weights.close)
            learner_pb2_grpc.add_LearnerServicer_to_server(self.service, server)
            replay_pb2_grpc.add_ReplayServicer_to_server(self.intake.gateway, server)
            self._record_start()
        except OSError as error:
            raise OnstageError(f"can't write to {folder.path}: {error.strerror}") from None
        finally:
            server.start()  # A gRPC server frees its port only if it has been started.
        web.start()
        stack.callback(web.shutdown)

    def _status(self) -> dict[str, Any]:
        return self.report.status()

    def _join_population(self, server: grpc.Server, stack: contextlib.ExitStack) -> None:
        state, resumed = self._state, self._state.origin.resumed
        member = state.member = Member(
            self._plan,
            state.folder.path,
            state.registry,
            state.progress.env_steps,
            saved=resumed.member if resumed else {},
            first_start=state.start == 1,
        )
        stack.callback(member.close)
        service = PopulationService(member.entries, member.index)
        population_pb2_grpc.add_PopulationServicer_to_server(service, server)

    def _record_start(self) -> None:
        """Writes this start's addresses, settings and device limits to the run folder."""
        plan, state = self._plan, self._state
        folder, resumed, weights = state.folder, state.origin.resumed, state.origin.weights
        folder.write_record(
            id=state.run_id,
            preset=plan.preset or state.record.get("preset"),
            starts=state.start,
            listen=str(self.address),
            actors_join_at=str(from_afar(self.address)),
            metrics=str(self.web_address),
        )
        config_text = plan.interim_config_text if resumed else plan.config_text
        if config_text:
            write_atomically(folder.config, config_text.encode())

        state.device_limits.configure(plan.device_limits)
        if not resumed:
            state.device_limits.inherit(plan.start_from_limits)
        if weights:
            state.device_limits.inherit(DeviceLimits.of_controller(weights.policy.controller))

        state.checkpoints.set_damaged_aside()
        if resumed:
            state.checkpoints.mend_policy(resumed)
        elif weights:  # For a resume before the first checkpoint.
            write_atomically(folder.starting_checkpoint, weights.to_bytes())
