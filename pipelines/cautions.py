"""Warnings about a run on files that will finish, but whose results may mislead."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fourier_beam.models.cycles.clock import to_wall
from fourier_beam.models.cycles.durations import DAY, HOUR, WEEK, format_duration
from fourier_beam.models.errors import log
from fourier_beam.models.features.hashing import combine
from fourier_beam.operators.autodetect import conventions, infer, leaks
from fourier_beam.operators.events import cells
from fourier_beam.operators.events.columns import Columns
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rejects import Faults
from fourier_beam.operators.learning.memory import MODEL_COPIES, PROCESS_BYTES, size_text
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.sources.files.survey import Files, Survey
from fourier_beam.operators.spec import Spec

# Two turns, less the night that two weeks of opening hours end with.
_FEWEST_TURNS = 1.9
_FEWEST_TIMES = 10  # From fewer, a common spacing may be chance.
_SPARSE_MICRO_BATCHES = 2  # Rows that are never closer than so many do not fit a forecaster.
_FEWEST_IDS = 200
# A search for leaks reads so many rows, and more for classes, of which one may be rare.
_LEAK_ROWS, _CLASS_ROWS, _LEAK_CELLS = 3_000, 20_000, 400_000
_MANY_KEYS, _MANY_BYTES = 1_000, 2e9
_LONG_GAP = 5 * 365 * DAY
_UNIT_ROWS, _FEWEST_AMOUNTS = 2_000, 30
_AMOUNT = r"^\D{0,6}\d[\d.,]*[.,]\d+\D{0,8}$|^[-+]?\d+\pZ?[\pL°][\pL/²³]{0,7}$"
_OTHERS = "name the other features with --numeric, --categorical and --text"


def warn_of(given: Spec, files: Files, survey: Survey) -> None:
    """Reads no file. Features that the user named are taken on trust."""
    spec = survey.spec
    if not survey.rows:
        return
    times = _sampled_times(spec, files.samples)
    walls = to_wall(spec.timezone, times)
    spacing = _spacing(walls)
    lines = [*_short_span(survey, spacing), *_strays(survey, times), *_unresolved(spec, spacing)]
    lines += _unlike_micro_batches(spec, walls)
    lines += [*_many_keys(survey, files), *_parted_missing(spec)]
    lines += filter(None, [conventions.summer_time_warning(spec, files.samples)])
    if not given.names_features:
        lines += _absent(spec, files)
        if spec.job_kind.writes_forecasts and spec.features:
            lines.append(
                f"{_each(list(spec.features))} is taken to be known {spec.horizon} in advance; "
                "if it is not, name the features that are, or give --numeric ''"
            )
        lines += [line for find in (_units, _ids, _leaks) for line in find(spec, files.samples)]
    for line in lines:
        log.warning("%s", line)


def _parted_missing(spec: Spec) -> Iterator[str]:
    for whole, part in pairwise(spec.missing if spec.decimal == "comma" else ()):
        if whole.lstrip("-").isdigit() and part.isdigit():
            yield f"--missing has both {whole} and {part}; for one number write {whole}.{part}"


def _sampled_times(spec: Spec, samples: Sequence[Columns]) -> np.ndarray:
    parser, parts = Parser(spec), []
    for sample in samples:
        times = parser.read_times(sample, spec.time)
        parts.append(times.real(spec.timezone)[~times.missing & ~times.bad])
    return np.concatenate(parts)


def _spacing(walls: np.ndarray) -> int:
    """The spacing of the grid that the times lie on, or zero if they are too few."""
    gaps = np.diff(np.sort(walls))
    return int(np.gcd.reduce(gaps)) if np.count_nonzero(gaps) >= _FEWEST_TIMES else 0


def _short_span(survey: Survey, spacing: int) -> Iterator[str]:
    spec = survey.spec
    span = survey.last - survey.first + max(spec.width, spacing // 1000 * 1000)
    if long := [period.length for period in spec.periods if span < _FEWEST_TURNS * period.length]:
        shown = f"{span / DAY:.1f}".removesuffix(".0") + "d" if span > 2 * DAY else None
        if spec.ticks_a_year:
            shown = format_duration(round(span / spec.width) * spec.width)
        remedy = "add data, or give a shorter period"
        if 0 <= survey.first < 365 * DAY:
            remedy = "its times are in 1970, so check --time and --time-format"
        elif len(long) < len(spec.periods):
            remedy = "add data, or drop that period"
        elif spec.ticks_a_year:
            remedy = "the forecasts will follow the year only roughly"
        yield (
            f"the data spans {shown or format_duration(span)}, under two turns of --period "
            f"{','.join(map(format_duration, long))}, so a cycle cannot be told from a trend; "
            f"{remedy}"
        )


def _unlike_micro_batches(spec: Spec, walls: np.ndarray) -> Iterator[str]:
    """A forecaster takes one value for each series and micro-batch."""
    if not spec.job_kind.has_series or spec.aggregate:
        return
    gaps = np.diff(np.unique(walls))
    if len(gaps) < _FEWEST_TIMES:
        return
    gap = int(np.sort(gaps)[len(gaps) // 2])
    if gaps.min() >= _SPARSE_MICRO_BATCHES * spec.width:
        yield (
            f"the rows are about {format_duration(gap)} apart, but each {spec.micro_batch} gets a "
            "forecast as large as a row; give a --micro-batch that fits them, such as 1w or 1mo"
        )
    elif 2 * gap <= spec.width and gap in (HOUR, DAY, WEEK):
        yield (
            f"the rows are {format_duration(gap)} apart, so a forecast is of their mean in each "
            f"{spec.micro_batch}; for their sum, give --aggregate sum"
        )


def _strays(survey: Survey, sampled: np.ndarray) -> Iterator[str]:
    """A zero, a spreadsheet's day number or a mistyped year is a time, but far from the others."""
    ends = [end for spans in survey.spans for span in spans for end in (span.first, span.last)]
    times = np.sort(np.concatenate([sampled, np.array(ends, np.int64)]))
    at = int(np.diff(times).argmax())
    before, after = times[at : at + 2]
    if after - before > max(_LONG_GAP, 0.8 * (times[-1] - times[0])):
        last, first = np.array([before, after], "datetime64[us]").astype("datetime64[D]")
        yield (
            f"{survey.spec.time} jumps from {last} to {first}, so some times may be misread or "
            "mistyped; mend those rows, or check --time-format"
        )


def _unresolved(spec: Spec, spacing: int) -> Iterator[str]:
    """Times that meet only n phases of a period resolve n / 2 of its harmonics."""
    if not spacing or spec.timezone_column:
        return
    for length, given in (period for period in spec.periods if not period.follows_calendar):
        most = length // int(np.gcd(spacing, length)) // 2
        name = format_duration(length)
        if not most:
            yield (
                f"times in steps of {format_duration(spacing)} cannot resolve --period {name}; "
                "give only longer periods, or if the hour has its own column, --time DATE+HOUR"
            )
        elif given and given > most:
            yield (
                f"--period {name}:{given} has more harmonics than times in steps of "
                f"{format_duration(spacing)} can resolve; give --period {name}:{most}"
            )


def model_bytes(survey: Survey, files: Files) -> int:
    """An estimate for a run with --key, from the categories that each key has in the first rows."""
    spec, pairs, rows = survey.spec, [], 0
    for sample in files.samples:
        events = Parser(spec).read_events(sample.table, Faults(sample.table.num_rows))
        tokens = events.features(spec)
        pairs.append(combine(np.repeat(events.key_hash, np.diff(tokens.offsets)), tokens.hashes))
        rows += len(events)
    counts = np.unique(np.concatenate(pairs), return_counts=True)[1]
    # Those seen once tell how fast new ones come (Good and Turing); that rate falls as rows pass.
    categories = len(counts) + (counts == 1).sum() * np.log(max(survey.rows / max(rows, 1), 1))
    shard = Shard(spec.replace(device="cpu"), read=None)
    keys = survey.keys * shard.state.entry_bytes("slot")
    return int(keys + categories * shard.bank.category_bytes)


def _many_keys(survey: Survey, files: Files) -> Iterator[str]:
    if survey.keys < _MANY_KEYS:
        return
    if (size := PROCESS_BYTES + MODEL_COPIES * model_bytes(survey, files)) > _MANY_BYTES:
        yield (
            f"--key has {survey.keys:,} values, whose models need about {size_text(size)} of "
            f"memory; to share one model, give {survey.spec.key} to --categorical"
        )


def _absent(spec: Spec, files: Files) -> Iterator[str]:
    """A column that was renamed or dropped between exports. Fields of JSON come and go."""
    for reader, sample in zip(files.readers, files.samples, strict=True):
        lacking = [name for name in spec.features if sample.find(name) is None]
        if lacking and reader.format != "json":
            yield (
                f"{_each(lacking)} is not in {reader.file.path}, and counts as missing there; "
                "if it has another name there, rename it"
            )
            return


def _units(spec: Spec, samples: Sequence[Columns]) -> Iterator[str]:
    """Amounts such as 12 kg or EUR 3.50: one frame around many numbers. Shop 12 is a name."""
    for name in spec.categorical or ():
        if not cells.is_text(column := infer.sampled(samples, name)):
            continue
        texts = infer.filled(column[:_UNIT_ROWS].unique(), spec)
        amounts = texts.filter(cells.matches(texts, f"{_AMOUNT}|^-?\\d+ days? [+\\d:.]+$"))
        frames = pc.replace_substring_regex(amounts, r"[-+]?\d[\d.,]*", "#").unique()
        if len(amounts) >= max(_FEWEST_AMOUNTS, len(texts) / 3) and len(frames) <= 3:
            yield (
                f"{name} is used as categories, since {amounts[0].as_py()[:40]!r} is not a plain "
                "number; if it holds amounts, write them bare and with one decimal mark"
            )


def _ids(spec: Spec, samples: Sequence[Columns]) -> Iterator[str]:
    """Inference leaves out the plainest ids. These have gaps, or a few repeats."""
    notation, found = infer.notation_of(spec), []
    for name in spec.categorical or ():
        if not cells.is_list(column := infer.sampled(samples, name)):
            column = cells.as_text(column).drop_null()
            if len(column) >= _FEWEST_IDS and _nearly_unique(column):
                found.append(name)
    longest = max(samples, key=lambda sample: sample.table.num_rows)
    for name in spec.numeric or ():
        if _counts_up(notation.numbers(longest[name][: 10 * _FEWEST_IDS]).values):
            found.append(name)
    if found:
        yield (
            f"{_each(found)} may be an id, with a new value in nearly every row; "
            f"give it as --id, or {_OTHERS}"
        )


def _nearly_unique(column: pa.Array) -> bool:
    parts = (column[:_FEWEST_IDS], column)
    return all(pc.count_distinct(part).as_py() > 0.98 * len(part) for part in parts)


def _counts_up(values: np.ndarray) -> bool:
    whole = len(values) >= _FEWEST_IDS and (values % 1 == 0).all()
    return bool(whole and (np.diff(values) > 0).all())


def _leaks(spec: Spec, samples: Sequence[Columns]) -> Iterator[str]:
    classes = not spec.objective.scales_labels
    rows = min(_LEAK_CELLS // max(len(spec.features), 1), _CLASS_ROWS if classes else _LEAK_ROWS)
    heads = [Columns(sample.table[: max(rows // len(samples), 1)]) for sample in samples]
    parser = Parser(spec)
    faults = [Faults(head.table.num_rows) for head in heads]
    labels = np.concatenate(
        [parser.read_labels(h[spec.target], own) for h, own in zip(heads, faults, strict=True)]
    )
    usable = ~np.isnan(labels) & np.concatenate([own.clean for own in faults])
    numeric, codes = {}, {}
    for name in spec.numeric or ():
        values = [parser.notation.numbers(head[name]).values for head in heads]
        numeric[name] = np.concatenate(values)[usable]
    for name in spec.categorical or ():
        if not cells.is_list(column := infer.sampled(heads, name)):
            codes[name] = cells.distinct(column)[1][usable].astype(float)
    labels = labels[usable]
    if alone := leaks.deciding(labels, numeric | codes):
        yield (
            f"{_each(alone)} gives {spec.target} away, so the scores flatter; "
            f"unless it is known before the event, {_OTHERS}"
        )
    if not classes:
        rest = {name: values for name, values in numeric.items() if name not in alone}
        if together := leaks.composing(labels, rest):
            yield (
                f"{_listed(together)} together give {spec.target} away, so the scores "
                f"flatter; unless they are known before the event, {_OTHERS}"
            )


def _each(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"each of {_listed(names)}"


def _listed(names: list[str]) -> str:
    *most, last = names if len(names) <= 6 else [*names[:5], f"{len(names) - 5} more"]
    return f"{', '.join(most)} and {last}"
