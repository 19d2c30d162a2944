"""--horizon: the forecaster, with last season's label as its companion.

This file only joins it to a shard. models/forecasting/definition.py says what it computes.
"""

from collections.abc import Mapping

import numpy as np

from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.forecasting import errors, terms
from fourier_beam.models.forecasting.effects import FeatureCounts
from fourier_beam.models.forecasting.fused import storage
from fourier_beam.models.forecasting.fused.arrays import (
    DETAILS,
    NO_LABEL,
    SAVED_DETAILS,
    SAVED_LAST_SEASON,
    SAVED_SURPRISE,
    SURPRISE,
    Constants,
    Priors,
    Work,
    as_records,
)
from fourier_beam.models.forecasting.fused.events import EventRows
from fourier_beam.models.forecasting.fused.loop import Saved, run_steps
from fourier_beam.models.forecasting.fused.queries import Queries
from fourier_beam.models.forecasting.fused.restate import restate
from fourier_beam.models.forecasting.fused.upgrade import upgraded
from fourier_beam.models.forecasting.ticks import Calendar, TickLengths, wave_ages
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime.jit import read_only
from fourier_beam.models.settings import FORECAST, LAST_SEASON

_SAVED_VALUES = "forecast/made"


class Forecaster:
    """Forecasts each series from its own history, by weights that a key's series share.

    It scales the labels itself. It also keeps its own scores by lead and by series, since only it
    can make the forecasts of the shorter leads. `build.series` gives each series its entry in the
    State. An unknown series has entry 0, which never gets a label.

    `queries` answers what else its arrays know.
    """

    def __init__(self, _name: str, build: Builder) -> None:
        settings = build.settings
        self._settings = settings
        self._state = build.state
        self._series = Index(build.state, "series", "series/hashes")
        build.series = self._series
        build.upgrades.append(self._upgraded)
        lengths = TickLengths.of(settings)
        self._features = FeatureCounts.of(settings)
        waves = len(wave_ages(settings))
        self._blanks = storage.blanks_of(lengths, waves, self._features)
        storage.declare(build.state, self._blanks)
        self._constants = Constants(
            lengths=lengths,
            scale_rates=lengths.scale_rates,
            leads=lengths.leads,
            levels=np.array(settings.quantiles),
            are_departures=terms.are_departures(waves),
            range_ends=lengths.range_ends,
            range_middles=lengths.range_middles,
            first_category=self._features.first_category,
            own_places=self._features.own_places(),
        )
        self._priors = Priors(
            shrink_days=terms.shrink_days(waves),
            effect_penalties=self._features.penalties(),
            error_counts=errors.prior_counts(),
        )
        self.queries = Queries(build.state, self._constants)
        self.saved_outputs = {
            # A forecast's values, and then last season's label.
            _SAVED_VALUES: np.dtype((float, (settings.objective.width + 1,))),
            SAVED_DETAILS: np.dtype((float, (DETAILS.itemsize // np.dtype(float).itemsize,))),
        }

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        batch = inputs.raw
        event_ticks = self._settings.clock.tick(inputs.events.wall)
        ticks, calendar_rows = np.unique(event_ticks, return_inverse=True)
        saved = Saved(
            values=np.asarray(inputs.saved_outputs[_SAVED_VALUES]),
            details=as_records(np.asarray(inputs.saved_outputs[SAVED_DETAILS]), DETAILS),
        )
        run_steps(
            work=self._new_work(),
            constants=self._constants,
            priors=self._priors,
            arrays=storage.arrays_in(self._state),
            learned_of_series=storage.learned_of_series(self._state),
            steps=batch.steps,
            example_events=read_only(batch.event),
            example_labels=read_only(batch.target),
            events=self._rows(inputs.events, calendar_rows),
            calendar=self._calendar(ticks),
            saved=saved,
            in_turn=inputs.in_turn,
        )
        by_example = saved.values[batch.event]
        return {FORECAST: by_example[:, :SAVED_LAST_SEASON], LAST_SEASON: _baseline(by_example)}

    def restate(self, events: Features) -> None:
        """Replace the labels of their ticks by those of these events, which are in time order.

        `queries.held` says which ticks allow that.
        """
        for slot in np.unique(events.slot).tolist():
            of_key = events.only(events.slot == slot)
            ticks = self._settings.clock.tick(of_key.wall)
            rows = self._rows(of_key, ticks - ticks.min())
            series, series_of_event = np.unique(rows.series, return_inverse=True)
            first_ticks = np.full(len(series), ticks.max())
            np.minimum.at(first_ticks, series_of_event, ticks)
            newest_tick = self.queries.newest_ticks[slot]
            restate(
                work=self._new_work(),
                constants=self._constants,
                arrays=storage.arrays_in(self._state),
                slot=slot,
                events=rows,
                calendar=self._calendar(np.arange(ticks.min(), newest_tick + 1)),
                series=series,
                first_ticks=first_ticks,
            )

    def _new_work(self) -> Work:
        """Each call has its own, since several threads may predict at once."""
        return Work.of(
            terms=len(self._priors.shrink_days),
            feature_terms=self._features.terms,
            quantiles=len(self._constants.levels),
        )

    def _rows(self, events: Features, calendar_rows: np.ndarray) -> EventRows:
        assert events.series is not None
        assert events.label is not None
        rows = EventRows(
            series=self._series.find(events.series),
            series_hash=events.series,
            wall=events.wall,
            calendar_row=calendar_rows,
            label=events.label,
            numeric=events.numeric,
            offsets=events.offsets,
            hashes=events.hashes,
            shares=events.shares,
        )
        return EventRows._make(map(read_only, rows))

    def _calendar(self, ticks: np.ndarray) -> Calendar:
        calendar = Calendar.of(self._settings, self._constants.lengths, ticks)
        return Calendar._make(map(read_only, calendar))

    def _upgraded(self, stored: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        return upgraded(stored, self._blanks, self._constants.lengths, self._features)


def _baseline(saved: np.ndarray) -> np.ndarray:
    """Last season's label as the mean and as every quantile, wherever there is a forecast."""
    values = np.empty_like(saved[:, :SAVED_LAST_SEASON])
    values[:] = saved[:, SAVED_LAST_SEASON, None]
    has_forecast = saved[:, SAVED_SURPRISE] != 0
    values[:, SURPRISE] = np.where(has_forecast, NO_LABEL, 0.0)
    return values
