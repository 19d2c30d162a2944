"""`fourier-beam predict`: score files by a checkpoint, and learn nothing."""

import json
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.encoding import require_fit
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.formats.reader import Reader
from fourier_beam.operators.learning.metrics.baseline import task_for_one_value
from fourier_beam.operators.learning.metrics.holdout import Holdout
from fourier_beam.operators.learning.scores import figures_of, gain_entry, group_figures
from fourier_beam.operators.learning.summary import lacking_baseline_warning
from fourier_beam.operators.scoring.scorer import no_model_warning, scorer_of
from fourier_beam.operators.sinks.job_file import SUMMARY_FILE
from fourier_beam.operators.sinks.parts import Part, part_name
from fourier_beam.operators.sources.files.survey import Files, parsed_blocks
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.storage import open_folder
from fourier_beam.pipelines import terminal
from fourier_beam.pipelines.beam import beam_options, running
from fourier_beam.pipelines.options import given_settings, over
from fourier_beam.pipelines.output import Output
from fourier_beam.pipelines.report import words

# Beside the reasons for rejecting a row, the names under which rows are counted.
_SCORED, _NO_MODEL = "", "no model"
_SUMS = "\0"  # Starts the names of the sums that metrics are made from.


class _ScoreFile(beam.DoFn):
    """A part per input file, so a retry only writes the same part again."""

    def __init__(self, spec: Spec, checkpoint: str, output: str, as_text: list[str]) -> None:
        self._spec, self._checkpoint = spec, checkpoint
        self._output, self._as_text = output, as_text

    def setup(self) -> None:
        self._scorer = scorer_of(Store.at(self._checkpoint, open_folder), self._spec)

    def process(self, numbered: tuple[int, Reader]) -> Iterator[tuple[str, Any]]:
        """Yields sums: of predictions, of null ones, of rejected rows by reason, and of metrics."""
        number, reader = numbered
        folder = open_folder(self._output)
        predictions, rejects = (
            Part(folder, part_name(name, 0, number)) for name in ("predictions", "rejected")
        )
        counts: Counter[str] = Counter()
        # Labels that a run joined can only be in the rows here.
        spec = self._spec.replace(labels_in_rows=True) if self._spec.joins else self._spec
        holdout = Holdout(spec)
        parser = self._scorer.parser(spec)
        for (events, rejected), _ in parsed_blocks(reader, parser, self._as_text):
            if len(events):
                scored, values = self._scorer.score_with_values(events)
                predictions.add(scored)
                counts[_NO_MODEL] += scored["prediction"].null_count
                has_model = scored["prediction"].is_valid().to_numpy()
                holdout.add(events[has_model], values[has_model])
            if rejected.num_rows:
                rejects.add(rejected)
            counts[_SCORED] += len(events)
            counts.update(rejected["reason"].to_pylist())
        predictions.close()
        rejects.close()
        yield from counts.items()
        yield from ((_SUMS + name, sums) for name, sums in holdout.sums().items())


def _write_summary(totals: dict[str, Any], path: str, spec: Spec) -> None:
    sums = {
        name.removeprefix(_SUMS): total for name, total in totals.items() if name.startswith(_SUMS)
    }
    reasons = Counter({name: total for name, total in totals.items() if not name.startswith(_SUMS)})
    predicted = reasons.pop(_SCORED, 0)
    no_model = reasons.pop(_NO_MODEL, 0)
    summary = {
        "events": predicted + reasons.total(),
        "predicted": predicted,
        "learned": 0,
        "skipped": 0,
        "rejected": reasons.total(),
        "late": 0,
        "no_model": no_model,
        "rejected_by_reason": dict(reasons.most_common()),
    }
    Output(path).write_json(
        SUMMARY_FILE, summary | _scores(spec, sums) | {"settings": spec.to_dict()}
    )


def _scores(spec: Spec, sums: dict[str, np.ndarray]) -> dict[str, Any]:
    """From `Holdout.sums`. There are none unless some rows have labels."""
    (metrics,) = figures_of(spec.objective, sums["sums"], sums["by_value"])
    if not metrics["labelled"]:
        return {}
    if spec.group:
        metrics |= group_figures(*sums["groups"])
    scores = {"loss_name": spec.objective.loss_name, "metrics": metrics}
    if spec.baseline:
        one_block = sums["baseline_sums"][None]
        gain = gain_entry(task_for_one_value(spec), one_block, sums["baseline_by_value"])
        del gain["verdict"], gain["interval"]  # They need sums by stretch of time.
        lacking = metrics["labelled"] - gain["model"]["labelled"]
        scores["gains"] = {"baseline": gain | {"column": spec.baseline, "lacking": lacking}}
    return scores


def _show_scores(spec: Spec, summary: dict[str, Any]) -> None:
    metrics = summary["metrics"]
    print(f"On the {metrics['labelled']:,} rows with a label: {_in_words(spec, metrics)}")
    if not spec.baseline:
        return
    gain = summary["gains"]["baseline"]
    compared = gain["model"]["labelled"]
    if warning := lacking_baseline_warning(spec, gain["lacking"], compared):
        log.warning("%s", warning)
    if compared:
        print(f"On the {compared:,} of them that have {spec.baseline}:")
        print(f"  the model: {_in_words(spec, gain['model'])}")
        print(f"  {spec.baseline}: {_in_words(spec, gain['rival'])}")


def _in_words(spec: Spec, figures: dict[str, Any]) -> str:
    titles = words.labels(spec)
    shown = [(titles[name], value) for name, value in figures.items() if name in titles]
    return ", ".join(f"{title} {value:.4g}" for title, value in shown if value is not None)


def main(arguments: Namespace, beam_flags: list[str]) -> None:
    (job, given), checkpoint = given_settings(arguments), arguments.checkpoint
    options = beam_options(beam_flags)
    store = Store.at(checkpoint, open_folder)
    stored = store.spec()
    spec = over(stored, given)
    require_fit(stored, spec, ["keep"])
    scorer_of(store, spec)  # So that a damaged checkpoint stops the launch, and not a worker.
    output = Output(job.require_output())
    if output.store.numbers():
        raise UsageError(f"{output.path} holds a trained run; give predict another --output")
    if output.holds_results() and not job.overwrite:
        raise UsageError(f"{output.path} holds results; give --overwrite or another --output")
    files = Files.open(job.input, spec, job.encoding, labelled=False)
    output.files.require_apart([reader.file.path for reader in files.readers])
    output.files.require_no_clash(["predictions", "rejected"], [SUMMARY_FILE])
    spec = files.settle_spelling(spec, stored)
    unreadable_time = files.unreadable_time(spec)
    with output.locked():
        output.clear()
        output.folder.make("rejected")
        with running(options) as pipeline:
            (
                pipeline
                | "Files" >> beam.Create(list(enumerate(files.readers, 1)))
                | "Score" >> beam.ParDo(_ScoreFile(spec, checkpoint, output.path, files.as_text))
                | "Count" >> beam.CombinePerKey(sum)
                | "Gather" >> beam.combiners.ToDict()
                | "Summary" >> beam.Map(_write_summary, output.path, spec)
            )
        summary = json.loads(output.folder.read(SUMMARY_FILE))
        if not summary["predicted"]:
            output.clear(keep=("rejected",))
            raise UsageError(terminal.nothing_usable(summary, output.path, unreadable_time))
    if summary["rejected"]:
        log.warning("%s", terminal.some_rejected(summary["rejected"], summary, unreadable_time))
    if summary["no_model"]:
        log.warning("%s", no_model_warning(spec, summary["no_model"]))
    if "metrics" in summary:
        _show_scores(spec, summary)
    print(f"{summary['predicted']:,} predictions are in {output.path}/predictions")
