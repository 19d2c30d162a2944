"""A user's file of holidays, as the dates that a checkpoint keeps."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import flag_text
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.times import read_times

MAX_BYTES = 1 << 20


def listed_in(path: str, read: Callable[[str], bytes] = lambda p: Path(p).read_bytes()) -> str:
    """Each line has a date and perhaps a name, in either order. A header is passed over."""
    try:
        if len(data := read(path)) > MAX_BYTES:
            raise UsageError(f"--holidays: {path} is over the limit of {MAX_BYTES >> 20} MiB")
        lines = data.decode("utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UsageError(
            f"--holidays is a code such as NZ-AUK, or a UTF-8 file of dates; {path}: {error}"
        ) from None
    mark = max(",;\t|", key=lambda mark: sum(mark in line for line in lines) + (mark != ",") / 2)
    rows = [[c.strip() for c in row if c.strip()] for row in csv.reader(lines, delimiter=mark)]
    rows = [row for row in rows if row and not row[0].startswith("#")]
    readings = [_dates(rows, order) for order in ("day-first", "month-first")]
    first, second = sorted(readings, key=len, reverse=True)
    if not first:
        raise UsageError(f"--holidays: {path} has no date; write one to a line, as in 2024-12-25")
    if bad := [row for at, row in enumerate(rows) if at > min(first) and at not in first]:
        raise UsageError(f"--holidays: {path} has a line with no date: {' '.join(bad[0])[:60]!r}")
    if len(first) == len(second) and first != second:
        raise UsageError(
            f"--holidays: the dates in {path} could be day first or month first; write 2024-12-25"
        )
    return flag_text(tuple(sorted(set(first.values()))))


def _dates(rows: list[list[str]], order: str) -> dict[int, str]:
    """By row, `date=name`. A bare number, such as a row's index or a year, is no date."""
    places = [
        (at, cell)
        for at, row in enumerate(rows)
        for cell in row
        if not re.fullmatch(r"[\d.]{1,5}", cell)
    ]
    texts = [re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", cell) for _, cell in places]
    times = read_times(pa.array(texts, pa.string()), order, Notation())
    days, found = times.micros.astype("datetime64[us]").astype("datetime64[D]"), {}
    for index in np.flatnonzero(~times.missing & ~times.bad)[::-1]:
        at, cell = places[index]
        names = [other for other in rows[at] if other != cell and re.search(r"[^\W\d]", other)]
        found[at] = f"{days[index]}={names[-1][:60] if names else ''}"
    return found
