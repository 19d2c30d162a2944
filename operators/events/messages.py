"""What a broker's message holds: JSON, in any of the forms of `wrappers.py`, or Arrow IPC.

A row is known by its owner, which is the index of its message, and by its number in that message.
Rows are numbered from 1, and the number 0 stands for the whole message.
"""

import base64
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.operators.events import rejects, wrappers
from fourier_beam.operators.events.columns import require_limits
from fourier_beam.operators.events.lines import read_lines
from fourier_beam.operators.events.plain_types import flattened
from fourier_beam.operators.events.rows import Events, Receipts
from fourier_beam.operators.events.wanted import WantedFields

MAX_ROWS = 1_000_000  # In one message.
WHOLE_MESSAGE = 0
IS_TOMBSTONE = "a tombstone"  # The one reason for which a message is skipped, and not rejected.

# The first bytes of Arrow's two formats.
_ARROW_STREAM = b"\xff\xff\xff\xff"
_ARROW_FILE = b"ARROW1"
_NO_REJECTS = rejects.NONE.append_column("message", pa.array([], pa.int64()))


class Message(NamedTuple):
    id: str
    data: bytes
    published: int  # Its timestamp, which is the same whenever it is read.
    # If the timestamp is only the producer's word: a time by which it had surely been published.
    published_by: int | None = None
    fault: str = ""  # Why it is unusable, if that is known before it is parsed.


class Decoded(NamedTuple):
    """Row i of the table is row numbers[i] of message owners[i]."""

    table: pa.Table
    owners: np.ndarray
    numbers: np.ndarray


# The owner, the number and the reason of each row or message that cannot be used.
Broken = list[tuple[int, int, str]]


def is_arrow(data: bytes) -> bool:
    return data.startswith((_ARROW_STREAM, _ARROW_FILE))


def arrow_table(data: bytes) -> pa.Table:
    """The table in a message. Raises ValueError with a reason that is fit for rejected/."""
    try:
        table = _read_within_limits(data)
        table.validate(full=True)
        table = flattened(table).combine_chunks()
    except (pa.ArrowException, OSError, MemoryError, UnicodeError):
        raise ValueError("not valid Arrow IPC") from None
    if not table.num_columns:
        raise ValueError("has no columns")
    return table


def _read_within_limits(data: bytes) -> pa.Table:
    """Record batches may be compressed, so no more of them are read once a limit is passed."""
    if data.startswith(_ARROW_FILE):
        reader = pa.ipc.open_file(data)
        unread = map(reader.get_batch, range(reader.num_record_batches))
    else:
        reader = pa.ipc.open_stream(data)
        unread = reader
    require_limits(reader.schema, "the message")
    batches = []
    row_count = 0
    for batch in unread:
        row_count += batch.num_rows
        if row_count > MAX_ROWS:
            raise ValueError(_too_many_rows())
        batches.append(batch)
    return pa.Table.from_batches(batches, reader.schema)


def _too_many_rows() -> str:
    return f"over the limit of {MAX_ROWS:,} rows"


def decode(
    messages: Sequence[Message],
    wanted: WantedFields | None,
    broken: Broken,
    opens_envelopes: bool = True,
) -> Iterator[Decoded]:
    """The rows of these messages: first the tables of Arrow, then one table for all the JSON.

    Columns that are not `wanted` may be left out. What cannot be read is added to `broken`.
    """
    datas = [message.data for message in messages]
    if wrappers.are_single_rows(datas):  # This saves a third of the time.
        yield _decode_lines(datas, np.ones(len(datas), np.int64), wanted, broken)
        return
    arrow_parts: list[Decoded] = []
    lines: list[bytes] = []
    line_counts = np.zeros(len(messages), np.int64)
    for owner, message in enumerate(messages):
        try:
            if message.fault:
                raise ValueError(message.fault)
            if is_arrow(message.data):
                arrow_parts.append(_decode_arrow(message.data, owner))
            else:
                rows = _json_rows(message.data, opens_envelopes)
                lines += rows
                line_counts[owner] = len(rows)
        except ValueError as error:
            broken.append((owner, WHOLE_MESSAGE, str(error)))
    for _, alike in itertools.groupby(arrow_parts, lambda part: part.table.schema):
        yield _concatenated(list(alike))
    if lines:
        yield _decode_lines(lines, line_counts, wanted, broken)


def _json_rows(data: bytes, opens_envelopes: bool) -> list[bytes]:
    rows = wrappers.json_rows(data, opens_envelopes)
    if len(rows) > MAX_ROWS:
        raise ValueError(_too_many_rows())
    if rows == [wrappers.TOMBSTONE]:
        raise ValueError(IS_TOMBSTONE)
    return rows


def _decode_arrow(data: bytes, owner: int) -> Decoded:
    table = arrow_table(data)
    return Decoded(table, owners=np.full(len(table), owner), numbers=np.arange(len(table)) + 1)


def _concatenated(parts: list[Decoded]) -> Decoded:
    return Decoded(
        table=pa.concat_tables([part.table for part in parts]),
        owners=np.concatenate([part.owners for part in parts]),
        numbers=np.concatenate([part.numbers for part in parts]),
    )


def _decode_lines(
    lines: list[bytes], line_counts: np.ndarray, wanted: WantedFields | None, broken: Broken
) -> Decoded:
    """`line_counts` says how many of the lines each message gave."""
    owners = np.repeat(np.arange(len(line_counts)), line_counts)
    first_lines = np.cumsum(line_counts) - line_counts
    numbers = np.arange(len(lines)) - first_lines[owners] + 1
    numeric = wanted.numeric if wanted else ()
    table, line_of_row, broken_lines = read_lines(lines, wanted, numeric)
    for line, reason in broken_lines:
        broken.append((int(owners[line]), int(numbers[line]), reason))
    return Decoded(table, owners[line_of_row], numbers[line_of_row])


def as_they_came(data: bytes, numbers: Sequence[int]) -> list[str]:
    """These rows of a message as text, for rejected/."""
    if is_arrow(data) and WHOLE_MESSAGE not in numbers:
        try:
            return rejects.as_json(arrow_table(data).take([number - 1 for number in numbers]))
        except Exception:
            # Python may lack a zone or a date of the table. The first row then shows all the bytes.
            return [_as_text(data)] + [""] * (len(numbers) - 1)
    by_number = [data]
    if any(number != WHOLE_MESSAGE for number in numbers):
        by_number += wrappers.json_rows(data, opens_envelopes=False)
    return [_as_text(by_number[number]) for number in numbers]


def _as_text(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if wrappers.schema_id(data) is None:
            return data.decode()
    return "base64:" + base64.b64encode(data).decode()


def rejected_rows(messages: Receipts, broken: Broken) -> pa.Table:
    """Rows of rejected/, each with the hash of its message."""
    if not broken:
        return _NO_REJECTS
    broken = sorted(broken)
    raw = []
    for owner, entries in itertools.groupby(broken, itemgetter(0)):
        data = messages.table["data"][owner].as_py()
        raw += as_they_came(data, [number for _, number, _ in entries])
    owners, numbers, reasons = zip(*broken, strict=True)
    receipts = messages.table.select(["source", "message"]).take(list(owners))
    return pa.table(
        {
            "source": receipts["source"],
            "row": numbers,
            "reason": reasons,
            "raw": raw,
            "message": receipts["message"],
        }
    )


def rejected_events(events: Events, messages: Receipts | None, reason: str) -> pa.Table:
    """Rows of rejected/ for parsed events. They show the rows as they came, if that is known."""
    table = events.table
    if messages is not None:
        owners = pc.index_in(table["message"], messages.table["message"]).to_pylist()
        places = zip(owners, events.row.tolist(), strict=True)
        return rejected_rows(messages, [(owner, number, reason) for owner, number in places])
    if events.has("raw"):  # The events are from the journal of an earlier release.
        return pa.table(
            [table["source"], table["row"], pa.repeat(reason, len(table)), table["raw"]],
            schema=rejects.SCHEMA,
        )
    return rejects.by_id_and_time(events, rejects.ELEMENTS, reason)
