"""The size of a young series' error, which it borrows from the other series of its key.

After one label a series has no spread of its own. But each older series can show how far off it
would be if it too had only the label at the origin, carried to the tick by the pool's shape. A
small regression learns the size of that error from three terms:

    |forecast|,   √(|forecast| × typical spread),   typical spread

The first suits errors that are a share of the value, and the second suits counts. The third gives a
band to a series whose first label is zero. The typical spread is that of the key's series.

Both forms of the forecaster call these functions, so each must be one that Numba can compile.
"""

import numpy as np

from fourier_beam.models.forecasting import tuning

TERMS = len(tuning.NEWCOMER_PRIORS)
_FORECAST, _ROOT, _SPREAD = range(TERMS)


def first_size(
    terms: np.ndarray, weights: np.ndarray, forecast: float, typical_spread: float
) -> float:
    """The expected absolute error of a forecast from one label. It also writes the `terms`."""
    terms[_FORECAST] = abs(forecast)
    terms[_ROOT] = np.sqrt(abs(forecast) * typical_spread)
    terms[_SPREAD] = typical_spread
    size = 0.0
    for term in range(TERMS):
        size += weights[term] * terms[term]
    return max(
        size,
        tuning.LEAST_NEWCOMER_OF_FORECAST * abs(forecast),
        tuning.LEAST_NEWCOMER_OF_SPREAD * typical_spread,
        tuning.TINY,
    )


def young_size(own_size: float, borrowed: float, labels: float, spread: float) -> float:
    """The size for a series with under NEWCOMER_LABELS. `borrowed` is its `first_size`.

    The regression that gives `own_size` is trained on older series, and may extend to nearly zero
    for a young one. So that is raised towards the series' spread too.
    """
    further_labels = max(labels - 1, 0.0)
    share = tuning.NEWCOMER_PRIOR_LABELS / (tuning.NEWCOMER_PRIOR_LABELS + further_labels)
    share *= 1 - further_labels / tuning.NEWCOMER_LABELS
    borrowed *= tuning.NEWCOMER_LASTING + tuning.NEWCOMER_FALLING / (1 + further_labels)
    own_size += share * max(spread - own_size, 0.0)
    return share * borrowed + (1 - share) * own_size


def carried(label: float, shape_then: float, shape_now: float) -> float:
    """What a series with only this label would be forecast, given the pool's two shapes."""
    return label * abs(shape_now / shape_then) if shape_then else label
