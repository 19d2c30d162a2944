"""Scoring by way of Arrow's tables, which takes any rows and can say what is wrong with one."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.errors import UsageError, log
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.events import rejects
from fourier_beam.operators.events.columns import with_kept_text
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.events.wanted import WantedFields
from fourier_beam.operators.scoring.predictions import prediction_table
from fourier_beam.operators.scoring.ranking import Scores
from fourier_beam.operators.scoring.shards import ShardModels
from fourier_beam.operators.spec import Spec

_WITHOUT_SIGN = 2**63 - 1

# By its place among the caller's rows, each row as `Context.merged` gives it.
Records = dict[int, Mapping[str, Any]]


class _Parsed(NamedTuple):
    places: np.ndarray  # Of the usable rows, among the caller's.
    events: Events  # Of those rows.


class TableScorer:
    def __init__(
        self, spec: Spec, models: ShardModels, wanted: WantedFields, parser: Parser
    ) -> None:
        self._spec = spec
        self._models = models
        self._wanted = wanted
        self._parser = parser
        self._has_warned = False

    def predict(self, table: pa.Table) -> tuple[pa.Table, int]:
        """The predictions, and how many are beyond a forecaster's horizon.

        Raises UsageError if any row is unusable.
        """
        events, rejected = self._parser.parse(table)
        rejects.require_none(rejected)
        predictions, values = self._score(events)
        return predictions, int(self._models.beyond_horizon(events, values).sum())

    def score(self, events: Events, late: np.ndarray | None = None) -> tuple[pa.Table, np.ndarray]:
        """As `Scorer.score_with_values`."""
        predictions, values = self._score(events, late)
        if not self._has_warned and self._models.beyond_horizon(events, values).any():
            self._has_warned = True
            log.warning("for some rows, %s", horizon_warning(self._spec))
        return predictions, values

    def _score(self, events: Events, late: np.ndarray | None = None) -> tuple[pa.Table, np.ndarray]:
        values, versions = self._models.of_events(events)
        lacks_model = None
        if late is None:
            lacks_model = self._models.lacks_model(versions)
            late = np.zeros(len(events), bool)
            if not self._spec.id:
                events = events.replace(id_hash=_numbered(events.id_hash))
        table = prediction_table(self._spec, events, values, versions, late, lacks_model)
        return table, values

    def answers(self, records: Records, faults: dict[int, str]) -> dict[int, dict[str, Any]]:
        """By place, the prediction of each usable record. The others are added to `faults`."""
        answers: dict[int, dict[str, Any]] = {}
        for part in self._parse_records(records, faults):
            predictions, values = self._score(part.events)
            answers.update(zip(part.places.tolist(), predictions.to_pylist(), strict=True))
            for place in part.places[self._models.beyond_horizon(part.events, values)].tolist():
                answers[place]["warning"] = horizon_warning(self._spec)
        return answers

    def scores_of_records(self, records: Records, faults: dict[int, str]) -> Scores:
        """Each place is in either `records` or `faults`."""
        size = len(records) + len(faults)
        return self._scores(self._parse_records(records, faults), size, faults)

    def scores_of_table(self, table: pa.Table) -> Scores:
        faults: dict[int, str] = {}
        parsed = self._parse(table, np.arange(table.num_rows), faults)
        return self._scores([parsed], table.num_rows, faults)

    def _scores(self, parts: list[_Parsed], size: int, faults: dict[int, str]) -> Scores:
        spec = self._spec
        values = np.zeros((size, spec.objective.width))
        without_model = []
        beyond_horizon = []
        for part in parts:
            outputs = self._models.of_events(part.events)
            values[part.places] = outputs.values
            lacks_model = self._models.lacks_model(outputs.versions)
            if spec.job_kind.has_series:
                lacks_model = ~spec.objective.is_made(outputs.values)
            if lacks_model is not None:
                without_model += part.places[lacks_model].tolist()
            is_beyond = self._models.beyond_horizon(part.events, outputs.values)
            beyond_horizon += part.places[is_beyond].tolist()
        return Scores(values, faults, without_model, beyond_horizon)

    def _parse_records(self, records: Records, faults: dict[int, str]) -> list[_Parsed]:
        """A time such as date+hour is one field or two, and a table can have only one form."""
        time = self._spec.time
        if "+" not in time:
            return self._parse_together(records, list(records), faults)
        whole = [place for place, record in records.items() if time in record]
        in_parts = [place for place, record in records.items() if time not in record]
        parsed = self._parse_together(records, whole, faults)
        return parsed + self._parse_together(records, in_parts, faults)

    def _parse_together(
        self, records: Records, places: Sequence[int], faults: dict[int, str]
    ) -> list[_Parsed]:
        """If a row spoils the whole table, that is halved until the row stands alone."""
        if not places:
            return []
        try:
            table = self._wanted.table_of([records[place] for place in places])
            return [self._parse(with_kept_text(table, self._spec.keep), np.array(places), faults)]
        except UsageError as error:
            if len(places) == 1:
                faults[places[0]] = str(error)
                return []
        half = len(places) // 2
        parsed = self._parse_together(records, places[:half], faults)
        return parsed + self._parse_together(records, places[half:], faults)

    def _parse(self, table: pa.Table, places: np.ndarray, faults: dict[int, str]) -> _Parsed:
        of_table = Faults(table.num_rows)
        events = self._parser.read_events(table, of_table)
        is_usable = of_table.clean
        faults.update(zip(places[~is_usable].tolist(), of_table.reasons(), strict=True))
        return _Parsed(places[is_usable], events[is_usable])


def horizon_warning(spec: Spec) -> str:
    return (
        f"the time is more than the horizon of {spec.horizon} after the newest label, so the "
        "forecast is less sure than its band says"
    )


def _numbered(hashes: np.ndarray) -> np.ndarray:
    """The ids of rows that have none: each row's hash with its number among equal ones."""
    order = np.argsort(hashes, kind="stable")
    in_order = hashes[order]
    copies = np.empty_like(order)
    copies[order] = np.arange(len(order)) - np.searchsorted(in_order, in_order)
    return combine(hashes, copies) & _WITHOUT_SIGN
