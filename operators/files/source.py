"""Surveyed files as numbered chunks in time order."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np

from fourier_beam.operators import stopping
from fourier_beam.operators.ahead import ahead
from fourier_beam.operators.chunks import Chunk
from fourier_beam.operators.files.labels import LabelFiles, LabelReader
from fourier_beam.operators.files.survey import Survey, parsed_blocks
from fourier_beam.operators.sequencing import Keyed, Sequencer
from fourier_beam.operators.sorting import Sorter


class ReadInOrder(beam.PTransform):
    """One DoFn walks the whole input, so that a trainer fused to it holds only a chunk."""

    def __init__(self, survey: Survey, labels: LabelFiles | None, cycles: int, number: int) -> None:
        super().__init__()
        self._arguments = survey, labels, cycles, number

    def expand(self, start: Any) -> beam.PCollection:
        read = beam.FlatMap(_until_stopped, *self._arguments).with_output_types(tuple[int, Chunk])
        return start | beam.Impulse() | "Chunks" >> read


def _until_stopped(
    _: bytes, survey: Survey, labels: LabelFiles | None, cycles: int, number: int
) -> Iterator[Keyed]:
    counts = [0] * survey.spec.shard_count
    for shard, chunk in ahead(_chunks(survey, labels, cycles, number), 2 * len(counts)):
        if stopping.requested.is_set():
            for shard, count in enumerate(counts):
                yield shard, Chunk(sequence=count, input=number, commit=True)
            return
        counts[shard] += 1
        yield shard, chunk


def _chunks(survey: Survey, files: LabelFiles | None, cycles: int, number: int) -> Iterator[Keyed]:
    spec, frontiers, before = survey.spec, survey.frontiers(), 0
    limit = survey.last + spec.width + spec.micros("label_timeout")
    labels = LabelReader(files, spec, limit) if files else None
    known = labels.before if labels else None
    sequencer = Sequencer(spec, cycles, range(spec.shard_count), number, known)
    for rejected in labels.rejected() if labels else ():
        yield from sequencer.reject(rejected)
    sorter = None if survey.streams else Sorter()
    for reader, spans in zip(survey.readers, survey.spans, strict=True):
        ends = np.array([span.end for span in spans])
        for (events, rejected), end in parsed_blocks(reader, spec, survey.as_text):
            yield from sequencer.reject(rejected)
            if sorter:
                sorter.add(events)
            else:
                done = before + int(np.searchsorted(ends, end, side="right"))
                yield from sequencer.add(events, int(frontiers[done]))
        before += len(spans)
    for events, frontier in sorter.read() if sorter else ():
        yield from sequencer.add(events, frontier)
    yield from sequencer.finish()
