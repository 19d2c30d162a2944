"""Learning from a bounded PCollection. It needs no state: one call walks each shard's events."""

import functools
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.operators.events import rejects, strays, tables
from fourier_beam.operators.events.labels import newest_label
from fourier_beam.operators.events.rows import Labels
from fourier_beam.operators.events.strays import Past, Strays
from fourier_beam.operators.learning import id_types
from fourier_beam.operators.learning.chunks import (
    Arrivals,
    Chunk,
    End,
    KnownLabels,
    RejectedRows,
    Report,
)
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.policy import CheckpointPolicy
from fourier_beam.operators.learning.watches import FieldWatch
from fourier_beam.operators.queues.sorting import Sorter
from fourier_beam.operators.sources.ordering import Batcher
from fourier_beam.operators.spec import Limits, Spec
from fourier_beam.operators.storage import first_shard
from fourier_beam.operators.transforms.counters import counted
from fourier_beam.operators.transforms.trainer import Keyed


@dataclass
class Walk:
    """How each shard's events are walked."""

    spec: Spec
    resume: str | None
    # By shard, the checkpoint to begin from. A retry needs the same one, or the predictions up to a
    # newer one would be lost with the failed bundle. None stands for the newest.
    bases: dict[int, int] | None
    input: int | None = None  # Its number, if it may be an input that was interrupted.
    for_folder: bool = False
    id_type: str | None = None  # That of the folder so far.


class _Overview(NamedTuple):
    latest: int  # Events after this time are strays.
    id_type: str


def learn_bounded(chunks: beam.PCollection, walk: Walk, past: Past) -> beam.PCollection:
    """Reports. Their producer's DoFn has the `walk`."""
    overview = beam.pvalue.AsSingleton(
        chunks | "Strays" >> beam.CombineGlobally(_Survey(walk.spec, past))
    )
    return (
        chunks
        | "SetAside" >> beam.FlatMap(_without_strays, overview).with_output_types(Keyed)
        | "Gather" >> beam.GroupByKey()
        | "Learn" >> beam.ParDo(WalkShard(walk), overview)
    )


@dataclass
class _Seen:
    times: Strays
    has_text_ids: bool = False


class _Survey(beam.CombineFn):
    def __init__(self, spec: Spec, past: Past) -> None:
        self._spec = spec
        self._past = past

    def create_accumulator(self) -> _Seen:
        return _Seen(Strays(self._spec))

    def add_input(self, seen: _Seen, keyed: Keyed) -> _Seen:
        if events := keyed[1].events:
            seen.times.add(events.time)
            seen.has_text_ids = seen.has_text_ids or not id_types.are_whole_numbers(events)
        return seen

    def merge_accumulators(self, accumulators: Iterable[_Seen]) -> _Seen:
        parts = list(accumulators)
        times = functools.reduce(Strays.merged, (part.times for part in parts), Strays(self._spec))
        return _Seen(times, any(part.has_text_ids for part in parts))

    def extract_output(self, seen: _Seen) -> _Overview:
        return _Overview(seen.times.limit(self._past), "text" if seen.has_text_ids else "integer")


def _without_strays(keyed: Keyed, overview: _Overview) -> Iterator[Keyed]:
    shard, chunk = keyed
    if chunk.events and (is_stray := chunk.events.time > overview.latest).any():
        rejected = rejects.by_id_and_time(chunk.events[is_stray], rejects.ELEMENTS, strays.REASON)
        yield 0, Arrivals(rejected=rejected)
        chunk = replace(chunk, events=chunk.events[~is_stray])
    yield shard, chunk


class WalkShard(beam.DoFn):
    def __init__(self, walk: Walk) -> None:
        self.walk = walk

    def process(
        self, group: tuple[int, Iterable[Arrivals]], overview: _Overview
    ) -> Iterator[Report]:
        number, gathered = group
        walk = self.walk
        epoch = time.time_ns()
        base = None if walk.bases is None else walk.bases.get(number, 0)
        shard = first_shard(walk.spec, number, walk.resume, base)
        base = shard.progress.checkpoints
        if walk.for_folder:  # What an earlier try has written is void.
            yield Report(number, shard.progress.reports, rewind=base, spared=base, epoch=epoch)
        if walk.for_folder and walk.spec.has_open_id_type:
            id_type = walk.id_type or overview.id_type
            gathered = (id_types.with_id_type(chunk, id_type) for chunk in gathered)
        policy = CheckpointPolicy(walk.spec.only(Limits))
        driver = ShardDriver([shard], policy)
        driver.begin(walk.input)
        for report in counted(driver, _in_order(walk.spec, gathered, policy)):
            checkpoint = report.checkpoint and replace(report.checkpoint, spared=base)
            yield replace(report, checkpoint=checkpoint, epoch=epoch)


def _in_order(
    spec: Spec, gathered: Iterable[Arrivals], policy: CheckpointPolicy
) -> Iterator[Chunk]:
    events = Sorter()
    labels = Sorter()
    rejected: list[pa.Table] = []
    fields = FieldWatch()
    newest = BEFORE_ALL
    for chunk in gathered:
        if chunk.absent:
            fields.hear(chunk.absent)
        if chunk.rejected:
            rejected.append(chunk.rejected.select(rejects.SCHEMA.names))
        if chunk.events:
            events.add(chunk.events.table)
            newest = max(newest, int(chunk.events.time.max()))
        if chunk.labels:
            labels.add(chunk.labels.table)
    fields.warn()

    # These come in no order. A job that resumes goes by their counts, so it has all or none.
    policy.is_paused = True
    if rejected:
        yield RejectedRows(tables.concat(rejected), earlier=0)
    limit = newest + spec.width + spec.micros("label_timeout")
    earlier = 0
    for table, _ in labels.read():
        yield KnownLabels(Labels(table), newest_label(Labels(table), limit), earlier)
        earlier += len(table)
    policy.is_paused = False
    yield from Batcher(spec, spec.checkpoint_cycles).sorted(events)
    yield End()
