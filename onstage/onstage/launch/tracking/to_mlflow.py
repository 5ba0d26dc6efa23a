"""A run in MLflow. Its own variables, such as MLFLOW_TRACKING_URI, say where it goes."""

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence

import mlflow
from mlflow.entities import Metric, Param

from onstage.launch.tracking.trackers import TrackedRun
from onstage_learner.monitoring.scalars import Point
from onstage_protos.runtime.file_lock import file_lock
from onstage_protos.runtime.folders import state_folder
from onstage_protos.runtime.settings import dotted

_ID_TAG = "onstage.run_id"
_LONGEST_NAME = 240
_LONGEST_VALUE = 6000


class MlflowRun:
    def __init__(self, run: TrackedRun) -> None:
        uri = mlflow.get_tracking_uri()
        # Runs that start together would otherwise all lay out the same new database.
        lock = file_lock(state_folder() / "mlflow.lock")
        with lock if uri.startswith("sqlite") else contextlib.nullcontext():
            self._client = mlflow.MlflowClient()
            experiment = self._find_experiment()
        earlier = self._client.search_runs([experiment], f"tags.`{_ID_TAG}` = '{run.id}'")
        if earlier:
            tracked = earlier[0]
            self._client.update_run(tracked.info.run_id, "RUNNING")
        else:
            tracked = self._client.create_run(experiment, tags={_ID_TAG: run.id}, run_name=run.name)
        self._id = tracked.info.run_id
        self._client.log_batch(self._id, params=list(_new_params(run, tracked.data.params)))
        self.whereabouts = f"run {self._id}, in {uri}"

    def _find_experiment(self) -> str:
        if given := os.environ.get("MLFLOW_EXPERIMENT_ID"):
            return given
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "onstage"
        found = self._client.get_experiment_by_name(name)
        return found.experiment_id if found else self._client.create_experiment(name)

    def log(self, points: Sequence[Point]) -> None:
        now = round(1000 * time.time())
        metrics = [
            Metric(_allowed(name), value, now, point.env_steps)
            for point in points
            for name, value in point.values.items()
        ]
        self._client.log_batch(self._id, metrics)

    def finish(self, failed: bool) -> None:
        self._client.set_terminated(self._id, "FAILED" if failed else "FINISHED")


def _new_params(run: TrackedRun, logged: Mapping[str, str]) -> Iterator[Param]:
    """MLflow never changes a parameter, so a resumed run's other value goes under `start-N.`."""
    for name, value in dotted(run.config).items():
        name = _allowed(name)
        text = (value if isinstance(value, str) else json.dumps(value))[:_LONGEST_VALUE]
        if name not in logged:
            yield Param(name, text)
        elif logged[name] != text:
            yield Param(f"start-{run.start}.{name}", text)


def _allowed(name: str) -> str:
    """An env names its own metrics, and MLflow takes only names that are plain relative paths."""
    parts = re.sub(r"[^\w./: -]", "_", name)[:_LONGEST_NAME].split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts)
