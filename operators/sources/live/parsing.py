"""From messages to chunks: events or labels, rejected rows, and a receipt for each message."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.durations import format_duration
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import cells, wide
from fourier_beam.operators.events.columns import wanted_names
from fourier_beam.operators.events.hashing import hash_texts
from fourier_beam.operators.events.labels import TIME_FIELD, read_labels, with_shards
from fourier_beam.operators.events.messages import (
    Broken,
    Decoded,
    Message,
    decode,
    rejected_rows,
)
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import Events, Labels, Receipts, Rows
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.spec import Spec

MAX_SHOWN = 256 << 10  # So that a prediction fits in a message, however JSON escapes it.


def wanted_fields(spec: Spec) -> set[str]:
    return wanted_names(spec) | {TIME_FIELD}


class MessageParser:
    """Each row of a chunk names its message by the hash in `Arrivals.messages`."""

    def __init__(self, spec: Spec, subscription: str, ahead: int, labels: bool) -> None:
        self._spec, self._subscription = spec, subscription
        self._ahead, self._labels = ahead, labels
        self._parser, self._names = Parser(spec), wanted_fields(spec)

    def parse(self, messages: Sequence[Message]) -> Arrivals:
        if not messages:
            return Arrivals()
        ids, datas, times = zip(*dict.fromkeys(messages), strict=True)
        sources = pa.array([f"{self._subscription}/{name}" for name in ids])
        published = np.array(times, np.int64)
        # An emulator that is restarted gives out its ids again.
        hashes = combine(hash_texts(sources), published)
        columns = {"published": published, "message": hashes, "source": sources}
        receipts = Receipts.of(columns | {"data": pa.array(datas, pa.large_binary())})
        broken: Broken = []
        parts = [
            part
            for rows in self._decode(datas, broken)
            for part in self._usable(rows, published, hashes, broken)
        ]
        chunk = Arrivals(rejected=rejected_rows(receipts, broken), messages=receipts)
        if parts and self._labels:
            return replace(chunk, labels=Labels(Rows.concat(parts).table))
        return replace(chunk, events=Events(Rows.concat(parts).table)) if parts else chunk

    def _decode(self, datas: Sequence[bytes], broken: Broken) -> Iterator[Decoded]:
        return decode(datas, self._names, broken)

    def _lengthened(self, rows: Decoded) -> Decoded:
        """A row for each series, where each has a column."""
        if not self._spec.series_columns:
            return rows
        long, places = wide.lengthened(self._spec, rows.table)
        return Decoded(long, rows.owners[places], rows.numbers[places])

    def _usable(
        self, rows: Decoded, published: np.ndarray, hashes: np.ndarray, broken: Broken
    ) -> Iterator[Rows]:
        faults, table = Faults(rows.table.num_rows), None
        try:
            rows = self._lengthened(rows)
            faults = Faults(rows.table.num_rows)
            sent = published[rows.owners]
            table = found = self._read(rows, faults, sent, hashes[rows.owners])
        except Exception as error:
            # Arrow can hold columns that no reader takes. One message must never stop the job.
            if len(starts := np.unique(rows.owners, return_index=True)[1].tolist()) > 1:
                # Cut in slices, since not every type can be filtered.
                for own in map(slice, starts, [*starts[1:], None]):
                    alone = Decoded(rows.table[own], rows.owners[own], rows.numbers[own])
                    yield from self._usable(alone, published, hashes, broken)
                return
            faults.add(faults.clean, f"unreadable: {' '.join(str(error).split())[:120]}")
        else:
            reason = f"dated over --max-ahead {format_duration(self._ahead)} after it was published"
            faults.add(found.time > sent + self._ahead, reason)
        bad = ~faults.clean
        places = rows.owners[bad].tolist(), rows.numbers[bad].tolist()
        broken += zip(*places, faults.reasons(), strict=True)
        if table is not None:
            yield table[~bad & ~(self._labels & np.isnan(table.label))]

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
