"""Features that give the label away. They must all but fix it: a good predictor is no leak.

Labels are in the order of their file. A label that changes slowly is foretold by anything else
that does, so a feature must do far better than the row before.
"""

from collections.abc import Mapping

import numpy as np

_FEWEST_REVERSALS = 20
_REVERSALS_LEFT = 0.02
_ERROR_LEFT = 0.005
_STRAYS = 0.02  # The share of rows that may break a formula.
_MOST_TERMS = 100

_Features = Mapping[str, np.ndarray]


def deciding(labels: np.ndarray, features: _Features) -> list[str]:
    """Those that sort the labels: a copy, a rescaling, a threshold, or a status that names them."""
    shuffle = np.random.default_rng(0).permutation(len(labels))

    def sorts(values: np.ndarray, rows: np.ndarray) -> bool:
        # Shuffled first, so that rows with one value do not keep the order of the file.
        mixed = shuffle[rows[shuffle]]
        usual = min(_reversals(labels[rows]), _reversals(labels[mixed]))
        if usual < _FEWEST_REVERSALS:
            return False
        order = mixed[np.argsort(values[mixed], kind="stable")]
        return _reversals(labels[order]) <= _REVERSALS_LEFT * usual

    def decides(values: np.ndarray) -> bool:
        present = ~np.isnan(values)
        if sorts(values, np.ones_like(present)):
            return True
        return len(values) / 2 < present.sum() < len(values) and sorts(values, present)

    return [name for name, values in features.items() if decides(values)]


def _reversals(labels: np.ndarray) -> int:
    """How many changes from one label to the next go against the more common direction."""
    return int(min((labels[1:] > labels[:-1]).sum(), (labels[1:] < labels[:-1]).sum()))


def composing(labels: np.ndarray, features: _Features) -> list[str]:
    """Two or more of which the label is a weighted sum, or a product."""
    with np.errstate(all="ignore"):
        logs = {name: np.log(values) for name, values in features.items()}
        return _terms(labels, features) or _terms(np.log(labels), logs)


def _terms(labels: np.ndarray, features: _Features) -> list[str]:
    names, rows = _complete(labels, features)
    if len(names) < 2:
        return []
    table = np.stack([labels[rows], *(features[name][rows] for name in names)], axis=1)
    table = np.nan_to_num((table - table.mean(axis=0)) / table.std(axis=0), posinf=0, neginf=0)
    errors = np.abs(_fit(table)[1])
    kept = table[errors <= np.quantile(errors, 1 - _STRAYS)]
    kept -= kept.mean(axis=0)
    weights, errors = _fit(kept)
    # What is left by the row before, and by the best feature alone, such as yesterday's price.
    y, x = kept[:, :1], kept[:, 1:]
    slopes = np.nan_to_num((x * y).sum(axis=0) / (x * x).sum(axis=0))
    usual = min(np.diff(y[:, 0]).std(), (y - slopes * x).std(axis=0).min())
    if usual < 1e-6 or errors.std() > _ERROR_LEFT * usual:
        return []
    parts = np.abs(weights) * x.std(axis=0)
    found = [name for name, part in zip(names, parts, strict=True) if part > _ERROR_LEFT * usual]
    return found if len(found) > 1 else []


def _fit(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first column by the others: their weights, and the errors."""
    y, x = table[:, 0], table[:, 1:]
    weights = np.linalg.lstsq(x.T @ x, x.T @ y, rcond=1e-12)[0]
    return weights, y - x @ weights


def _complete(labels: np.ndarray, features: _Features) -> tuple[list[str], np.ndarray]:
    """The fullest features, and the rows that have them all: too many to be fitted by chance."""
    present = {name: np.isfinite(values) for name, values in features.items()}
    rows, chosen = np.isfinite(labels), set[str]()
    for name in sorted(present, key=lambda name: -present[name].sum())[:_MOST_TERMS]:
        if (rows & present[name]).sum() >= max(50 + 5 * len(chosen), len(labels) / 10):
            rows = rows & present[name]
            chosen.add(name)
    return [name for name in features if name in chosen], rows
