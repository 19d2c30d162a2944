"""What a model of events takes from an event's time: its phases, and its flags for holidays."""

import numpy as np

from fourier_beam.models.cycles.calendar import as_on_sunday, days_at, phases
from fourier_beam.models.cycles.durations import WEEK
from fourier_beam.models.features.batch import Features
from fourier_beam.models.settings import ModelSettings

# The numeric features that --holidays adds after the user's own. No column can have such a name.
HOLIDAY_FEATURES = ("\0holiday", "\0eve", "\0after")


class Calendar:
    def __init__(self, settings: ModelSettings) -> None:
        self.holidays = settings.holidays if settings.job_kind.holidays_are_features else None
        self.user_numbers = settings.numeric_width
        self._origin = settings.clock.origin
        self._periods = tuple(period.length for period in settings.periods)

    def with_holiday_settings(self, settings: ModelSettings) -> ModelSettings:
        if not self.holidays:
            return settings
        return settings.replace(numeric=(*(settings.numeric or ()), *HOLIDAY_FEATURES))

    def with_holiday_features(self, events: Features) -> Features:
        if not self.holidays:
            return events
        flags = days_at(self.holidays, events.wall)[: len(HOLIDAY_FEATURES)]
        numeric = np.column_stack([events.numeric[:, : self.user_numbers], *flags])
        return events._replace(numeric=numeric)

    def phases(self, events: Features) -> np.ndarray:
        """[event, period] in turns, for events that have their holiday features.

        A holiday has Sunday's place in the week, and its features tell it from a Sunday.
        """
        turns = phases(events.wall, self._origin, self._periods)
        if self.holidays and WEEK in self._periods:
            is_holiday = events.numeric[:, self.user_numbers] > 0
            on_sunday = phases(as_on_sunday(events.wall[is_holiday]), self._origin, (WEEK,))
            turns[is_holiday, self._periods.index(WEEK)] = on_sunday[:, 0]
        return turns
