"""A run on files."""

import math

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.events.alarm_log import BackfillLog
from fourier_beam.operators.learning.policy import BYTES_PER_EVENT, SMALL_BYTES, CheckpointPolicy
from fourier_beam.operators.learning.shard import past_of
from fourier_beam.operators.learning.summary import too_old_warning
from fourier_beam.operators.sources import stopping
from fourier_beam.operators.sources.files.source import FileSource
from fourier_beam.operators.sources.files.survey import Files, Survey
from fourier_beam.operators.spec import Limits, Spec
from fourier_beam.operators.transforms.backfill import LearnFromFiles
from fourier_beam.pipelines import terminal
from fourier_beam.pipelines.beam import detached, in_process, running
from fourier_beam.pipelines.cautions import model_bytes, warn_of
from fourier_beam.pipelines.conclusion import Conclusion, conclude_after
from fourier_beam.pipelines.launch import Launch
from fourier_beam.pipelines.local import run_here
from fourier_beam.pipelines.sinks import write_reports

# Without --checkpoint-cycles, a file is checkpointed about this often, whatever time it spans.
_CHECKPOINTS = 24


def backfill(launch: Launch) -> None:
    job, labels = launch.job, launch.label_files()
    spec = labels.settle(launch.spec) if labels else launch.spec
    files = Files.open(job.input, spec, job.encoding)
    survey = Survey.of(files, spec, launch.stored)
    terminal.show_inferred(launch.spec, survey.spec)
    if not launch.stored:
        warn_of(launch.spec, files, survey)
    if not survey.rows and job.overwrite and launch.output.holds_results():
        example = f", such as {survey.unreadable_time!r}" if survey.unreadable_time else ""
        raise UsageError(f"no row has a readable time{example}, so the earlier run is kept")
    with launch.holding():
        fingerprint = survey.fingerprint + (labels.survey.fingerprint if labels else "")
        number, spec = launch.claim(survey.spec, fingerprint), survey.spec
        past = past_of(list(launch.output.shards.values()))
        survey, stray = survey.after(past), survey.strays.remembered(past)
        cycles = spec.checkpoint_cycles or _cycles_between_checkpoints(survey, files)
        train = _train_with_beam if launch.uses_beam else _train_here
        train(launch, FileSource(survey, labels, cycles, stray), number)
        if stopping.requested.is_set():
            raise KeyboardInterrupt
        if not detached(launch.options):
            _conclude(launch, spec, survey.unreadable_time)


def _cycles_between_checkpoints(survey: Survey, files: Files) -> int:
    """One shard passes over checkpoints by its real size. Several agree on an estimate."""
    count = float(_CHECKPOINTS)
    if (shards := survey.spec.shard_count) > 1:
        spare = model_bytes(survey, files) - shards * SMALL_BYTES
        count = min(count, BYTES_PER_EVENT * survey.rows / max(spare, 1))
    return max(math.ceil(survey.cycles / max(count, 1)), 1)


def _train_here(launch: Launch, source: FileSource, number: int) -> None:
    spec = source.survey.spec
    sparing = spec.shard_count == 1
    policy = CheckpointPolicy(spec.only(Limits), source.cycles, sparing=sparing)
    with terminal.progress(source.survey.rows) as watch:
        driver = launch.driver(spec, number, policy)
        run_here(source, driver, launch.sinks(), watch=watch, log_alarms=BackfillLog().write)


def _train_with_beam(launch: Launch, source: FileSource, number: int) -> None:
    path = launch.output.path
    launch.output.shards = {}  # Each walk loads its own, and they may be large.
    with running(launch.options) as pipeline:
        reports = pipeline | "Backfill" >> LearnFromFiles(source, path, number)
        written = write_reports(reports, launch.sinks())
        if not in_process(launch.options):  # There the launcher does, unless the job is stopped.
            conclude_after(written, launch.output, source.survey.spec)


def _conclude(launch: Launch, spec: Spec, unreadable_time: str | None) -> None:
    output = launch.output
    _, shards, summary = conclusion = Conclusion.of(output, spec)
    if not summary["predicted"] and not summary["skipped"] and not launch.stored:
        # Nothing was learned, so the folder is free for the corrected command.
        output.clear(keep=("rejected",))
        raise UsageError(terminal.nothing_usable(summary, output.path, unreadable_time))
    if in_process(launch.options):
        conclusion.write(output)
    if warning := too_old_warning(spec, shards):
        log.warning("%s", warning)
    if rejected := sum(shard.progress.rejected_in_input for shard in shards):
        if not any(shard.progress.usable_in_input for shard in shards):
            raise UsageError(terminal.nothing_usable(summary, output.path, unreadable_time))
        log.warning("%s", terminal.some_rejected(rejected, summary, unreadable_time))
    if (labels := summary.get("labels")) and labels["received"] and not labels["joined"]:
        log.warning("no label met its event; check how both spell --id, and --label-timeout")
    terminal.show_result(spec, shards, summary, output.path)
