"""metrics.jsonl and TensorBoard events."""

import contextlib
import json
import logging
import time
from collections.abc import Mapping
from typing import Any

from onstage_learner.checkpoint.run_folder import RunFolder
from onstage_learner.monitoring.scalars import Point, Scalars
from onstage_protos.runtime.atomic import append_line

log = logging.getLogger("onstage.learner")


def flatten(status: Mapping[str, Any], prefix: str = "") -> dict[str, float | None]:
    """The numbers in a status, with nested names joined by `/`."""
    flat: dict[str, float | None] = {}
    for name, value in status.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}/")
        elif value is None or isinstance(value, int | float):
            flat[prefix + name] = value
    return flat


class MetricsLog:
    """Only appends. On a full disk lines are lost, and the run goes on."""

    def __init__(self, folder: RunFolder, start: int) -> None:
        self._lines = folder.metrics
        self._events = folder.tensorboard / f"events.out.tfevents.{int(time.time())}.{start}"
        self._failing = False
        self._scalars = Scalars()
        self._has_header = False

    def write(self, status: Mapping[str, Any], is_last: bool = False) -> dict[str, float | None]:
        """Returns the line's metrics."""
        row = flatten(status)
        try:
            append_line(self._lines, json.dumps(row))
            points = list(self._scalars.points(row))
            if is_last:
                points += self._scalars.last_points()
            for point in points:
                self._append_event(point)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.warning("Can't write the metrics: %s. Training goes on.", error.strerror)
            self._failing = True
        return row

    def _append_event(self, point: Point) -> None:
        # Not TensorBoard's own writer, which imports TensorFlow wherever it finds it.
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        events = [Event(wall_time=time.time(), step=point.env_steps)]
        for tag, value in point.values.items():
            events[0].summary.value.add(tag=tag, simple_value=value)
        if not self._has_header:
            events.insert(0, Event(wall_time=time.time(), file_version="brain.Event:2"))
        with contextlib.closing(RecordWriter(self._events.open("ab"))) as writer:
            for event in events:
                writer.write(event.SerializeToString())
        self._has_header = True
