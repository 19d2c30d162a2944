"""The settings that a live job's user left open, chosen by its first messages.

A broker's first answer may be a single message, even from a backlog. So while the messages leave a
doubt, the job listens for more, for up to `_DOUBT_SECONDS`.
"""

from collections.abc import Iterator

import numpy as np

from fourier_beam.models.cycles.clock import EARLIEST, LATEST
from fourier_beam.models.errors import log
from fourier_beam.operators.autodetect import infer
from fourier_beam.operators.autodetect.label_counts import LabelCounts
from fourier_beam.operators.autodetect.vector_lengths import VectorLengths
from fourier_beam.operators.events import cells, wrappers
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.messages import Message, decode
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.plain_types import with_plain_types
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.sources.live.listener import Listener
from fourier_beam.operators.sources.live.parsing import MessageParser
from fourier_beam.operators.spec import Spec

_DOUBT_SECONDS = 5.0
_ANY_TIME = LATEST - EARLIEST  # As --max-ahead.
_MOST_BYTES = 32 << 20  # Nothing is learned meanwhile, so the messages stay in memory.
_MOST_MESSAGES_BEFORE_AN_EVENT = 1000
_SURE_OF_IDS = 20  # Fewer ids in quotes may be all digits by chance.
_SURE_OF_LABELS = 1000  # An amount or a count may be 0 in nearly every event.


def settle(spec: Spec, listener: Listener, stored: Spec | None = None) -> Spec | None:
    """The task, the type of the ids and the lengths of vectors, by the first messages.

    `stored` are the settings of a model that the job goes on from. Returns None if the job is
    stopped first.
    """
    lengths = VectorLengths(spec, stored)
    # Few columns hold vectors, so a job does not wait for an event just to see their lengths.
    needs_an_event = not spec.task or spec.has_open_id_type
    if not needs_an_event and not lengths.unseen:
        return spec
    evidence = _Evidence(spec, lengths)
    # This parser is here only to say at once why no message has an event.
    with_a_task = spec.replace(task=spec.task or "regression")
    parser = MessageParser(with_a_task, "--input", _ANY_TIME, labels=False)
    while needs_an_event and evidence.awaits_an_event:
        if listener.ending:
            return None
        events, *labels = listener.peek()
        evidence.add(events, *labels)
        if not evidence.has_an_event:
            parser.parse(events)
    deadline = listener.listened + _DOUBT_SECONDS
    while evidence.awaits_more and listener.listened < deadline:
        if listener.ending:
            return None
        evidence.add(*listener.peek())
    return evidence.settled()


class _Evidence:
    """What the messages so far say of the open settings. It keeps counts, and no rows."""

    def __init__(self, spec: Spec, lengths: VectorLengths) -> None:
        self._spec = spec
        self._lengths = lengths
        self._event_ids = _IdEvidence(spec)
        self._label_ids = _IdEvidence(spec)
        self._label_counts = LabelCounts()
        self.has_an_event = False
        self._message_count = 0
        self._byte_count = 0

    def add(self, events: list[Message], labels: list[Message] | None = None) -> None:
        """`labels` is None if they have no subscription of their own."""
        for columns in _dated(self._spec, events):
            self.has_an_event = True
            self._event_ids.add(columns)
            self._lengths.add(columns)
            if labels is None:
                self._count_labels(columns)
        for columns in _decoded(self._spec, labels or []):
            self._label_ids.add(columns)
            self._count_labels(columns)
        messages = events + (labels or [])
        self._message_count += len(messages)
        self._byte_count += sum(len(message.data) for message in messages)

    def _count_labels(self, columns: Columns) -> None:
        numbers = infer.notation_of(self._spec).numbers(columns[self._spec.target])
        self._label_counts.add(numbers)

    @property
    def awaits_an_event(self) -> bool:
        """Until so many labels or broken messages have come that the job must deal with them."""
        if self.has_an_event or self._byte_count >= _MOST_BYTES:
            return False
        return self._message_count < _MOST_MESSAGES_BEFORE_AN_EVENT

    @property
    def awaits_more(self) -> bool:
        if self._byte_count >= _MOST_BYTES:
            return False
        if self._spec.has_open_id_type and self._id_type is None:
            return True
        if self._lengths.unseen:
            return True
        return self._spec.task is None and self._label_counts.numbers < _SURE_OF_LABELS

    @property
    def _id_type(self) -> str | None:
        # A backlog of labels may come before any event, and they have the events' ids.
        return self._event_ids.id_type or self._label_ids.id_type

    def settled(self) -> Spec:
        """Warns of what is still in doubt, since the run cannot change it later."""
        spec = self._lengths.settled(self._spec)
        if spec.has_open_id_type:
            if self._id_type is None:
                log.warning("too few ids came to tell their type, so they are text; see --id-type")
            spec = spec.replace(id_type=self._id_type or "text")
        if spec.task is None:
            spec = spec.replace(task=self._label_counts.task_of_numbers)
            self._warn_of_doubtful_task(spec)
        return spec

    def _warn_of_doubtful_task(self, spec: Spec) -> None:
        counts = self._label_counts
        if counts.are_mostly_words:
            log.warning(
                "%s holds words, which will be rejected. To learn them, start a new run with "
                "--task multiclass and --classes",
                spec.target,
            )
        elif counts.numbers < _SURE_OF_LABELS:
            log.warning(
                "--task %s is a guess, since few labels came (%d). If it is wrong, start a new run "
                "with --task",
                spec.task,
                counts.numbers,
            )


class _IdEvidence:
    """What the ids of one subscription say of their type."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._census = infer.Census(spec.replace(task=spec.task or "binary"))
        self._count = 0
        self._has_unquoted_number = False

    def add(self, columns: Columns) -> None:
        if not self._spec.has_open_id_type:
            return
        ids = columns[str(self._spec.id)].drop_null()
        if not len(ids):
            return
        self._census.add(columns, np.ones(columns.table.num_rows, bool))
        self._count += len(ids)
        self._has_unquoted_number |= cells.is_number(ids)

    @property
    def id_type(self) -> str | None:
        """None while it is in doubt."""
        if not self._census.has_whole_ids:
            return "text"
        if self._has_unquoted_number or self._count >= _SURE_OF_IDS:
            return "integer"
        return None


def _decoded(spec: Spec, messages: list[Message]) -> Iterator[Columns]:
    wanted = wanted_by(spec)
    parser = Parser(spec.replace(task=spec.task or "binary"))
    for rows in decode(messages, wanted, [], wrappers.opens_envelopes(wanted.names)):
        try:
            parser.read_events(rows.table, Faults(rows.table.num_rows))
            columns = Columns(with_plain_types(rows.table))
            parser.notation.numbers(columns[spec.target])
        except Exception:
            continue  # The job will reject such a message, with the reason.
        yield columns


def _dated(spec: Spec, messages: list[Message]) -> Iterator[Columns]:
    """The rows that have a time."""
    for columns in _decoded(spec, messages):
        times = Parser(spec).read_times(columns, spec.time)
        is_dated = ~times.missing & ~times.bad
        if is_dated.any():
            yield Columns(columns.table.filter(is_dated))
