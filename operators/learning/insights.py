"""A look inside a run: which features matter, where it does worst, and its last hours."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.durations import DAY, WEEK
from fourier_beam.models.features.batch import Features
from fourier_beam.operators.learning.metrics.hours import PLACES
from fourier_beam.operators.learning.metrics.scored import BRIEF, brief_figures
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_SHUFFLED_EVENTS = 4096  # Over all features, and each gets the whole sample at least once.
_FEWEST_LABELS, _MOST_SEGMENTS = 30, 50


def feature_importance(spec: Spec, shards: Sequence[Shard]) -> dict[str, float]:
    """By feature, largest first: how far the prediction moves, on average, when each event of the
    sample takes another's value of it.
    """
    numeric = sorted(spec.numeric or (), key=plain_name)
    names, count = [*numeric, *spec.token_columns], 0
    moves = np.zeros(len(names))
    for shard in shards if names else ():
        for sample in shard.evaluator.sample.parts():
            size = len(sample)
            rounds = int(np.clip(_SHUFFLED_EVENTS // (size * len(names)), 1, 8))
            events = sample[np.tile(np.arange(size), rounds)].features(spec)
            events = events._replace(batch_start=shard.state["clock"][events.slot])
            if (
                spec.job_kind.has_series
            ):  # A forecaster has no origin for old times, so they move on.
                ahead = (events.wall - (start := shard.state["newest"].max() + DAY)) % WEEK
                events = events._replace(wall=start + ahead)
            # The sample is in a random order, so a neighbour is as good as a draw.
            others = (np.arange(size) + 1 + np.arange(rounds)[:, None]).ravel() % size
            before, count = shard.bank.predict(events), count + size * rounds
            for index in range(len(names)):
                if index < len(numeric):
                    (values := events.numeric.copy())[:, index] = events.numeric[others, index]
                    changed = events._replace(numeric=values)
                else:
                    changed = _with_tokens_of(events, others, index - len(numeric))
                moved = np.abs(shard.bank.predict(changed) - before)
                moves[index] += moved.sum() / 2 if spec.classes else moved[:, 0].sum()
    order = np.argsort(-moves, kind="stable")
    return {names[index]: float(moves[index] / count) for index in order} if count else {}


def _with_tokens_of(events: Features, others: np.ndarray, column: int) -> Features:
    columns = events.columns
    rows = np.repeat(np.arange(len(others)), np.diff(events.offsets))
    kept, own = np.flatnonzero(columns != column), np.flatnonzero(columns == column)
    lengths = np.bincount(rows[own], minlength=len(others))
    starts, taken = np.cumsum(lengths) - lengths, lengths[others]
    given = own[np.arange(taken.sum()) + np.repeat(starts[others] - taken.cumsum() + taken, taken)]
    tokens = np.append(kept, given)
    owners = np.append(rows[kept], np.repeat(np.arange(len(others)), taken))
    tokens = tokens[np.lexsort((columns[tokens], owners))]
    offsets = np.append(0, np.bincount(owners, minlength=len(others)).cumsum())
    return events._replace(
        offsets=offsets,
        hashes=events.hashes[tokens],
        shares=events.shares[tokens],
        columns=columns[tokens],
    )


def segments(shards: Sequence[Shard]) -> dict[str, list[dict[str, Any]]]:
    """The categories with the highest loss, and each column's known and new categories."""
    sums: dict[tuple[str, str | bool], np.ndarray] = defaultdict(lambda: np.zeros(len(BRIEF)))
    for shard in shards:
        for column, value, own in shard.evaluator.segments.read():
            sums[column, value] += own
    worst, by_age = [], []
    for (column, value), own in sums.items():
        figures = {name: json_number(one) for name, one in brief_figures(own).items()}
        if figures["loss"] is None:
            continue
        if isinstance(value, bool):
            by_age.append({"column": column, "value": "new" if value else "known", **figures})
        elif own[0] >= _FEWEST_LABELS:
            worst.append({"column": column, "value": value, **figures})
    worst.sort(key=lambda row: (-row["loss"], row["column"], row["value"]))
    return {"segments": worst[:_MOST_SEGMENTS], "new_and_known": by_age}


def last_hours(shards: Sequence[Shard]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The start of each step from the first that is kept to the last, and its figures."""
    parts = zip(*(shard.evaluator.hours.read() for shard in shards), strict=True)
    numbers, sums = map(np.concatenate, parts)
    numbers, sums = (
        own[numbers > numbers.max(initial=-(2**62)) - PLACES] for own in (numbers, sums)
    )
    steps = np.arange(numbers.min(), numbers.max() + 1) if len(numbers) else numbers
    totals = np.zeros((len(steps), len(BRIEF)))
    np.add.at(totals, np.searchsorted(steps, numbers), sums)
    return steps * shards[0].evaluator.hours.step, brief_figures(totals)


def json_number(value: Any) -> Any:
    return value.item() if np.isfinite(value) else None
