"""What every series learns of its own forecasts: its candidates' losses, and its totals' errors."""

from fourier_beam.models.forecasting import totals, tuning
from fourier_beam.models.forecasting.fused import blending, errors
from fourier_beam.models.forecasting.fused.arrays import (
    Constants,
    History,
    Key,
    Member,
    Sums,
    Trials,
    Work,
)
from fourier_beam.models.forecasting.fused.forecast import Working, forecast, write_values
from fourier_beam.models.forecasting.fused.ticks import spot_leads, trial_lead
from fourier_beam.models.forecasting.fused.view import can_forecast
from fourier_beam.models.forecasting.ticks import TickCalendar
from fourier_beam.models.runtime.jit import helper

_start = helper(totals.start)
_scaled = helper(totals.scaled)
_add_to_moments = helper(totals.add_to_moments)
_add_to_trial = helper(totals.add_to_trial)
_fade = helper(totals.fade)
_size_of = helper(totals.size_of)


@helper
def range_of(constants: Constants, lead: int) -> int:
    lead_range = 0
    while constants.range_ends[lead_range] < lead:
        lead_range += 1
    return lead_range


@helper
def train(
    work: Work,
    constants: Constants,
    key: Key,
    history: History,
    member: Member,
    calendar: TickCalendar,
    label: float,
) -> None:
    """Forecast a label at its spot leads, and from the origin of the series' present trial."""
    lengths = constants.lengths
    lead_in_trial = trial_lead(lengths, calendar.tick)
    leads = (*spot_leads(lengths, calendar.tick), lead_in_trial)
    for place, lead in enumerate(leads):
        origin = calendar.tick - lead
        is_new = leads.index(lead) == place
        if is_new and lead <= lengths.horizon and can_forecast(history, origin):
            working = forecast(
                work, constants, history, key.versions, member.standings, calendar, origin
            )
            if blending.is_scored(lengths, working.age):
                _score(work, constants, key, member.trials, working, label)
                if lead == lead_in_trial:
                    _add_to_total(constants, key.sums, member.trials, working, origin, label)


@helper
def _score(
    work: Work, constants: Constants, key: Key, trials: Trials, working: Working, label: float
) -> None:
    if working.is_blended:
        write_values(work, constants, key.versions.error_shares, working)
        blending.add_losses(
            losses=trials.losses[range_of(constants, working.lead)],
            centres=work.centres,
            shared_size=working.shared_size,
            zero_share=working.zero_share,
            levels=constants.levels,
            quantiles=work.quantiles_of_each,
            label=label,
        )


@helper
def _add_to_total(
    constants: Constants, sums: Sums, trials: Trials, working: Working, origin: int, label: float
) -> None:
    trial = trials.trial[0]
    own_moments = trials.moments[0]
    key_moments = sums.moments[0]
    if trial.origin != origin:
        _start(trial, origin)
        _fade(own_moments, tuning.TOTAL_KEPT)
    error = label - working.mean
    lead_size = working.size * working.size_revision
    scaled_error = _scaled(error, lead_size)
    _add_to_moments(own_moments, trial, scaled_error)
    _add_to_moments(key_moments, trial, scaled_error)
    _add_to_trial(trial, working.mean, lead_size, error, scaled_error)
    for lead_index in range(len(constants.leads)):
        if constants.leads[lead_index] == working.lead:
            horizon = constants.lengths.horizon
            size = _size_of(own_moments, key_moments, horizon, trial.size, trial.squared_size)
            errors.count(sums.total_error_counts[lead_index], trial.forecast, size, trial.error)
