"""Learning the weights of the features' effect. ../effect_regression.py says how."""

import numpy as np

from fourier_beam.models.forecasting import effect_regression, tuning
from fourier_beam.models.forecasting.effect_regression import Scale
from fourier_beam.models.forecasting.fused import ridge
from fourier_beam.models.forecasting.fused.arrays import (
    TERM_MEAN,
    TERM_SEEN,
    USUAL_FACTOR,
    USUAL_LABEL,
    USUAL_SEEN,
    Constants,
    Effects,
    OwnEffects,
)
from fourier_beam.models.forecasting.fused.ticks import is_weekend
from fourier_beam.models.forecasting.fused.view import clipped
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.runtime.jit import compiled, helper, subroutine

_error_of = helper(effect_regression.error_of)
_adjusted = helper(Scale.adjusted)
believed_factor = helper(effect_regression.believed_factor)
_weigh_error = helper(effect_regression.weigh_error)
_refit_shapes = helper(effect_regression.refit_shapes)
_kept_of_own_sums = helper(effect_regression.kept_of_own_sums)


@helper
def _day_part_of(lengths: TickLengths, tick: int) -> int:
    """The row of a series' `usual_features`. The weekend's rows follow the working days'."""
    if lengths.is_long:
        return 0
    parts = min(lengths.day, tuning.MOST_DAY_PARTS)
    part = tick % lengths.day * parts // lengths.day
    if lengths.days > 1 and is_weekend(lengths, tick):
        return parts + part
    return part


@helper
def add_to_means(means: np.ndarray, terms: np.ndarray) -> None:
    """`means` are a key's or a series'."""
    for i in range(len(terms)):
        if not np.isnan(terms[i]):
            means[TERM_SEEN, i] += 1
            means[TERM_MEAN, i] += (terms[i] - means[TERM_MEAN, i]) / means[TERM_SEEN, i]


@subroutine
def learn(
    constants: Constants,
    shared_sums: np.ndarray,
    own: OwnEffects,
    tick: int,
    terms: np.ndarray,
    label: float,
    shared_weights: np.ndarray,
    scale: Scale,
    weight: float,
) -> None:
    """Add an example to the sums, and move the series' usual features. Overwrites `terms`."""
    label = _adjusted(scale, label)
    usual = own.usual_features[_day_part_of(constants.lengths, tick)]
    knows_usual = usual[USUAL_SEEN] >= tuning.USUAL_FEATURES_LABELS
    usual[USUAL_SEEN] += 1
    rate = max(1 / usual[USUAL_SEEN], tuning.USUAL_FEATURES_RATE)
    _subtract_usual(terms, usual, rate)
    effect = ridge.dot(shared_weights, terms)
    for row in range(len(own.weights)):
        effect += own.weights[row] * terms[constants.own_places[row]]

    if knows_usual:
        usual_label = np.float64(usual[USUAL_LABEL])
        error, information = _error_of(label, usual_label, usual[USUAL_FACTOR], effect, scale)
        if information:
            own_weight = _weigh_error(
                own.errors[0], error * np.sqrt(information), constants.lengths
            )
            own_weight *= information
            _add_to_own(own.sums, constants.own_places, terms, effect + error, own_weight)
            if weight:
                ridge.add(shared_sums, terms, effect + error, weight * own_weight)
    factor = np.exp(clipped(effect, tuning.LARGEST_EFFECT))
    usual[USUAL_LABEL] += rate * (label - usual[USUAL_LABEL])
    usual[USUAL_FACTOR] += rate * (factor - usual[USUAL_FACTOR])


@helper
def _subtract_usual(terms: np.ndarray, usual: np.ndarray, rate: float) -> None:
    """Turn each term into its difference from the usual, and move the usual."""
    for i in range(len(terms)):
        if np.isnan(terms[i]):
            terms[i] = 0
            continue
        if np.isnan(usual[i]):
            usual[i] = terms[i]
        terms[i] -= usual[i]
        usual[i] += rate * terms[i]


@helper
def _add_to_own(
    sums: np.ndarray, places: np.ndarray, terms: np.ndarray, target: float, weight: float
) -> None:
    for own in range(len(places)):
        weighted = weight * terms[places[own]]
        if weighted:
            row = sums[own]
            for i in range(len(terms)):
                row[i] += weighted * terms[i]
            row[len(terms)] += weighted * target


@subroutine
def solve_own(constants: Constants, own: OwnEffects, shared_weights: np.ndarray) -> None:
    """A few sweeps of Gauss and Seidel's method, from the last weights. Then the sums fade."""
    places = constants.own_places
    for _ in range(tuning.OWN_SWEEPS):
        for solved in range(len(places)):
            row = own.sums[solved]
            own.weights[solved] = 0
            rest = row[len(shared_weights)] - ridge.dot(shared_weights, row[:-1])
            for other in range(len(places)):
                rest -= row[places[other]] * own.weights[other]
            own.weights[solved] = rest / (row[places[solved]] + tuning.OWN_RIDGE)
    ridge.fade(own.sums, _kept_of_own_sums(constants.lengths))


@compiled
def solve_shared(effects: Effects, first_penalties: np.ndarray, weights: np.ndarray) -> None:
    """Write a version's weights."""
    penalties = first_penalties.copy()
    priors = np.zeros(len(penalties))
    squares = np.empty(len(penalties))
    for i in range(len(squares)):
        squares[i] = effects.sums[i, i]
    ridge.solve(effects.sums, penalties, priors, weights)
    for _ in range(tuning.BEND_ROUNDS if len(effects.scales) else 0):
        _refit_shapes(penalties, squares, weights, len(effects.scales))
        ridge.solve(effects.sums, penalties, priors, weights)
