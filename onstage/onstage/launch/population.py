"""A whole population from one command: its learners are threads, and they share one Reverb."""

import contextlib
import dataclasses
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from onstage.launch.retirement import retire_laggards
from onstage_learner.checkpoint.checkpoints import Checkpoint
from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.learner import Learner
from onstage_learner.monitoring.metrics_log import MetricsLog
from onstage_learner.plan import Plan
from onstage_learner.population.entries import best_entry
from onstage_protos.data.policy import PolicyData
from onstage_protos.rpc.addresses import Address
from onstage_protos.runtime.atomic import write_atomically
from onstage_protos.runtime.errors import InputError
from onstage_protos.runtime.processes import keep_memory_flat
from onstage_replay.reverb.server import KeptServer

log = logging.getLogger("onstage")

_TOTALS = ("env_steps", "updates", "steps_per_second")
_EVALUATION_TOTALS = ("env_steps", "count", "skipped", "failed")


class Job(NamedTuple):
    """A learner's `run`, with the processes beside it."""

    run: Callable[[], None]
    processes: contextlib.ExitStack
    """Closing it ends them."""


def as_member(plan: Plan, index: int) -> Plan:
    seed = (plan.run.seed * plan.pbt.num_policies + index) % 2**63
    run, pbt = plan.run.model_copy(update={"seed": seed}), plan.pbt
    return dataclasses.replace(plan, run=run, pbt=pbt.model_copy(update={"policy_idx": index}))


def _addresses_of_members(plan: Plan) -> Sequence[Address | None]:
    """Consecutive ports from that of `--listen`, skipping the `--metrics` port."""
    count, listen = plan.pbt.num_policies, plan.listen
    if not (listen and listen.port):
        return [listen] * count
    metrics_port = plan.metrics.port if plan.metrics else None
    later = [port for port in range(listen.port + 1, 1 << 16) if port != metrics_port]
    ports = [listen.port, *later][:count]
    if len(ports) < count:
        raise InputError(
            f"--listen needs {count} ports in a row, one for each member. Choose a port lower "
            f"than {listen.port}"
        )
    return [Address(listen.host, port) for port in ports]


@contextlib.contextmanager
def members_of(plan: Plan, folder: RunFolder) -> Iterator[list[tuple[Plan, RunFolder]]]:
    """Starts the shared Reverb, and yields each member's plan and folder."""
    count, listen = plan.pbt.num_policies, plan.listen
    addresses = _addresses_of_members(plan)
    keep_memory_flat()
    with contextlib.ExitStack() as stack:
        stack.callback(folder.release)
        folder.claim()
        if any(folder.checkpoints.glob("*.safetensors")):
            raise InputError(
                f"{folder.path} holds a single run. Choose another --run-dir; `--checkpoint "
                f"{folder.path}` starts a population from this one"
            )
        folder.logs.mkdir(exist_ok=True)
        folder.tensorboard.mkdir(exist_ok=True)
        record = folder.read_record()
        folder.write_record(
            id=record.get("id") or secrets.token_hex(8),
            starts=record["starts"] + 1,
            preset=plan.preset or record.get("preset"),
        )
        if config_text := plan.interim_config_text if folder.has_results else plan.config_text:
            write_atomically(folder.config, config_text.encode())
        tables = [
            dataclasses.replace(table, name=f"{index}/{table.name}")
            for index in range(count)
            for table in plan.algo.tables()
        ]
        reverb = None if plan.embedded_tables else KeptServer(tables, folder.logs / "reverb.log")
        if reverb:
            stack.callback(reverb.stop)
        identity = plan.identity.to_listen_on(listen, folder.secrets)
        directory = plan.pbt.directory or str(folder.path.absolute())
        shared = dataclasses.replace(plan, pbt=plan.pbt.model_copy(update={"directory": directory}))
        yield [
            (
                dataclasses.replace(
                    as_member(shared, index),
                    listen=addresses[index],
                    metrics=None if index else plan.metrics,
                    identity=identity,
                    name=f"{folder.path.absolute().name}, member {index}",
                    reverb=(reverb, f"{index}/") if reverb else None,
                ),
                RunFolder(folder.members / str(index)),
            )
            for index in range(count)
        ]


def overall_status(learners: Sequence[Learner]) -> dict[str, Any]:
    """The best member's status, with steps, updates and speed summed over all members."""
    each = [learner.status() for learner in learners]
    best = max(each, key=lambda s: (s["pbt"]["score"] is not None, s["pbt"]["score"] or 0))
    totals = {key: sum(status[key] for status in each) for key in _TOTALS}
    return best | totals | {"eval": _overall_evaluation([status["eval"] for status in each])}


def _overall_evaluation(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """The highest of the members' last results, with their steps and counts summed."""
    if not any(each):
        return {}
    results = [own for own in each if "return_mean" in own]
    overall = max(results, key=lambda own: own["return_mean"], default={})
    bests = [own["best_return"] for own in each if own.get("best_return") is not None]
    summed = [key for key in _EVALUATION_TOTALS if any(key in own for own in each)]
    totals = {key: sum(own.get(key, 0) for own in each) for key in summed}
    return overall | totals | {"best_return": max(bests, default=None)}


def _sharing_torch(plan: Plan) -> contextlib.AbstractContextManager[object]:
    """Or one member that trains here would take another's settings for the caller's."""
    if plan.ranks:
        return contextlib.nullcontext()
    from onstage_learner.models.torch_state import torch_set_up

    return torch_set_up(plan.threads)


def run_all(
    learners: Sequence[Learner],
    jobs: Sequence[Job],
    folder: RunFolder,
    stop: threading.Event,
    shares_cores: bool,
) -> dict[str, float]:
    """Runs each learner on a thread. A failure stops the others only if it is due to bad input.

    All of them end once one has reached `run.stop_at_return`. Returns the evaluation of the policy
    that is the population's result, if it has one.

    Args:
        shares_cores: whether all the actors are simulators on this machine.
    """
    first, starts = learners[0], folder.read_record()["starts"]
    folder.write_record(listen=str(first.address), metrics=str(first.web_address))
    metrics, failures = MetricsLog(folder, starts), list[BaseException]()
    with _sharing_torch(first.plan), ThreadPoolExecutor(len(learners)) as pool:
        running = {index: pool.submit(job.run) for index, job in enumerate(jobs)}
        try:
            report_at = 0.0
            while running:
                if time.monotonic() >= report_at:
                    report_at = time.monotonic() + 1
                    metrics.write(overall_status(learners))
                    if shares_cores:
                        retire_laggards([learners[index] for index in running])
                time.sleep(0.1)
                if any(learner.goal.is_reached for learner in learners):
                    for learner in learners:
                        learner.end()
                for index in [index for index, job in running.items() if job.done()]:
                    error, member = running.pop(index).exception(), learners[index].state.member
                    jobs[index].processes.close()
                    if isinstance(error, InputError) and not (member and member.state()["changes"]):
                        raise error
                    if error:
                        failures.append(error)
                        log.warning("Member %d has failed, and the others go on: %s", index, error)
        finally:
            if running:
                stop.set()
    if len(failures) == len(learners):
        raise failures[0]
    metrics.write(overall_status(learners), is_last=True)
    if any(learner.state.progress.updates for learner in learners):
        write_atomically(folder.config, first.plan.config_text.encode())
        assert first.state.member is not None
        if best := best_entry(first.state.member.entries.path.parents[1]):
            write_atomically(folder.policy, PolicyData.read(best[0]).to_bytes())
            settings = ", ".join(f"{key}={value:.4g}" for key, value in best[1].settings.items())
            log.info("Member %s is the best, with %s.", best[0].parent.name, settings)
            if first.plan.run.eval_steps:
                return Checkpoint.read(best[0]).evaluation
    return {}
