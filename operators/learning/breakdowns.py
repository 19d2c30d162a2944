"""The main model's scores in parts: by category, and by the hour."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.operators.learning.insights import json_number
from fourier_beam.operators.learning.metrics.hours import KEPT_HOURS, Hours
from fourier_beam.operators.learning.metrics.scored import BRIEF, brief_figures
from fourier_beam.operators.learning.metrics.segments import Category, Excess
from fourier_beam.operators.learning.shard import Shard

_FEWEST_SEGMENT_LABELS = 30
_MOST_SEGMENTS = 50


def worst_segments(shards: Sequence[Shard]) -> list[dict[str, Any]]:
    """The categories whose loss is furthest above that of their own best constant.

    A category that is clicked often has a high loss under any model, so the loss alone says little.
    """
    rows = [_segment(category) for category in _categories(shards)]
    rows = [row for row in rows if row["labelled"] >= _FEWEST_SEGMENT_LABELS]
    rows = [row for row in rows if row["loss"] is not None]
    return sorted(rows, key=_worst_first)[:_MOST_SEGMENTS]


def _categories(shards: Sequence[Shard]) -> list[Category]:
    """Each with its sums over all shards."""
    totals: dict[tuple[str, int], Category] = {}
    for shard in shards:
        for category in shard.evaluator.segments.categories():
            identity = category.column, category.token
            if earlier := totals.get(identity):
                category = earlier._replace(
                    sums=earlier.sums + category.sums,
                    excess=Excess(*np.add(earlier.excess, category.excess)),
                )
            totals[identity] = category
    return list(totals.values())


def _segment(category: Category) -> dict[str, Any]:
    excess_loss = None
    if category.excess.labels >= _FEWEST_SEGMENT_LABELS:
        excess_loss = json_number(np.divide(category.excess.loss, category.excess.weight))
    figures = _figures(category.sums) | {"excess_loss": excess_loss}
    return {"column": category.column, "value": category.name, **figures}


def _worst_first(row: dict[str, Any]) -> tuple[Any, ...]:
    """Those that lose to their constant go by their whole excess: a small one may be unlucky."""
    excess = row["excess_loss"] or 0.0
    lost_in_all = max(excess, 0.0) * row["labelled"]
    return -lost_in_all, -excess, -row["loss"], row["column"], row["value"]


def new_and_known(shards: Sequence[Shard]) -> list[dict[str, Any]]:
    """For each column, the figures of the categories that the model knew, and of the others."""
    by_shard = [shard.evaluator.segments.known_and_new() for shard in shards]
    rows = []
    for column in by_shard[0]:
        known, new = np.sum([by_column[column] for by_column in by_shard], axis=0)
        rows.append({"column": column, "value": "known", **_figures(known)})
        rows.append({"column": column, "value": "new", **_figures(new)})
    return [row for row in rows if row["loss"] is not None]


def _figures(sums: np.ndarray) -> dict[str, Any]:
    return {name: json_number(figure) for name, figure in brief_figures(sums).items()}


class LastHours(NamedTuple):
    """Every hour from the first that is kept to the last, even if it had no events.

    The figures are as `brief_figures` gives them.
    """

    starts: np.ndarray
    figures: dict[str, np.ndarray]
    published: dict[str, np.ndarray]  # Of the predictions that were made on arrival.


def last_hours(shards: Sequence[Shard]) -> LastHours:
    in_order = [shard.evaluator.hours for shard in shards]
    published = [shard.evaluator.published.hours for shard in shards]
    numbers = np.concatenate([hours.read().numbers for hours in in_order])
    # A ring keeps an old hour until a newer one takes its place.
    numbers = numbers[numbers > numbers.max(initial=BEFORE_ALL) - KEPT_HOURS]
    every_hour = np.arange(numbers.min(), numbers.max() + 1) if len(numbers) else numbers
    return LastHours(
        starts=in_order[0].scale.starts(every_hour),
        figures=_by_hour(in_order, every_hour),
        published=_by_hour(published, every_hour),
    )


def _by_hour(by_shard: Sequence[Hours], every_hour: np.ndarray) -> dict[str, np.ndarray]:
    totals = np.zeros((len(every_hour), len(BRIEF)))
    for hours in by_shard:
        numbers, sums = hours.read()
        is_wanted = np.isin(numbers, every_hour)
        totals[np.searchsorted(every_hour, numbers[is_wanted])] += sums[is_wanted]
    return brief_figures(totals)
