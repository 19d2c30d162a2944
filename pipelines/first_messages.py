"""The settings that a live job's user left open, chosen by its first messages.

A broker's first answer may be a single message, even from a backlog. So where the messages so far
leave a doubt, the job listens for more, as long as it would wait for a straggler.
"""

from contextlib import suppress

import numpy as np

from fourier_beam.operators.autodetect import infer
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.messages import Message, decode
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.sources.live.listener import Listener
from fourier_beam.operators.sources.live.parsing import wanted_fields
from fourier_beam.operators.sources.live.watermark import QUIET_SECONDS
from fourier_beam.operators.spec import Spec

_MOST_MESSAGES_BEFORE_AN_EVENT = 1000
_MOST_BYTES = 64 << 20  # Nothing is learned meanwhile, so the messages stay in memory.
_SURE_OF_IDS = 20  # Fewer ids in text may be all digits by chance.
_SURE_OF_LABELS = 1000  # An amount or a count may be 0 in nearly every event.


def settle(spec: Spec, listener: Listener) -> Spec | None:
    """The task and the type of the ids, by the first messages. None if the job is stopped first."""
    if spec.task and not _has_open_ids(spec):
        return spec
    sample = _Sample(spec)
    while not sample.has_begun:
        if listener.ending:
            return None
        sample.add(*listener.peek())
    deadline = listener.listened + QUIET_SECONDS
    while sample.needs_more and listener.listened < deadline:
        if listener.ending:
            return None
        sample.add(*listener.peek())
    return sample.settled()


def _has_open_ids(spec: Spec) -> bool:
    return bool(spec.id and not spec.id_type)


class _Sample:
    """The rows of the messages so far, and what they say of the open settings."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._events: list[Columns] = []
        self._labelled: list[Columns] = []  # The label records, or else the events.
        self._message_count = 0
        self._byte_count = 0

    def add(self, events: list[Message], labels: list[Message] | None = None) -> None:
        """`labels` is None if they have no subscription of their own."""
        dated = _dated(self._spec, events)
        self._events += dated
        self._labelled += dated if labels is None else _decoded(self._spec, labels)
        messages = events + (labels or [])
        self._message_count += len(messages)
        self._byte_count += sum(len(message.data) for message in messages)

    @property
    def has_begun(self) -> bool:
        """Whether an event has come, or so much else that the job should deal with it."""
        return bool(self._events) or self._message_count >= _MOST_MESSAGES_BEFORE_AN_EVENT

    @property
    def needs_more(self) -> bool:
        if self._byte_count >= _MOST_BYTES:
            return False
        if _has_open_ids(self._spec) and self._id_type() is None:
            return True
        return self._spec.task is None and self._task() is None

    def settled(self) -> Spec:
        """With a default for what is still in doubt."""
        spec = self._spec
        if _has_open_ids(spec):
            spec = spec.replace(id_type=self._id_type() or "text")
        return spec.replace(task=spec.task or self._task() or "binary")

    def _id_type(self) -> str | None:
        """None while it is in doubt."""
        # A backlog of labels may come before any event, and they have the events' ids.
        samples = self._events or self._labelled
        id_columns = [columns[str(self._spec.id)].drop_null() for columns in samples]
        if not any(map(len, id_columns)):
            return None
        census = infer.Census(self._spec.replace(task=self._spec.task or "binary"))
        for columns in samples:
            census.add(columns, np.ones(columns.table.num_rows, bool))
        if census.settled().id_type == "text":
            return "text"
        are_numbers = all(map(cells.is_number, id_columns))
        if are_numbers or sum(map(len, id_columns)) >= _SURE_OF_IDS:
            return "integer"
        return None

    def _task(self) -> str | None:
        """None while it is in doubt."""
        notation = infer.notation_of(self._spec)
        parts = [notation.numbers(columns[self._spec.target]).values for columns in self._labelled]
        values = np.concatenate([[], *parts])
        labels = values[~np.isnan(values)]
        if not np.isin(labels, [-1, 0, 1]).all():
            return "regression"
        return "binary" if len(labels) >= _SURE_OF_LABELS else None


def _decoded(spec: Spec, messages: list[Message]) -> list[Columns]:
    datas = [message.data for message in messages]
    samples, parser = [], Parser(spec.replace(task=spec.task or "binary"))
    for rows in decode(datas, wanted_fields(spec), []):
        with suppress(Exception):  # The job will reject such a message, with the reason.
            parser.read_events(rows.table, Faults(rows.table.num_rows))
            columns = Columns(rows.table)
            parser.notation.numbers(columns[spec.target])
            samples.append(columns)
    return samples


def _dated(spec: Spec, messages: list[Message]) -> list[Columns]:
    """The rows that have a time."""
    samples = []
    for columns in _decoded(spec, messages):
        times = Parser(spec).read_times(columns, spec.time)
        if (dated := ~times.missing & ~times.bad).any():
            samples.append(Columns(columns.table.filter(dated)))
    return samples
