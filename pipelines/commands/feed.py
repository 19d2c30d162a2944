"""`fourier-beam feed`: a file's events to a topic in time order, as if they were happening."""

import math
import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.labels import TIME_FIELD
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.tables import column
from fourier_beam.operators.queues.sorting import Sorter
from fourier_beam.operators.schemes import check_topic, open_topic
from fourier_beam.operators.scoring.predictions import TIMESTAMP
from fourier_beam.operators.sinks.encoding import batched, json_lines
from fourier_beam.operators.sinks.topic import Topic
from fourier_beam.operators.sources.files.survey import Files
from fourier_beam.operators.spec import Spec
from fourier_beam.pipelines.options import given_settings

_PATIENCE_SECONDS = 60
_SHORTEST_PAUSE_SECONDS = 0.01
_MESSAGES_AT_ONCE = 1000


def main(arguments: Namespace, _: list[str]) -> None:
    job, given = given_settings(arguments)
    if not (0 <= arguments.speed < math.inf and arguments.batch > 0):
        raise UsageError("--speed and --batch must be above zero")
    if arguments.label_topic and not (given.get("target") and given.get("id")):
        raise UsageError("--label-topic needs --target and --id, and --label-time or --label-delay")
    if not arguments.label_topic and {"label_time", "label_delay"} & given.keys():
        raise UsageError("labels are held back only with --label-topic")
    # Only times are read, so any period will do.
    given = {"target": given.get("time") or "-"} | given
    spec = Spec(**given, period="1d", micro_batch="1d", numeric=())
    names = {"--topic": arguments.topic} | (
        {"--label-topic": arguments.label_topic} if arguments.label_topic else {}
    )
    for flag, name in names.items():
        check_topic(name, flag)
    files = Files.open(job.input, spec, job.encoding)
    spec = files.settle_spelling(spec.replace(decimal=spec.decimal or "point"), None)
    topics = [
        open_topic(name, lambda seconds: seconds < _PATIENCE_SECONDS, job.kafka_config)
        for name in names.values()
    ]
    for topic in topics:
        topic.create() if arguments.create else topic.require()
    counts = _publish(_in_order(files, spec, len(topics) > 1), topics, arguments)
    for topic, count, kind in zip(topics, counts, ("events", "labels"), strict=False):
        print(f"Published {count:,} {kind} to {topic.name}")


def _in_order(files: Files, spec: Spec, splits: bool) -> Iterator[pa.Table]:
    """Lines with the index of their topic. `batch` is their time, which a Sorter sorts by."""
    sorter, parser, undated, dated = Sorter(), Parser(spec), 0, 0
    for reader in files.readers:
        for block in reader.blocks():
            times = parser.read_times(Columns(block.table), spec.time)
            usable = ~times.missing & ~times.bad
            undated += block.broken.num_rows + int((~usable).sum())
            if usable.any():
                dated += int(usable.sum())
                columns, real = (
                    Columns(block.table.filter(usable)),
                    times.real(spec.timezone)[usable],
                )
                parts = _split(parser, columns, real) if splits else [(columns.table, real)]
                for index, (table, when) in enumerate(parts):
                    topic = np.full(len(when), index, np.int8)
                    sorter.add(pa.table({"batch": when, "topic": topic, "line": json_lines(table)}))
    if not dated:
        raise UsageError(f"--time: no row has a readable {spec.time}; see --time-format")
    if undated:
        log.warning("left out %s rows that are broken or have no readable time", f"{undated:,}")
    return (part for part, _ in sorter.read())


def _split(parser: Parser, columns: Columns, real: np.ndarray) -> list[tuple[pa.Table, np.ndarray]]:
    """The events without what gives their labels away, and the labels, each with their times."""
    spec, names = parser.spec, [parser.spec.target]
    known = real + spec.micros("label_delay")
    if spec.label_time:
        times = parser.read_times(columns, spec.label_time)
        known = np.maximum(times.real(spec.timezone), real)
        known[times.missing | times.bad] = BEFORE_ALL
        names += columns.parts(spec.label_time)
    hidden = {columns.find(name) for name in names}
    needed = {columns.find(name) for name in (str(spec.id), *columns.parts(spec.time))}
    shown = [index for index in range(len(columns.names)) if index not in hidden - needed]
    labels = {name: columns[name] for name in (str(spec.id), *names)}
    texts, rows = cells.distinct(columns[spec.target])
    present = ~parser.notation.is_missing(cells.canonical(texts))[rows] & (known > BEFORE_ALL)
    table = pa.table(labels | {TIME_FIELD: pa.array(known, TIMESTAMP)}).filter(present)
    return [(columns.table.select(shown), real), (table, known[present])]


def _publish(parts: Iterator[pa.Table], topics: list[Topic], arguments: Namespace) -> list[int]:
    counts, began, first = [0] * len(topics), 0.0, None
    for part in parts:
        times, start = column(part, "batch"), 0
        if first is None:
            began, first = time.monotonic(), int(times[0])
        while start < len(times):
            end = min(start + _MESSAGES_AT_ONCE * arguments.batch, len(times))
            if arguments.speed:
                wait = began + (times[start] - first) / SECOND / arguments.speed - time.monotonic()
                time.sleep(max(wait, _SHORTEST_PAUSE_SECONDS) if wait > 0 else 0)
                reached = first + (time.monotonic() - began) * arguments.speed * SECOND
                end = min(end, max(int(np.searchsorted(times, reached, side="right")), start + 1))
            for index, topic in enumerate(topics):
                own = part[start:end].filter(column(part[start:end], "topic") == index)
                datas, starts = batched(own["line"].to_pylist(), arguments.batch, topic.most_bytes)
                topic.publish(datas, column(own, "batch")[starts].tolist())
                counts[index] += own.num_rows
            start = end
    return counts
