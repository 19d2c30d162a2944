"""How an input spells its times and numbers. What is ambiguous is refused, never guessed."""

import itertools
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.errors import UsageError
from fourier_beam.models.parsing import cells
from fourier_beam.models.parsing.times import EPOCH_UNITS, YEAR_LAST, epoch_unit

_COMPACT = r"^(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?$"


def time_format(name: str, columns: Iterable[pa.Array], earlier: str | None) -> str | None:
    """The format that the cells of a time column call for, reading no more of them than it takes.

    `earlier` is the format of the run being resumed, and settles what this input leaves open.
    """
    texts = (cells.distinct(cells.decoded(column))[0] for column in columns if _is_spelt(column))
    texts = (some for some in (part.filter(pc.not_equal(part, "")) for part in texts) if len(some))
    if (first := next(texts, None)) is None:
        return None
    if cells.matches(first, YEAR_LAST).any():
        return _order(name, itertools.chain([first], texts), earlier)
    numbers = cells.Notation().numbers(first).values
    if np.isnan(numbers).mean() > 0.5:
        return None
    if (compact := cells.matches(first, _COMPACT)).mean() > 0.95:
        digits = len(first.filter(compact)[0].as_py())
        return "%Y%m%d%H%M%S"[: digits - 2]
    if earlier:
        return earlier
    typical = np.nanmedian(np.abs(numbers))
    if np.nanmin(numbers) > 20_000 and np.nanmax(numbers) < 80_000:
        raise UsageError(
            f"{name}: {typical:g} may be a spreadsheet's day number or seconds since 1970; "
            "give --time-format spreadsheet or --time-format epoch-s"
        )
    return next(unit for unit, size in EPOCH_UNITS.items() if size == epoch_unit(typical))


def _is_spelt(column: pa.Array) -> bool:
    return not pa.types.is_temporal(cells.decoded(column[:0]).type)


def _order(name: str, parts: Iterable[pa.Array], earlier: str | None) -> str:
    example = ""
    for texts in parts:
        texts = texts.filter(cells.matches(texts, YEAR_LAST))
        fields = pc.extract_regex(texts, YEAR_LAST)
        first, second = (
            pc.struct_field(fields, n).cast("int64").to_numpy() for n in ("first", "second")
        )
        days_first, months_first = (first > 12) & (second <= 12), (second > 12) & (first <= 12)
        counts = int(days_first.sum()), int(months_first.sum())
        if min(counts) > 0.05 * max(counts):
            one, other = (texts.filter(side)[0].as_py() for side in (days_first, months_first))
            raise UsageError(
                f"{name} has the day first in {one!r} but the month first in {other!r}; "
                "give --time-format day-first or month-first, and the other rows are rejected"
            )
        if any(counts):
            return "day-first" if counts[0] > counts[1] else "month-first"
        example = example or (texts[0].as_py() if len(texts) else "")
    if earlier in ("day-first", "month-first"):
        return earlier
    raise UsageError(
        f"{name}: {example!r} may have the day or the month first; "
        "give --time-format day-first or --time-format month-first"
    )


def decimal_mark(columns: dict[str, pa.Array], earlier: str | None) -> str | None:
    """Whether 1,234 is a little over one or over a thousand, judged by the cells around it."""
    commas, points, unsure = 0, 0, ""
    for name, column in columns.items():
        if not cells.is_text(column := cells.decoded(column)):
            continue
        texts = pc.utf8_trim(cells.distinct(column)[0], "()-")
        if cells.matches(texts, r"^[+-]?\d[\d., ]*$").sum() < (len(texts) - 1) / 2:
            continue
        either = cells.matches(texts, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
        comma = cells.matches(
            texts, r"^[+-]?(\d+|\d{1,3}([. ]\d{3})+),\d+$|^[+-]?\d+(\.\d{3}){2,}$"
        )
        point = cells.matches(
            texts, r"^[+-]?(\d+|\d{1,3}([, ]\d{3})+)\.\d+$|^[+-]?\d+(,\d{3}){2,}$"
        )
        commas += int((comma & ~either).sum())
        points += int((point & ~either).sum())
        if (comma & either).any():
            unsure = unsure or f"{name}: {texts.filter(comma & either)[0].as_py()!r}"
    if commas or points:
        return "comma" if commas > points else "point"
    if unsure and not earlier:
        raise UsageError(
            f"{unsure} may have a decimal comma or a thousands separator; "
            "give --decimal comma or --decimal point"
        )
    return earlier
