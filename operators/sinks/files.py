"""Reports into an output folder. The checkpoint is the commit.

A part is named after the first report in it, and is closed before a checkpoint is written. So the
parts that a checkpoint does not cover are exactly those with a higher number.
"""

import functools
import json
import weakref
from collections.abc import Callable

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.learning.chunks import Report
from fourier_beam.operators.sinks import fence
from fourier_beam.operators.sinks.background import Background
from fourier_beam.operators.sinks.heartbeat import Heartbeat
from fourier_beam.operators.sinks.job_file import JOB_FILE
from fourier_beam.operators.sinks.merging import merge_old_parts, remove_parts
from fourier_beam.operators.sinks.onnx_exporter import OnnxExporter
from fourier_beam.operators.sinks.parts import DATA_SETS, Part, part_name
from fourier_beam.operators.storage import open_folder

_CHECKPOINTS_TO_A_MERGE = 10


class FolderSink:
    """Writes while the next chunk is learned. `written` is called with each report on the disk.

    With `beats`, the sink that writes the first shard shows that the job is alive while it exists.
    With `merges`, old parts are merged. With `exports_onnx`, model.onnx follows the checkpoints.
    """

    def __init__(
        self,
        path: str,
        owner: str,
        queued: int = 2,
        beats: bool = False,
        merges: bool = False,
        exports_onnx: bool = False,
        written: Callable[[Report], None] = lambda _: None,
    ) -> None:
        self._merges = merges
        self._exporter = OnnxExporter(path, owner) if exports_onnx else None
        self._folder, self._owner, self._written = open_folder(path), owner, written
        self._parts: dict[tuple[int, str], Part] = {}
        self._thread, self._beats = Background(queued), beats

    def write(self, report: Report | None) -> None:
        self._thread.submit(None)
        if report and self._beats and report.shard == 0:
            self._beats = False
            weakref.finalize(self, Heartbeat(self._folder).stop)
        if report:
            for own in [report] if report.for_folder is None else report.for_folder:
                self._thread.submit(functools.partial(self._write, own, report.epoch))

    def flush(self) -> None:
        self._thread.wait()
        while self._parts:
            self._parts.popitem()[1].close()

    def _write(self, report: Report, epoch: int) -> None:
        folder, shard = self._folder, report.shard
        if epoch:
            folder = folder.fenced(
                functools.partial(_require_hold, folder, self._owner, shard, epoch)
            )
        if report.rewind is not None:
            _require_hold(self._folder, self._owner)
            fence.take_over(self._folder, shard, epoch)
            remove_parts(folder, shard, report.number)
            Store(folder).tidy(shard, report.rewind, [report.spared])
        for data_set in DATA_SETS:
            if (table := getattr(report, data_set)) is not None:
                if (key := (shard, data_set)) not in self._parts:
                    self._parts[key] = Part(folder, part_name(data_set, shard, report.number))
                self._parts[key].add(table)
        if report.checkpoint:
            _require_hold(self._folder, self._owner)
            for data_set in DATA_SETS:
                if part := self._parts.pop((shard, data_set), None):
                    part.close()
            Store(folder).write(report.checkpoint)
            if self._exporter:
                self._exporter.note_checkpoint()
            if self._merges and not report.checkpoint.number % _CHECKPOINTS_TO_A_MERGE:
                merge_old_parts(folder, shard)
        self._written(report)


def _require_hold(folder: Folder, owner: str, shard: int = 0, epoch: int = 0) -> None:
    if json.loads(folder.read(JOB_FILE))["owner"] != owner:
        raise UsageError(f"another job has taken over {folder.path}, so this one stops")
    if epoch:
        fence.require_newest(folder, shard, epoch)
