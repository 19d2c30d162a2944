"""Rows that wait in Beam's state until there are enough for a Parquet part."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from fourier_beam.operators import parcels
from fourier_beam.operators.events import tables
from fourier_beam.operators.learning.chunks import Report
from fourier_beam.operators.sinks.parts import DATA_SETS

_PART_BYTES = 32 << 20


class Outbox:
    """A part must be closed before its bundle is committed, so a bundle's rows wait here."""

    def __init__(self, shard: int, bag: Any) -> None:
        found: dict[int, dict[str, Any]] = {}
        stored = parcels.joined(bag.read())
        for name, data in stored.items():
            number, data_set = name.split("/")
            found.setdefault(int(number), {})[data_set] = tables.from_bytes(data)
        self.reports = [Report(shard, number, **found[number]) for number in sorted(found)]
        self._bytes = sum(map(len, stored.values()))

    def passed(self, reports: Iterable[Report], bag: Any) -> Iterator[Report]:
        """The reports, of which the folder gets rows only with a checkpoint or a full part."""
        for report in reports:
            if report.checkpoint:
                yield replace(report, for_folder=(*self.emptied(bag), report))
                continue
            self.reports.append(report)
            for name in DATA_SETS:
                if (table := getattr(report, name)) is not None:
                    data = tables.to_bytes(table)
                    self._bytes += len(data)
                    for parcel in parcels.of(f"{report.number}/{name}", data):
                        bag.add(parcel)
            yield replace(report, for_folder=self.emptied(bag) if self._bytes > _PART_BYTES else ())

    def emptied(self, bag: Any) -> tuple[Report, ...]:
        reports, self.reports, self._bytes = self.reports, [], 0
        if reports:
            bag.clear()
        return tuple(reports)
