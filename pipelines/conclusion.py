"""The summary and the report of a run that has ended, from its checkpoints."""

from typing import Any, NamedTuple

import apache_beam as beam

from fourier_beam.models.errors import log
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import Shard, load_shards
from fourier_beam.operators.learning.summary import summarise
from fourier_beam.operators.scoring.export import MODEL_FILE
from fourier_beam.operators.sinks.job_file import SUMMARY_FILE
from fourier_beam.operators.sinks.onnx_exporter import export_last
from fourier_beam.operators.sources.files.staging import PARSED
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.output import Output
from fourier_beam.pipelines.own_files import REPORT_FILE
from fourier_beam.pipelines.report.page import render


class Conclusion(NamedTuple):
    spec: Spec
    shards: list[Shard]
    summary: dict[str, Any]

    @classmethod
    def of(cls, output: Output, spec: Spec) -> "Conclusion":
        """It loads every shard, so the caller should have let go of those that it trained."""
        shards = load_shards(output.store, spec.replace(device="cpu"))
        shards, _ = ShardDriver(shards).caught_up(in_place=True)
        return cls(spec, shards, summarise(spec, shards))

    def write(self, output: Output) -> None:
        output.files.remove([PARSED])
        try:
            output.files.require_no_clash((), [REPORT_FILE])
            page = render(self.spec, self.shards, self.summary)
            output.folder.write(REPORT_FILE, page.encode())
        except Exception as error:  # A report is never worth the run.
            log.warning("report.html was not written, but the other results are whole: %s", error)
        output.files.require_no_clash((), [SUMMARY_FILE])
        if output.exports_onnx:
            try:
                export_last(output.folder)
            except Exception as error:  # Nor is an export, which `export` can make later.
                log.warning("%s was not exported: %s", MODEL_FILE, error)
        # Written last: it marks the input as done.
        output.write_json(SUMMARY_FILE, self.summary)


def conclude_after(written: beam.PCollection, output: Output, spec: Spec) -> None:
    """Add a step to a pipeline that concludes the run once its sink is done."""
    is_written = beam.pvalue.AsList(written)
    conclude = beam.Map(_conclude_on_a_worker, output.path, output.exports_onnx, spec, is_written)
    written.pipeline | beam.Impulse() | "Conclude" >> conclude


def _conclude_on_a_worker(
    _: bytes, path: str, exports_onnx: bool, spec: Spec, written: list[None]
) -> None:
    """`written` is a side input, so that this waits for the sink."""
    output = Output(path, exports_onnx)
    Conclusion.of(output, spec).write(output)
