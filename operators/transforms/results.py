"""What FourierLearn gives: its reports, as a PCollection for each kind of row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.timestamp import Timestamp

from fourier_beam.operators.checkpoints.encoding import Checkpoint
from fourier_beam.operators.learning.chunks import Report
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.transforms.feeds import Feed

_SLICE_ROWS = 1024  # Made into dicts at a time. Many more would set off the garbage collector.
_ATTRIBUTE = "fourier_beam_learning"


class _Released(NamedTuple):
    predictions: beam.PCollection
    metrics: beam.PCollection
    checkpoints: beam.PCollection
    rejected: beam.PCollection


class LearnResult(_Released):
    """Dicts with the columns of the output folders, and checkpoints for `save_checkpoint`.

    It unpacks into four fields. The others are reached by name alone.
    """

    alarms: beam.PCollection
    forecasts: beam.PCollection  # A forecaster's, in each cycle of an unbounded input.


@dataclass
class Learning:
    """What a FourierLearn has to tell WriteResults. Each of its outputs carries it."""

    spec: Spec
    resume: str | None
    reports: beam.PCollection
    event_feeds: list[Feed]
    label_feeds: list[Feed]
    has_other_sources: bool
    is_written: bool = False

    @property
    def name(self) -> str:
        return str(self.reports.producer.full_label)

    @property
    def dofn(self) -> Any:
        """The one in the graph, since a ParDo keeps a copy."""
        return self.reports.producer.transform.dofn

    @property
    def feeds(self) -> list[Feed]:
        return [*self.event_feeds, *self.label_feeds]

    def attach(self, collection: beam.PCollection) -> None:
        setattr(collection, _ATTRIBUTE, self)

    @staticmethod
    def of(collection: object) -> "Learning | None":
        return getattr(collection, _ATTRIBUTE, None)


def split(learning: Learning, batches: bool) -> LearnResult:
    further = ["alarms", "forecasts"] if learning.spec.job_kind.writes_forecasts else ["alarms"]
    names = [*LearnResult._fields, *further]
    splitter = _Split(_Rows(batches, names))
    outputs = learning.reports | "Split" >> splitter.with_outputs(*names)
    splitter.learning = learning
    splitter.outputs = {name: outputs[name] for name in names}
    learning.attach(learning.reports)
    row_type = pa.Table if batches else beam.typehints.Dict[str, Any]
    for name in names:
        outputs[name].element_type = Checkpoint if name == "checkpoints" else row_type
        outputs[name].is_bounded = learning.reports.is_bounded
        learning.attach(outputs[name])
    result = LearnResult(*(outputs[name] for name in LearnResult._fields))
    for name in further:
        setattr(result, name, outputs[name])
    return result


def by_name(result: LearnResult) -> dict[str, beam.PCollection]:
    """Its four fields, and the outputs that are attributes alone."""
    return result._asdict() | vars(result)


class _Split(beam.ParDo):
    """Before WriteResults, it leaves out the outputs that no transform reads.

    A dict for each prediction costs more than learning does, and Prism stores even unread ones.
    Without WriteResults it leaves none out, since another program may yet add to the graph.
    """

    learning: Learning
    outputs: dict[str, beam.PCollection]

    def default_label(self) -> str:
        return "FlatMap(_split)"  # Running jobs have this name.

    def to_runner_api_parameter(self, *arguments: Any, **keywords: Any) -> Any:
        """Beam calls this when the pipeline is run, and so has all its transforms."""
        pipeline = self.learning.reports.pipeline
        is_notebook = type(pipeline.runner).__name__ == "InteractiveRunner"
        if self.learning.is_written and not is_notebook:
            inputs = _Inputs()
            pipeline.visit(inputs)
            self.dofn.names = [name for name, each in self.outputs.items() if each in inputs.found]
        return super().to_runner_api_parameter(*arguments, **keywords)


class _Inputs(PipelineVisitor):
    """Finds the PCollections that any transform reads."""

    def __init__(self) -> None:
        self.found: set[beam.pvalue.PValue] = set()

    def visit_transform(self, applied: AppliedPTransform) -> None:
        self.found.update(applied.inputs)
        self.found.update(side.pvalue for side in applied.side_inputs)

    enter_composite_transform = visit_transform


class _Rows(beam.DoFn):
    def __init__(self, batches: bool, names: Sequence[str]) -> None:
        self._batches = batches
        self.names = names  # Of the outputs to fill.

    def process(self, report: Report) -> Iterator[Any]:
        for name in self.names:
            for element in self._elements(report, name):
                yield beam.pvalue.TaggedOutput(name, element)

    def _elements(self, report: Report, name: str) -> Iterator[Any]:
        if name == "checkpoints":
            if report.checkpoint:
                yield report.checkpoint
            return
        table = getattr(report, name)
        if table is None:
            return
        if name == "predictions":
            yield from self._stamped(table)
        elif self._batches:
            yield table
        else:
            yield from _dicts(table)

    def _stamped(self, predictions: pa.Table) -> Iterator[TimestampedValue]:
        micros = predictions["time"].cast(pa.int64())
        if self._batches:
            yield TimestampedValue(predictions, Timestamp(micros=pc.min(micros).as_py()))
            return
        for row, time in zip(_dicts(predictions), micros.to_pylist(), strict=True):
            yield TimestampedValue(row, Timestamp(micros=time))


def _dicts(table: pa.Table) -> Iterator[dict[str, Any]]:
    for part in table.to_batches(_SLICE_ROWS):
        yield from part.to_pylist()
