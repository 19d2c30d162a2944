"""The settings that a live job's user left open, chosen by its first messages."""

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
from fourier_beam.operators.spec import Spec

_FIRST_MESSAGES, _SURE_OF_IDS = 1000, 20


def settle(spec: Spec, listener: Listener) -> Spec | None:
    """The task and the type of the ids, by the first messages. None if the job is stopped first."""
    while spec.task is None or (spec.id and not spec.id_type):
        if listener.ending:
            return None
        events, *labels = listener.peek()
        samples = _samples(spec, events)
        if not samples and len(events) + sum(map(len, labels)) < _FIRST_MESSAGES:
            continue
        label_samples = _decoded(spec, labels[0]) if labels else samples
        # A backlog of labels may come before any event, and they have the events' ids.
        id_type = spec.id_type or _id_type(spec, samples or label_samples)
        return spec.replace(id_type=id_type, task=spec.task or _task(spec, label_samples))
    return spec


def _id_type(spec: Spec, samples: list[Columns]) -> str | None:
    if not spec.id:
        return None
    id_columns = [sample[spec.id].drop_null() for sample in samples]
    id_count = sum(map(len, id_columns))
    are_numbers = bool(id_columns) and all(map(cells.is_number, id_columns))
    if not are_numbers and id_count < _SURE_OF_IDS:
        return "text"  # A few ids in text may be all digits by chance.
    census = infer.Census(spec.replace(task=spec.task or "binary"))
    for columns in samples:
        census.add(columns, np.ones(columns.table.num_rows, bool))
    return census.settled().id_type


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


def _samples(spec: Spec, messages: list[Message]) -> list[Columns]:
    """The rows that have a time."""
    samples = []
    for columns in _decoded(spec, messages):
        times = Parser(spec).read_times(columns, spec.time)
        if (dated := ~times.missing & ~times.bad).any():
            samples.append(Columns(columns.table.filter(dated)))
    return samples


def _task(spec: Spec, samples: list[Columns]) -> str:
    """Binary, unless a label says otherwise."""
    labels = [infer.notation_of(spec).numbers(columns[spec.target]).values for columns in samples]
    values = np.concatenate([[0.0], *labels])
    return "binary" if np.isin(values[~np.isnan(values)], [-1, 0, 1]).all() else "regression"
