"""--horizon: the forecaster, with last season's label as its companion.

This file only joins it to a shard. models/forecasting/definition.py says what it computes.
"""

import numpy as np

from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.forecasting import errors, terms
from fourier_beam.models.forecasting.effects import FeatureCounts
from fourier_beam.models.forecasting.fused import storage
from fourier_beam.models.forecasting.fused.arrays import (
    NO_LABEL,
    SAVED_LAST_SEASON,
    SAVED_SURPRISE,
    SURPRISE,
    Constants,
    Priors,
    Work,
)
from fourier_beam.models.forecasting.fused.loop import EventRows, run_steps
from fourier_beam.models.forecasting.ticks import Calendar, TickLengths, wave_ages
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime.jit import read_only
from fourier_beam.models.settings import FORECAST, LAST_SEASON

_SAVED = "forecast/made"


class Forecaster:
    """Forecasts each series from its own history, by weights that a key's series share.

    It scales the labels itself. It also keeps its own scores by lead and by series, since only it
    can make the forecasts of the shorter leads. `build.series` gives each series its entry in the
    State. An unknown series has entry 0, which never gets a label.
    """

    def __init__(self, _name: str, build: Builder) -> None:
        settings = build.settings
        self._settings = settings
        self._state = build.state
        self._series = Index(build.state, "series", "series/hashes")
        build.series = self._series
        lengths = TickLengths.of(settings)
        features = FeatureCounts.of(settings)
        waves = len(wave_ages(settings))
        storage.declare(build.state, lengths, waves, features)
        self._constants = Constants(
            lengths=lengths,
            scale_rates=lengths.scale_rates,
            leads=lengths.leads,
            levels=np.array(settings.quantiles),
            are_departures=terms.are_departures(waves),
            numbers=features.numbers,
        )
        self._priors = Priors(
            shrink_days=terms.shrink_days(waves),
            effect_penalties=features.penalties(),
            error_counts=errors.prior_counts(),
        )
        # A forecast's values, and then last season's label.
        self.saved_outputs = {_SAVED: np.dtype((float, (settings.objective.width + 1,)))}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        batch = inputs.raw
        events, calendar = self._rows_and_calendar(inputs.events)
        saved = np.asarray(inputs.saved_outputs[_SAVED])
        # Each call has its own, since several threads may predict at once.
        work = Work.of(
            terms=len(self._priors.shrink_days),
            feature_terms=len(self._priors.effect_penalties),
            quantiles=len(self._constants.levels),
        )
        run_steps(
            work=work,
            constants=self._constants,
            priors=self._priors,
            arrays=storage.arrays_in(self._state),
            steps=batch.steps,
            example_events=read_only(batch.event),
            example_labels=read_only(batch.target),
            events=events,
            calendar=calendar,
            saved=saved,
            in_turn=inputs.in_turn,
        )
        by_example = saved[batch.event]
        return {FORECAST: by_example[:, :SAVED_LAST_SEASON], LAST_SEASON: _baseline(by_example)}

    def _rows_and_calendar(self, events: Features) -> tuple[EventRows, Calendar]:
        assert events.series is not None
        assert events.label is not None
        settings = self._settings
        event_ticks = (events.wall - parse_origin(settings.origin)) // settings.width
        ticks, calendar_rows = np.unique(event_ticks, return_inverse=True)
        calendar = Calendar.of(settings, self._constants.lengths, ticks)
        rows = EventRows(
            series=self._series.find(events.series),
            series_hash=events.series,
            calendar_row=calendar_rows,
            label=events.label,
            numeric=events.numeric,
            offsets=events.offsets,
            hashes=events.hashes,
            shares=events.shares,
        )
        return EventRows._make(map(read_only, rows)), Calendar._make(map(read_only, calendar))


def _baseline(saved: np.ndarray) -> np.ndarray:
    """Last season's label as the mean and as every quantile, wherever there is a forecast."""
    values = np.empty_like(saved[:, :SAVED_LAST_SEASON])
    values[:] = saved[:, SAVED_LAST_SEASON, None]
    has_forecast = saved[:, SAVED_SURPRISE] != 0
    values[:, SURPRISE] = np.where(has_forecast, NO_LABEL, 0.0)
    return values
