"""`fourier-beam run`: events in; predictions, metrics, checkpoints and a report out."""

import logging
import math
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from fourier_beam.models.device import torch_device
from fourier_beam.models.errors import UsageError
from fourier_beam.models.scoring.summary import summarise, too_old_warning
from fourier_beam.models.spec import Spec
from fourier_beam.models.storage.checkpoint import require_fit
from fourier_beam.operators.chunks import Chunk
from fourier_beam.operators.files.source import ReadInOrder
from fourier_beam.operators.files.survey import Files, Survey
from fourier_beam.operators.sink import WriteReports
from fourier_beam.operators.trainers import MarkedTrainer
from fourier_beam.pipelines import terminal
from fourier_beam.pipelines.beam import in_process, running
from fourier_beam.pipelines.options import Job, over
from fourier_beam.pipelines.output import REPORT_FILE, SUMMARY_FILE, Output
from fourier_beam.pipelines.report.page import render

# Without --checkpoint-cycles, a file is checkpointed about this often, whatever time it spans.
_CHECKPOINTS = 24
_log = logging.getLogger("fourier_beam")


def run(job: Job, given: dict[str, Any], options: PipelineOptions) -> None:
    output = Output(job.require_output())
    stored = output.store.spec() if job.resume and output.store.numbers() else None
    spec = over(stored, given) if stored else Spec(**given)
    if stored:
        require_fit(stored, spec)
    elif not job.resume and not job.overwrite and output.holds_results():
        raise UsageError(
            f"{output.path} holds another run; give --resume to go on with it, "
            "--overwrite to replace it, or another --output"
        )
    if in_process(options):
        torch_device(spec)
    survey = Survey.of(Files.open(job.input, spec, job.encoding), spec, stored)
    terminal.show_inferred(spec, survey.spec)
    with output.locked():
        if job.overwrite or not (job.resume or output.holds_results()):
            output.clear()
        number = output.claim(survey.spec, survey.fingerprint)
        _train(survey, output, number, options)
        _conclude(survey.spec, output)


def _train(survey: Survey, output: Output, number: int, options: PipelineOptions) -> None:
    spec = survey.spec
    cycles = spec.checkpoint_cycles or max(math.ceil(survey.cycles / _CHECKPOINTS), 1)
    trainer = MarkedTrainer(spec, cycles, output.path if output.store.numbers() else None)
    with terminal.progress(output.owner, survey.rows), running(options) as pipeline:
        (
            pipeline
            | "Read" >> ReadInOrder(survey, cycles, number)
            | "Learn" >> beam.ParDo(trainer).with_input_types(tuple[int, Chunk])
            | "Write" >> beam.ParDo(WriteReports(output.path, output.owner))
        )


def _conclude(spec: Spec, output: Output) -> None:
    shards = output.store.load_all(spec)
    summary = summarise(spec, shards)
    if not summary["predicted"]:
        # Nothing was learned, so the folder is free for the corrected command.
        output.clear(keep=("rejected",))
        raise UsageError(terminal.nothing_usable(summary["rejected_by_reason"], output.path))
    output.folder.write(REPORT_FILE, render(spec, shards).encode())
    # Written last: it marks the input as done.
    output.write_json(SUMMARY_FILE, summary)
    if warning := too_old_warning(spec, shards):
        _log.warning("%s", warning)
    if rejected := sum(shard.progress.rejected_in_input for shard in shards):
        if not any(shard.progress.usable_in_input for shard in shards):
            raise UsageError(terminal.nothing_usable(summary["rejected_by_reason"], output.path))
        reason = next(iter(summary["rejected_by_reason"]))
        _log.warning("rejected %s rows, most often: %s. See rejected/", f"{rejected:,}", reason)
    terminal.show_result(spec, shards, summary, output.path)
