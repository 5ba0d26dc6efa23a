"""Where a run's snippets come in: the learner's own gateway and store, and any shards."""

import contextlib
import threading
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from onstage_learner.plan import Plan
from onstage_learner.server.actor_registry import ActorRegistry
from onstage_learner.server.service import LearnerService
from onstage_learner.server.snippet_accounting import CAUSES
from onstage_protos.data.specs import EnvSpec
from onstage_replay.archive import Archive
from onstage_replay.gateway import DROP_CAUSES, Gateway
from onstage_replay.sharding.shard_link import ShardLink
from onstage_replay.sharding.sharded import ShardedStore
from onstage_replay.store import Store

ALL_CAUSES = (*DROP_CAUSES, *CAUSES)
_SETTLE_SECONDS = 0.1


class Intake:
    """Starts Reverb and the links to the shards. They end when `stack` closes."""

    def __init__(
        self,
        plan: Plan,
        service: LearnerService,
        registry: ActorRegistry,
        log_file: Path,
        stop: threading.Event,
        stack: contextlib.ExitStack,
    ) -> None:
        tables = plan.algo.tables()
        sharded = [table for table in tables if table.can_be_sharded and plan.shards]
        local = [table for table in tables if table not in sharded]
        seed = [plan.run.seed, 2] if plan.run.lockstep else None
        self.store = Store(local, log_file, seed, plan.reverb, plan.embedded_tables)
        stack.callback(self.store.close)
        self.gateway = Gateway(self.store, service.admit)
        self._links = [ShardLink(*shard, service.identity, stop) for shard in plan.shards.items()]
        for link in self._links:
            stack.callback(link.close)
        self.shards = ShardedStore(sharded, self._links, self.store) if plan.shards else None
        service.shards = self.shards
        self._service = service
        self._accounting = service.accounting
        self._lock = threading.Lock()
        self._registry, self._stop = registry, stop
        self._lockstep, self._device_table = plan.run.lockstep, plan.orders.device_table
        self._archives: dict[str, Archive] = {}
        service.spool_kept = self.spool_kept

        self._counts = Counter[str]()
        self.settle_accounts()
        closed = threading.Event()
        threading.Thread(target=self._keep_settling, args=(closed,), daemon=True).start()
        stack.callback(closed.set)

    def restore(
        self,
        folder: Path,
        spec: EnvSpec,
        dtype: np.dtype[Any],
        task: str,
        former_tasks: Sequence[str],
    ) -> int:
        """Fills the tables that are saved. Returns the steps in them."""
        steps = 0
        sharded = self.shards.tables if self.shards else {}
        for table in (self.store.tables | sharded).values():
            if table.saved:
                path = folder if table.can_be_sharded else folder / table.name
                archive = Archive(path, table.max_size, spec, dtype, task, self._stop, former_tasks)
                steps += (self.shards or self.store).restore(table.name, archive, self.check_memory)
                self._archives[table.name] = archive
        if archive_of_devices := self._archives.get(self._device_table):
            self.gateway.spools |= archive_of_devices.spools
        return steps

    def check_memory(self) -> None:
        """Raises InputError if images compress so little that replay would outgrow memory."""
        if footprints := self.store.footprints():
            service = self._service
            assert service.spec is not None
            unsaved = sum(archive.unsaved_bytes for archive in self._archives.values())
            service.memory.check_replay(service.spec, footprints, unsaved)

    def save(self) -> None:
        """Raises OSError if the disk refuses."""
        for archive in self._archives.values():
            archive.save()

    def spool_kept(self, spool: int) -> int:
        """The number below which a device's snippets will never be needed again."""
        archive = self._archives.get(self._device_table)
        return (archive or self.gateway).spools.get(spool, 0)

    def steps(self) -> int:
        """Env steps that the gateways have accepted."""
        return self.gateway.steps + sum(link.counts()["steps"] for link in self._links)

    def counts(self) -> dict[str, int]:
        """What has become of the snippets, as of the last `settle_accounts`."""
        return self._counts

    def settle_accounts(self) -> None:
        """Collects the gateways' counts, and writes off the snippets that will never arrive."""
        counts = Counter[str]()
        with self._lock:
            caught_up = all(link.caught_up for link in self._links)
            reports = [self.gateway.report(), *(link.report() for link in self._links)]
            for gateway_counts, taken in reports:
                counts.update(gateway_counts)
                self._accounting.record_taken(taken)
            if caught_up:
                # In lockstep a batch would wait for ever for what was written off.
                written_off = self._accounting.settle(self._registry.states, patient=self._lockstep)
                self.gateway.write_off(written_off)
                for link in self._links:
                    link.written_off = written_off
            counts.update(self._accounting.counts())
            self._counts = counts

    def _keep_settling(self, closed: threading.Event) -> None:
        # Settling takes time for each actor, and many actors report seldom.
        while not closed.wait(max(_SETTLE_SECONDS, self._registry.heartbeat_interval() / 4)):
            self.settle_accounts()

    def table_sizes(self) -> dict[str, int]:
        return (self.shards or self.store).recent_sizes()

    def shard_states(self) -> dict[str, str]:
        return {str(link.address): "up" if link.up else "down" for link in self._links}
