"""From the values of some candidates to their order."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.errors import UsageError
from fourier_beam.models.tasks.base import Task

PREDICTION = "prediction"
_NEEDS_LABEL = "surprise"  # A forecast's column, which a candidate cannot have.


class Scores(NamedTuple):
    values: np.ndarray  # [B, width] As the task's link gives them.
    # The values of these candidates mean nothing:
    faults: dict[int, str]  # By candidate, why it is unusable.
    without_model: list[int]  # Those whose key or series has no model.
    # These have a forecast, but for a time that is further ahead than the horizon.
    beyond_horizon: Sequence[int] = ()


class Ranking(NamedTuple):
    """Each entry has a candidate's `index`, which is its place among those that were given."""

    # The first `top_k`, each with its `prediction`. Any that have none are last, with a `reason`.
    best: list[dict[str, Any]]
    # Every candidate that has no prediction, with its `reason`, whether or not `top_k` cut it off.
    unscored: list[dict[str, Any]]
    predictions: np.ndarray  # [scored] Of all the others. For classes, these are their indices.


class Order:
    """The highest first, by one column of predictions/. Equal candidates keep their order."""

    def __init__(self, task: Task, top_k: Any, by: Any) -> None:
        """Raises UsageError unless `top_k` and `by` are as `Scorer.rank` describes them."""
        is_whole = isinstance(top_k, int | np.integer) and not isinstance(top_k, bool)
        if top_k is not None and not (is_whole and top_k >= 1):
            raise UsageError(f"top_k must be a whole number from 1 up, not {str(top_k)[:40]!r}")
        if task.classes or not (isinstance(by, str) and by == PREDICTION):
            _require_column(task, by)
        self._task = task
        self._top_k = top_k
        self._by = by

    def of(self, values: np.ndarray, reasons: dict[int, str]) -> Ranking:
        """`reasons` says, by candidate, why its values are not to be ranked."""
        task = self._task
        indices = np.arange(len(values))
        if reasons:
            indices = np.delete(indices, list(reasons))
            values = values[indices]
        predictions = task.point(values)
        merits = predictions if self._by == PREDICTION else task.columns(values)[self._by]
        chosen = _highest(merits, self._top_k)

        shown = predictions[chosen].tolist()
        if task.classes:
            shown = [task.classes[place] for place in shown]
        best = [
            {"index": index, PREDICTION: prediction}
            for index, prediction in zip(indices[chosen].tolist(), shown, strict=True)
        ]
        if self._by != PREDICTION:
            for entry, merit in zip(best, merits[chosen].tolist(), strict=True):
                entry[self._by] = merit

        unscored = [{"index": index, "reason": reasons[index]} for index in sorted(reasons)]
        room = None if self._top_k is None else self._top_k - len(best)
        for entry in unscored[:room]:
            best.append({"index": entry["index"], PREDICTION: None, "reason": entry["reason"]})
        return Ranking(best, unscored, predictions)


def _require_column(task: Task, by: Any) -> None:
    names = [name for name in task.columns(np.zeros((0, task.width))) if name != _NEEDS_LABEL]
    if not task.classes:
        names.insert(0, PREDICTION)
    if isinstance(by, str) and by in names:
        return
    choices = ", ".join(names)
    if isinstance(by, str) and by == PREDICTION:
        raise UsageError(f"classes have no order, so say what to rank `by`: one of {choices}")
    raise UsageError(f"this model cannot rank by {str(by)[:40]!r}; `by` may be {choices}")


def _highest(merits: np.ndarray, count: int | None) -> np.ndarray:
    """The places of the `count` highest, in order. Only those that can be among them are sorted."""
    demerits = -merits  # NumPy puts the lowest first, and NaN last.
    if count is None or count >= len(merits):
        return np.argsort(demerits, kind="stable")
    threshold = np.partition(demerits, count - 1)[count - 1]
    contenders = np.flatnonzero(~(demerits > threshold))
    return contenders[np.argsort(demerits[contenders], kind="stable")[:count]]
