"""Event files under RUNS/tensorboard, in a folder for each curve."""

import contextlib
import time
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from evalharness.results.files import folder_name
from evalharness.run.trackers.curve import Curve


def write(curve: Curve, runs: Path, may_join: bool) -> None:
    folder = runs / "tensorboard" / folder_name(curve.name, curve.id[:6])
    with contextlib.closing(EventFileWriter(str(folder))) as writer:
        for step, metrics in curve.points:
            values = [{"tag": name, "simple_value": value} for name, value in metrics.items()]
            writer.add_event(Event(wall_time=time.time(), step=step, summary={"value": values}))
