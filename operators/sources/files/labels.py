"""Files of labels, as chunks in time order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.autodetect import infer
from fourier_beam.operators.events import tables
from fourier_beam.operators.events.labels import NO_LABELS, TIME_FIELD, newest_label, parse_labels
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Labels
from fourier_beam.operators.learning.chunks import KnownLabels, RejectedRows
from fourier_beam.operators.queues.fragments import Queue
from fourier_beam.operators.queues.sorting import Sorter
from fourier_beam.operators.sources.files.survey import Files, Survey
from fourier_beam.operators.spec import Spec

_SHARED = ("target", "id", "period", "micro_batch", "task", "classes", "timezone", "missing")


@dataclass(frozen=True)
class LabelFiles:
    """Surveyed as if each label were an event, since they may be spelt in their own way."""

    survey: Survey

    @classmethod
    def open(cls, patterns: Sequence[str], spec: Spec, encoding: str) -> "LabelFiles":
        own = Spec(time=str(spec.id), numeric=(), **{name: getattr(spec, name) for name in _SHARED})
        own = own.replace(time_format=spec.time_format, decimal=spec.decimal, id_type="text")
        files = Files.open(patterns, own, encoding, flag="--label-input")
        own = own.replace(time=spec.label_time or _time_column(files, own, spec.time))
        for reader, sample in zip(files.readers, files.samples, strict=True):
            if reader.format != "json" and any(
                sample.find(n) is None for n in sample.parts(own.time)
            ):
                raise UsageError(f"--label-time: {reader.file.path} has no column {own.time!r}")
        return cls(Survey.of(files, own))

    def settle(self, spec: Spec) -> Spec:
        own = self.survey.spec
        return spec.replace(label_time=own.time, task=own.task, classes=own.classes)


def _time_column(files: Files, own: Spec, events: str) -> str:
    """One that is named as the events' time may repeat it, which would give labels away early."""
    if files.samples[0].find(TIME_FIELD) is not None:
        return TIME_FIELD
    found = infer.time_columns(own, files.samples)
    if len(found := [name for name in found if plain_name(name) != plain_name(events)]) != 1:
        raise UsageError("give --label-time: the column of --label-input with each label's time")
    return found[0]


class LabelFeed:
    """Gives labels as time moves on. Each of the `parts` comes with the micro-batch that the next
    start from. `newest` is how far in time they reach.
    """

    def __init__(self, parts: Iterator[tuple[pa.Table, int]], newest: int) -> None:
        self.newest = newest
        self._parts = parts
        self._waiting = Queue(Labels, "batch_start")
        self._reached, self._sent = BEFORE_ALL, 0

    def before(self, watermark: int) -> Iterator[KnownLabels]:
        """Whole micro-batches, so that a count of labels tells a resumed job which it has had."""
        while self._reached < watermark:
            part, self._reached = next(self._parts, (NO_LABELS.table, watermark))
            self._waiting.add(Labels(part))
            if self._reached < watermark:
                yield self._chunk(self._reached)
        yield self._chunk(watermark)

    def _chunk(self, before: int) -> KnownLabels:
        labels = Labels.concat(self._waiting.release(before) or [NO_LABELS])
        self._sent += len(labels)
        labels = labels.sorted_by("place") if labels.has("place") else labels
        return KnownLabels(labels, self.newest, self._sent - len(labels))


class LabelReader(LabelFeed):
    """Read `rejected` to its end first. Then ask for labels."""

    def __init__(self, files: LabelFiles, spec: Spec, limit: int) -> None:
        """No event can have a label after `limit`."""
        own = files.survey.spec
        self._parser = Parser(spec.replace(time_format=own.time_format, decimal=own.decimal))
        self._readers, self._sorter, self._limit = files.survey.readers, Sorter(), limit
        super().__init__(self._sorter.read(), BEFORE_ALL)

    def rejected(self) -> Iterator[RejectedRows]:
        count = 0
        for reader in self._readers:
            for block in reader.blocks():
                labels, rejected = parse_labels(
                    self._parser, block.table, reader.file.path, block.rows
                )
                self._sorter.add(labels.table)
                self.newest = max(self.newest, newest_label(labels, self._limit))
                yield RejectedRows(rows := tables.concat([block.broken, rejected]), count)
                count += len(rows)
