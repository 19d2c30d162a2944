"""Surveyed files as chunks in time order."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning.chunks import Chunk, End, OrderedEvents, RejectedRows, Stop
from fourier_beam.operators.queues.sorting import Sorter
from fourier_beam.operators.sources import stopping
from fourier_beam.operators.sources.files.labels import LabelFiles, LabelReader
from fourier_beam.operators.sources.files.staging import Blocks, Staged
from fourier_beam.operators.sources.files.survey import Survey, parsed_blocks
from fourier_beam.operators.sources.ordering import Batcher


@dataclass(frozen=True)
class FileSource:
    """`cycles` is the number between checkpoints, and `stray` is for `Progress.stray`."""

    survey: Survey
    labels: LabelFiles | None
    cycles: int
    stray: int

    def parse(self, file: int) -> Blocks:
        survey = self.survey
        return parsed_blocks(
            survey.readers[file], Parser(survey.spec, survey.latest), survey.as_text
        )

    def label_reader(self) -> LabelReader | None:
        spec = self.survey.spec
        limit = self.survey.last + spec.width + spec.micros("label_timeout")
        return LabelReader(self.labels, spec, limit) if self.labels else None

    def chunks(self, staged: Staged | None = None) -> Iterator[Chunk]:
        """Of all shards, or of the one whose rows are `staged`."""
        if stopping.requested.is_set():  # Staging may have stopped half way.
            yield Stop()
            return
        if staged:
            labels, first = staged.labels(), staged.rejected_labels()
            rest = staged.with_shared_watermarks(
                self._events(staged.blocks), Parser(self.survey.spec).no_events()
            )
        else:
            labels = reader = self.label_reader()
            first, rest = reader.rejected() if reader else iter(()), self._events(self.parse)
        rejected = 0
        for chunk in itertools.chain(first, rest):
            if stopping.requested.is_set():
                yield Stop()
                return
            if isinstance(chunk, OrderedEvents):
                yield from labels.before(chunk.watermark or 0) if labels else ()
                yield chunk
            elif chunk.rows:
                yield RejectedRows(chunk.rows, rejected)
                rejected += len(chunk.rows)
        yield from labels.before(AFTER_ALL) if labels else ()
        yield End(self.stray)

    def acknowledge(self, count: int) -> None:
        """A file can be read again."""

    def _events(self, blocks: Callable[[int], Blocks]) -> Iterator[OrderedEvents | RejectedRows]:
        survey, watermarks, before = self.survey, self.survey.watermarks(), 0
        batcher, sorter, streams = Batcher(survey.spec, self.cycles), Sorter(), survey.streams
        for file, spans in enumerate(survey.spans):
            ends = np.array([span.end for span in spans])
            for (events, rejected), end in blocks(file):
                yield RejectedRows(rejected)
                if streams:
                    done = before + int(np.searchsorted(ends, end, side="right"))
                    yield from batcher.add(events, int(watermarks[done]))
                else:
                    sorter.add(events.table)
            before += len(spans)
        yield from batcher.sorted(sorter)
