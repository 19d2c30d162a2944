"""Training the weights that a key's series share, at each fitted lead."""

import numpy as np

from fourier_beam.models.forecasting import newcomers, tuning
from fourier_beam.models.forecasting.candidates import SHARED
from fourier_beam.models.forecasting.fused import blending, errors, ridge, scores
from fourier_beam.models.forecasting.fused.arrays import (
    Constants,
    History,
    Key,
    Member,
    Sums,
    Work,
)
from fourier_beam.models.forecasting.fused.forecast import (
    Working,
    first_size,
    forecast,
    write_values,
)
from fourier_beam.models.forecasting.fused.simple import busy_share
from fourier_beam.models.forecasting.fused.trials import range_of
from fourier_beam.models.forecasting.fused.view import (
    at_tick,
    can_forecast,
    last_season,
    usual_at,
    view_of,
)
from fourier_beam.models.forecasting.ticks import TickCalendar
from fourier_beam.models.runtime.jit import helper, subroutine

_carried = helper(newcomers.carried)


@helper
def train(
    work: Work,
    constants: Constants,
    key: Key,
    history: History,
    member: Member,
    calendar: TickCalendar,
    label: float,
    weight: float,
) -> None:
    """Forecast a label again at each fitted lead, to score that and to train on it."""
    tick = calendar.tick
    for lead_index in range(len(constants.leads)):
        lead = constants.leads[lead_index]
        origin = tick - lead
        if not can_forecast(history, origin):
            continue
        working = forecast(
            work, constants, history, key.versions, member.standings, calendar, origin
        )
        summary = at_tick(history.summaries, origin)
        if scores.has_baseline(history, origin):
            write_values(work, constants, key.versions.error_shares, working)
            score = key.lead_scores[lead_index]
            season_ago = last_season(history, tick, origin)
            scores.add_score(score, constants.levels, work.values, season_ago, label)
            losses = member.trials.losses[range_of(constants, lead)]
            is_known = summary.simple_labels > 0 and losses.labels > 0
            baseline = work.centres[blending.best_simple(losses)] if is_known else season_ago
            scores.add_baseline(score, baseline, label)
        if weight and not calendar.is_holiday:
            _train_newcomers(work, key, history, lead_index, working, tick)
        if weight and summary.spread > 0:
            _train_lead(work, constants, key.sums, lead_index, working, label, weight)


@subroutine
def _train_lead(
    work: Work,
    constants: Constants,
    sums: Sums,
    lead_index: int,
    working: Working,
    label: float,
    weight: float,
) -> None:
    """Add the forecast in `work` to a lead's histogram and sums. Overwrites its terms."""
    size = working.size * working.size_revision
    errors.count(sums.error_counts[lead_index], working.centre, size, label - working.centre)

    # The mean is learned in units of the series' spread, so series of all sizes are alike.
    error = label - work.centres[SHARED]
    spread = work.named_size_terms[0].spread
    unit = max(spread, tuning.LEAST_UNIT_OF_USUAL * abs(working.usual), tuning.TINY)
    scaling = working.factor / unit
    largest_departure = 0.0
    for i in range(len(work.terms)):
        work.terms[i] *= scaling
        if constants.are_departures[i]:
            largest_departure = max(largest_departure, abs(work.terms[i]))
    target = (label - working.shift - working.factor * working.usual) / unit
    # What a young series has yet to learn would be taken for a rule.
    maturity = min(working.age / (tuning.YOUNG_SEASONS * constants.lengths.season), 1.0) ** 2
    far = tuning.HUBER_SPREADS / busy_share(working.zero_share)
    huber = far / max(abs(error) / unit, far)
    leverage = tuning.LEVERAGE_SPREADS / max(largest_departure, tuning.LEVERAGE_SPREADS)
    weight *= maturity**2
    weight *= huber * leverage**2
    ridge.add(sums.mean[lead_index], work.terms, target, weight)

    # The size is learned in units of the size that was expected.
    clean_size = working.shared_size / np.sqrt(working.factor)
    for i in range(len(work.size_terms)):
        work.size_terms[i] /= clean_size
    size_target = min(abs(error) / working.shared_size, tuning.MOST_ERROR_SIZES)
    ridge.add(sums.size[lead_index], work.size_terms, size_target, maturity)


@helper
def _train_newcomers(
    work: Work, key: Key, history: History, lead_index: int, working: Working, tick: int
) -> None:
    """Learn how far off this series would be if it had only the label at the origin."""
    origin = tick - working.lead
    first = at_tick(history.entries, origin)
    if first.trust < tuning.NEWCOMER_LEAST_TRUST:
        return
    view = view_of(history, origin)
    shape_then = usual_at(history.lengths, history.entries, history.pool, view, origin).pool_shape
    shape_now = usual_at(history.lengths, history.entries, history.pool, view, tick).pool_shape
    carried = _carried(np.float64(first.clean), shape_then, shape_now)
    terms = work.newcomer_terms
    weights = key.versions.newcomer_weights[working.version, lead_index]
    size = first_size(terms, weights, carried, key.versions.typical_spreads[working.version])
    for i in range(len(terms)):
        terms[i] /= size
    error = at_tick(history.entries, tick).clean - carried
    target = min(abs(error) / size, tuning.MOST_ERROR_SIZES)
    ridge.add(key.sums.newcomer[lead_index], terms, target, 1.0)
