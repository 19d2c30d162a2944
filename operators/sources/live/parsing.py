"""From messages to chunks: events or labels, rejected rows, and a receipt for each message."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.durations import format_duration
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import cells, wide, wrappers
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.labels import read_labels, with_shards
from fourier_beam.operators.events.messages import (
    IS_TOMBSTONE,
    Broken,
    Decoded,
    Message,
    decode,
    rejected_rows,
)
from fourier_beam.operators.events.misfits import MisfitWatch
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import Events, Labels, Receipts, Rows
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.sources.live.diagnosis import (
    AbsenceWatch,
    LabelTimeWatch,
    RejectionWatch,
)
from fourier_beam.operators.spec import Spec

MAX_SHOWN = 256 << 10  # So that a prediction fits in a message, however JSON escapes it.


class MessageParser:
    """Each row of a chunk names its message by the hash in `Arrivals.messages`.

    It warns if the messages are unusable, or lack a field that the settings name.
    """

    def __init__(self, spec: Spec, subscription: str, ahead: int, labels: bool) -> None:
        self._spec = spec
        self._subscription = subscription
        self._ahead = ahead
        self._labels = labels
        self._parser = Parser(spec)
        self._wanted = wanted_by(spec)
        self._opens_envelopes = wrappers.opens_envelopes(self._wanted.names)
        self._rejections = RejectionWatch(spec, subscription, labels)
        self._absences = AbsenceWatch(spec, labels)
        self._label_times = LabelTimeWatch(spec)
        self._misfits = MisfitWatch(spec)

    def parse(self, messages: Sequence[Message]) -> Arrivals:
        """Call it also when nothing has come, since a warning may fall due."""
        self._absences.warn_if_sure()
        if not messages:
            return Arrivals()
        messages = list(dict.fromkeys(messages))
        receipts = self._receipts(messages)
        broken: Broken = []
        parts = []
        for rows in self._decode(messages, broken):
            usable = [*self._usable(rows, receipts, broken)]
            if any(usable):
                self._watch_fields(rows, messages)
            parts += usable
        receipts, broken = _with_tombstones(receipts, broken)
        chunk = Arrivals(rejected=rejected_rows(receipts, broken), messages=receipts)
        if parts and self._labels:
            chunk = replace(chunk, labels=Labels(Rows.concat(parts).table))
        elif parts:
            chunk = replace(chunk, events=Events(Rows.concat(parts).table))
        self._rejections.hear(chunk)
        return chunk

    def finish(self) -> None:
        """No more messages will come, so warn now of any field that none had."""
        self._absences.warn()

    def _receipts(self, messages: Sequence[Message]) -> Receipts:
        sources = pa.array([f"{self._subscription}/{message.id}" for message in messages])
        published = np.array([message.published for message in messages], np.int64)
        published_by = [message.published_by or message.published for message in messages]
        fields = {
            "published": published,
            "published_by": np.array(published_by, np.int64),
            # An emulator that is restarted gives out its ids again.
            "message": combine(hash_texts(sources), published),
            "source": sources,
            "data": pa.array([message.data for message in messages], pa.large_binary()),
        }
        return Receipts.of(fields)

    def _decode(self, messages: Sequence[Message], broken: Broken) -> Iterator[Decoded]:
        return decode(messages, self._wanted, broken, self._opens_envelopes)

    def _watch_fields(self, rows: Decoded, messages: Sequence[Message]) -> None:
        example = messages[rows.owners[0]]
        self._absences.hear(rows.table, example.data)
        if self._labels:
            self._label_times.hear(example)
        else:
            self._misfits.hear(rows.table)

    def _lengthened(self, rows: Decoded) -> Decoded:
        """A row for each series, where each has a column."""
        if not self._spec.series_columns:
            return rows
        long, places = wide.lengthened(self._spec, rows.table)
        return Decoded(long, rows.owners[places], rows.numbers[places])

    def _usable(self, rows: Decoded, receipts: Receipts, broken: Broken) -> Iterator[Rows]:
        try:
            long_rows = self._lengthened(rows)
            owners = long_rows.owners
            faults = Faults(len(owners))
            parsed = self._read(
                long_rows, faults, receipts.published[owners], receipts.message[owners]
            )
        except Exception as error:
            # Arrow can hold columns that no reader takes. One message must never stop the job.
            yield from self._usable_one_by_one(rows, receipts, broken, error)
            return
        reason = f"dated over --max-ahead {format_duration(self._ahead)} after it was published"
        faults.add(parsed.time > receipts.published_by[owners] + self._ahead, reason)
        is_bad = ~faults.clean
        numbers = long_rows.numbers[is_bad].tolist()
        broken += zip(owners[is_bad].tolist(), numbers, faults.reasons(), strict=True)
        is_blank_label = self._labels & np.isnan(parsed.label)
        yield parsed[~is_bad & ~is_blank_label]

    def _usable_one_by_one(
        self, rows: Decoded, receipts: Receipts, broken: Broken, error: Exception
    ) -> Iterator[Rows]:
        """Of rows that could not be read together, for this `error`."""
        _, first_rows = np.unique(rows.owners, return_index=True)
        starts = first_rows.tolist()
        if len(starts) <= 1:
            reason = f"unreadable: {' '.join(str(error).split())[:120]}"
            places = zip(rows.owners.tolist(), rows.numbers.tolist(), strict=True)
            broken += [(owner, number, reason) for owner, number in places]
            return
        # They are cut in slices, since not every type can be filtered.
        for part in map(slice, starts, [*starts[1:], None]):
            alone = Decoded(rows.table[part], rows.owners[part], rows.numbers[part])
            yield from self._usable(alone, receipts, broken)

    def _read(self, rows: Decoded, faults: Faults, sent: np.ndarray, hashes: np.ndarray) -> Rows:
        if self._labels:
            labels = read_labels(self._parser, rows.table, faults, sent)
            labels = with_shards(self._spec, labels, rows.table)
            return labels.replace(message=hashes, row=rows.numbers)
        events = self._parser.read_events(rows.table, faults)
        kept = [f"keep:{name}" for name in self._spec.keep]
        events = events.replace(
            **{n: cells.as_text(events.table[n].combine_chunks()) for n in kept}
        )
        shown = events.only(["id", "key", "series", *kept]).table.columns
        size = sum(pc.binary_length(column).fill_null(0).to_numpy() for column in shown)
        reason = f"its id, key and kept columns are over the limit of {MAX_SHOWN >> 10} KiB"
        faults.add(np.broadcast_to(size > MAX_SHOWN, len(hashes)), reason)
        if not self._spec.id:
            ids = combine(hashes, rows.numbers)
            if self._spec.job_kind.has_series:
                ids = combine(ids, events.series_hash)
            ids &= 2**63 - 1
            events = events.replace(id_hash=ids, id_is_hash=np.zeros(len(hashes), bool))
        return events.replace(message=hashes, row=rows.numbers)


def _with_tombstones(receipts: Receipts, broken: Broken) -> tuple[Receipts, Broken]:
    """Take the tombstones out of `broken`, and mark their receipts."""
    tombstones = [owner for owner, _, reason in broken if reason == IS_TOMBSTONE]
    if not tombstones:
        return receipts, broken
    rest = [(owner, number, reason) for owner, number, reason in broken if reason != IS_TOMBSTONE]
    return receipts.replace(tombstone=np.isin(np.arange(len(receipts)), tombstones)), rest
