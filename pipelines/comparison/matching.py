"""The events that both runs have, with their labels.

DuckDB joins and sorts them, under TMPDIR if they do not fit in its share of the memory. The tables
that it is given are those of `RunRows`.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events.rows import CHUNK_ROWS
from fourier_beam.pipelines.comparison.rows import RunRows, Terms, value_columns

_MEMORY = "512MB"

# Each prediction with the label that its own run has for it. That `is_assumed` if it is only
# --missing-label, for want of a joined one.
_LABELLED = """
    SELECT
        p.* EXCLUDE (silence) REPLACE (coalesce(p.label, l.label, p.silence) AS label),
        l.label IS NOT NULL AS is_joined,
        coalesce(p.label, l.label) IS NULL AND p.silence IS NOT NULL AS is_assumed
    FROM {run}_predictions p
    LEFT JOIN (SELECT own, max(label) AS label FROM {run}_labels GROUP BY own) l USING (own)
"""
# `predict` scores a repeat too. Of repeats, this keeps the one that a run would learn. Rows of
# different keys have one `event` only if the other run has other keys, and so cannot be matched.
_ONE_FOR_EACH_ID = f"""
    SELECT *, 0 AS place, 0 AS tied_labels FROM ({_LABELLED})
    WINDOW repeats AS (
        PARTITION BY event ORDER BY label DESC NULLS LAST, value_0
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    )
    QUALIFY row_number() OVER repeats = 1 AND min(own) OVER repeats = max(own) OVER repeats
"""
# Without ids, the events of one time are paired in the order of their labels, if both runs have the
# same labels there. Sums of losses do not depend on which of two equal labels a row is paired with.
_NUMBERED_BY_LABEL = f"""
    SELECT *, row_number() OVER ties AS place, sum(hash(label, weight)) OVER ties AS tied_labels
    FROM ({_LABELLED})
    WINDOW ties AS (
        PARTITION BY event ORDER BY label, weight, is_waiting, value_0
        ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
    )
"""
# A label may reach only one of two live jobs in time. It then counts for both, since leaving the
# event out would drop only positives, and so favour the run that predicts less.
_PAIRS = """
    CREATE TABLE pairs AS
    SELECT
        a.time, a.event, a.place,
        if(a.is_assumed AND b.is_joined, b.label, coalesce(a.label, b.label)) AS label,
        a.label <> b.label AS labels_differ,
        coalesce(a.weight, b.weight, 1) AS weight,
        a.is_guess AS first_is_guess,
        b.is_guess AS second_is_guess,
        CASE
            WHEN a.is_waiting OR b.is_waiting THEN 'waiting'
            WHEN a.label IS NULL AND b.label IS NULL THEN 'unlabelled'
            WHEN (a.is_assumed AND b.is_joined) OR (a.is_joined AND b.is_assumed) THEN 'scored'
            WHEN labels_differ OR a.tied_labels <> b.tied_labels THEN 'other_label'
            ELSE 'scored'
        END AS fate,
        {values}
    FROM first_events a JOIN second_events b
    ON a.event = b.event AND a.time = b.time AND a.place = b.place
"""
_RARE_LABELS = """
    SELECT
        (SELECT count(*) FROM pairs WHERE fate = 'other_label' AND labels_differ),
        coalesce(sum(events) - max(events), 0)
    FROM (SELECT count(*) AS events FROM pairs WHERE fate = 'scored' GROUP BY label)
"""


class Fates(NamedTuple):
    """The events that both runs have, by what becomes of them."""

    scored: int = 0
    waiting: int = 0  # For a label, in a run where silence counts as one.
    unlabelled: int = 0
    other_label: int = 0  # The runs disagree on it.


class Pairs(NamedTuple):
    """Some of the scored events. The values are [B, as many as `value_columns`]."""

    time: np.ndarray
    label: np.ndarray
    weight: np.ndarray
    first_values: np.ndarray
    second_values: np.ndarray


class Matches:
    def __init__(self, database: duckdb.DuckDBPyConnection, terms: Terms) -> None:
        self._database = database
        self._terms = terms
        self._values = [f"value_{index}" for index in range(len(value_columns(terms.task)))]

    @classmethod
    @contextmanager
    def of(cls, first: RunRows, second: RunRows, terms: Terms) -> Iterator["Matches"]:
        with tempfile.TemporaryDirectory(prefix="fourier-beam-") as folder:
            config: dict[str, str | bool | int | float | list[str]] = {
                "memory_limit": _MEMORY,
                "temp_directory": folder,
                "threads": 1,  # Each would need memory of its own.
                "preserve_insertion_order": False,
                "autoinstall_known_extensions": False,
            }
            try:
                with duckdb.connect(config=config) as database:
                    database.execute("SET enable_progress_bar = false")
                    matches = cls(database, terms)
                    matches._load("first", first)
                    matches._load("second", second)
                    matches._pair()
                    yield matches
            except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
                cause = str(error).splitlines()[0]
                raise UsageError(f"compare needs more room under TMPDIR: {cause}") from None

    def _load(self, run: str, rows: RunRows) -> None:
        values = ", ".join(f"{name} DOUBLE" for name in self._values)
        self._database.execute(f"CREATE TABLE {run}_labels (own BIGINT, label DOUBLE)")
        self._database.execute(
            f"CREATE TABLE {run}_predictions (own BIGINT, label DOUBLE, event BIGINT, time BIGINT, "
            f"silence DOUBLE, is_waiting BOOLEAN, is_guess BOOLEAN, weight DOUBLE, {values})"
        )
        self._insert(f"{run}_labels", rows.labels())
        self._insert(f"{run}_predictions", rows.predictions())
        events = _ONE_FOR_EACH_ID if self._terms.by_id else _NUMBERED_BY_LABEL
        self._database.execute(f"CREATE TABLE {run}_events AS {events.format(run=run)}")
        self._database.execute(f"DROP TABLE {run}_predictions")

    def _insert(self, name: str, tables: Iterator[pa.Table]) -> None:
        for table in tables:
            self._database.from_arrow(table).insert_into(name)

    def _pair(self) -> None:
        values = [f"a.{name} AS first_{name}, b.{name} AS second_{name}" for name in self._values]
        self._database.execute(_PAIRS.format(values=", ".join(values)))

    def fates(self) -> Fates:
        counts = self._database.execute("SELECT fate, count(*) FROM pairs GROUP BY fate").fetchall()
        return Fates(**dict(counts))

    def disagree_on_rare_labels(self) -> bool:
        """Whether more labels differ than agree, apart from those that agree on the commonest.

        Two unrelated logs of clicks agree on most labels, since most are zero.
        """
        ((differing, agreeing),) = self._database.execute(_RARE_LABELS).fetchall()
        return bool(differing > agreeing)

    def guesses(self) -> tuple[int, int]:
        """For each run, the scored events that it predicted before it had learned any label."""
        ((first, second),) = self._database.execute(
            "SELECT count_if(first_is_guess), count_if(second_is_guess) FROM pairs "
            "WHERE fate = 'scored'"
        ).fetchall()
        return first, second

    def span(self, run: str) -> tuple[int, int] | None:
        """The times of the first and the last prediction of the run `first` or `second`."""
        query = f"SELECT min(time), max(time) FROM {run}_events"
        ((first, last),) = self._database.execute(query).fetchall()
        return None if first is None else (first, last)

    def scored(self) -> Iterator[Pairs]:
        """In time order."""
        query = "SELECT * FROM pairs WHERE fate = 'scored' ORDER BY time, event, place"
        for block in self._database.sql(query).to_arrow_reader(CHUNK_ROWS):
            yield Pairs(
                time=block["time"].to_numpy(),
                label=block["label"].to_numpy(),
                weight=block["weight"].to_numpy(),
                first_values=self._matrix(block, "first"),
                second_values=self._matrix(block, "second"),
            )

    def _matrix(self, block: pa.RecordBatch, run: str) -> np.ndarray:
        return np.column_stack([block[f"{run}_{name}"].to_numpy() for name in self._values])
