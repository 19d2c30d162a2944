"""Telling the user soon that a subscription's messages are not what the settings expect."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from fourier_beam.models.config.feature_names import cross_name
from fourier_beam.models.config.flags import flag
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.events import wrappers
from fourier_beam.operators.events.absent import absent_fields
from fourier_beam.operators.events.columns import Columns, Header, NamedColumn
from fourier_beam.operators.events.labels import TIME_FIELD
from fourier_beam.operators.events.messages import Message, arrow_table, is_arrow
from fourier_beam.operators.events.records import decode_record
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.learning.summary import iso_seconds
from fourier_beam.operators.learning.watches import FieldWatch
from fourier_beam.operators.spec import Spec

# Once some rows have been usable, it takes so many rejected ones in a row to warn.
_REJECTED_IN_A_ROW = 100
_FEWEST_TOMBSTONES = 10
_SECONDS_BETWEEN_WARNINGS = 600.0
_SHOWN_CHARACTERS = 300
_FORMS = "a message may be a JSON object, an array or lines of those, Arrow IPC, Avro or Protobuf"
_EARLIEST_TIMESTAMP = 10**8 * SECOND  # In 1973. Seconds that are taken for milliseconds are less.


class RejectionWatch:
    """Warns if the first rows are all rejected, or if a producer later changes what it sends."""

    def __init__(self, spec: Spec, subscription: str, of_labels: bool) -> None:
        self._spec = spec
        self._subscription = subscription
        self._of_labels = of_labels
        self._has_had_usable_rows = False
        self._rejected = 0  # Since the last usable row.
        self._tombstones = 0  # Before the first.
        self._warned_at = -math.inf

    def hear(self, chunk: Arrivals) -> None:
        if chunk.events or chunk.labels:
            self._has_had_usable_rows = True
            self._rejected = 0
            return
        if not chunk.rejected:
            self._hear_of_tombstones(chunk)
            return
        self._rejected += len(chunk.rejected)
        is_too_few = self._has_had_usable_rows and self._rejected < _REJECTED_IN_A_ROW
        if not is_too_few and time.monotonic() - self._warned_at > _SECONDS_BETWEEN_WARNINGS:
            self._warned_at = time.monotonic()
            self._warn(chunk.rejected)

    def _hear_of_tombstones(self, chunk: Arrivals) -> None:
        if self._has_had_usable_rows or not chunk.messages:
            return
        before = self._tombstones
        self._tombstones += int(chunk.messages.is_tombstone.sum())
        if before < _FEWEST_TOMBSTONES <= self._tombstones:
            log.warning(
                "%s has given only tombstones so far, which are skipped", self._subscription
            )

    def _warn(self, rejected: pa.Table) -> None:
        reasons = rejected["reason"].to_pylist()
        ((reason, _),) = Counter(reasons).most_common(1)
        example = rejected["raw"][reasons.index(reason)].as_py()
        if self._has_had_usable_rows:
            which = f"the last {self._rejected:,} rows of {self._subscription}"
        else:
            which = f"all rows of {self._subscription} so far"
        log.warning(
            "%s were rejected, most because %s%s. One came as %r",
            which,
            reason,
            self._remedy(reason, _first_row(self._spec, example.encode())),
            example[:_SHOWN_CHARACTERS],
        )

    def _remedy(self, reason: str, row: Mapping[str, Any]) -> str:
        """It is empty unless the row is no JSON, or lacks a field that it needs."""
        if reason in ("not valid JSON", "not a JSON object"):
            return f"; {_FORMS}"
        header = Header(list(row))
        try:
            named = header.named(self._spec)
        except UsageError:
            return ""  # The row has two spellings of a name, which its reason says.
        needed_roles = ("id", "target") if self._of_labels else ("time", "id")
        if self._of_labels:
            named = [column for column in named if column.role in needed_roles]
        absent = [name for _, name in named if not header.has(name)]
        needed = [name for role, name in named if role in needed_roles and name in absent]
        if not (row and needed):
            return ""
        if header.wrapper(needed):
            return self._dotted_flags(named, absent, str(header.wrapper(absent)))
        for name, value in row.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                return f"; if the events are in {name!r}, send that array as the whole message"
        return f"; {header.hint(needed[0]).rstrip('?')}"

    def _dotted_flags(self, named: list[NamedColumn], absent: list[str], wrapper: str) -> str:
        dotted_by_role: dict[str, list[str]] = {}
        for role, name in named:
            dotted = f"{wrapper}.{name}" if name in absent else name
            dotted_by_role.setdefault(role, []).append(dotted)
        dotted_by_role["cross"] = [
            cross_name(f"{wrapper}.{name}" if name in absent else name for name in columns)
            for columns in self._spec.crosses.values()
        ]
        roles = dict.fromkeys(role for role, name in named if name in absent)
        flags = [_flag_with(role, dotted_by_role[role]) for role in roles]
        remedy = f"; its fields are in a wrapper, so give {' '.join(flags)}"
        if self._of_labels and "id" in roles:
            remedy += ", and send the events' ids in such a wrapper too"
        return remedy


def _flag_with(role: str, names: list[str]) -> str:
    separator = "+" if role in ("time", "label_time") else ","
    return f"{flag(role)} {separator.join(names)}"


class AbsenceWatch:
    """Warns of each field that the settings name, and that none of the first messages has."""

    def __init__(self, spec: Spec, of_labels: bool) -> None:
        self._spec = spec
        self._of_labels = of_labels
        self._fields = FieldWatch()
        self.warn = self._fields.warn
        self.warn_if_sure = self._fields.warn_if_sure

    def hear(self, table: pa.Table, example: bytes) -> None:
        """The table may have only the wanted fields. Similar names are sought in the message."""
        if self._fields.is_done:
            return
        names = dict.fromkeys([*Columns(table).names, *_first_row(self._spec, example)])
        header = Header(list(names))
        with suppress(UsageError):  # A row with two spellings of a name is rejected for that.
            absent = absent_fields(self._spec, header, len(table), self._of_labels, by_flags=True)
            self._fields.hear(absent)
        self._fields.warn_if_sure()


class LabelTimeWatch:
    """Warns once if labels are dated by their messages, where that looks like a mistake."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._field = spec.label_time or TIME_FIELD
        self._has_looked = False

    def hear(self, example: Message) -> None:
        """Give a message that has a usable label."""
        if self._has_looked:
            return
        self._has_looked = True
        header = Header(list(_first_row(self._spec, example.data)))
        is_dated = header.has(TIME_FIELD) or all(map(header.has, self._field.split("+")))
        if is_dated or not header.names:
            return
        if nested := header.nested(self._field):
            remedy = f"to date them by their own field, give --label-time {nested}"
        elif example.published < _EARLIEST_TIMESTAMP:
            remedy = f"one is {iso_seconds(example.published)}, so send the field {self._field}"
        else:
            return
        log.warning("the labels are dated by their messages' timestamps; %s", remedy)


def _first_row(spec: Spec, data: bytes) -> Mapping[str, Any]:
    """A message's, with no fields if it cannot be read. Of a table, only the names are given."""
    try:
        if is_arrow(data):
            return dict.fromkeys(arrow_table(data).column_names)
        rows = wrappers.json_rows(data, wrappers.opens_envelopes(wanted_by(spec).names))
        return decode_record(rows[0])
    except (ValueError, IndexError):
        return {}
