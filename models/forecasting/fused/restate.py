"""--restate: corrected labels replace those in the histories, and all after is derived again.

The series' histories and their pool then stand as if the right labels had come. The weights and the
shares keep what the wrong ones taught them, which is little, since an outlier counts less there.
"""

import numpy as np

from fourier_beam.models.forecasting.fused import effects, pool
from fourier_beam.models.forecasting.fused.absorb import absorb
from fourier_beam.models.forecasting.fused.arrays import (
    LAST,
    Constants,
    Histories,
    ShardArrays,
    Work,
    history_of,
    key_of,
    member_of,
)
from fourier_beam.models.forecasting.fused.events import EventRows, event_at
from fourier_beam.models.forecasting.fused.learn import add_label
from fourier_beam.models.forecasting.fused.view import at_tick
from fourier_beam.models.forecasting.ticks import Calendar
from fourier_beam.models.runtime.jit import helper, uncounted

# The signs with which a label counts in the pool's sums.
_INTO_POOL = 1.0
_OUT_OF_POOL = -1.0


@uncounted
def restate(
    work: Work,
    constants: Constants,
    arrays: ShardArrays,
    slot: int,
    events: EventRows,
    calendar: Calendar,
    series: np.ndarray,
    first_ticks: np.ndarray,
) -> None:
    """For events of one key, whose ticks the rings can all rewrite.

    `calendar` has every tick from their first to the key's newest. `series` are their entries, each
    once, and `first_ticks` has the first tick of each.
    """
    histories = arrays.histories
    for row in range(len(calendar.tick)):
        _derive_tick(constants, histories, slot, calendar, row, series, first_ticks, _OUT_OF_POOL)

    for row in range(len(events.series)):
        history = history_of(constants, histories, slot, events.series[row])
        entry = at_tick(history.entries, calendar.tick[events.calendar_row[row]])
        entry.count = 0
        entry.label = 0
        entry.clean = 0
    key = key_of(arrays, slot)
    terms = work.feature_terms
    for row in range(len(events.series)):
        event = event_at(events, calendar, row)
        history = history_of(constants, histories, slot, event.series)
        member = member_of(arrays, event.series)
        usual_numbers = member.own_effects.usual_numbers
        effects.write_feature_terms(
            terms, constants, key.effects, usual_numbers, event.features, event.calendar
        )
        add_label(
            constants, history, key.versions, member.standings, event.calendar, terms, event.label
        )

    pool_span = histories.pool_span[slot]
    for row in range(len(calendar.tick)):
        _derive_tick(constants, histories, slot, calendar, row, series, first_ticks, _INTO_POOL)
        tick = calendar.tick[row]
        if tick > pool_span[LAST] - constants.lengths.kept_summaries:
            pool.update_means(constants, histories.pool[slot], pool_span, tick, tick)


@helper
def _derive_tick(
    constants: Constants,
    histories: Histories,
    slot: int,
    calendar: Calendar,
    row: int,
    series: np.ndarray,
    first_ticks: np.ndarray,
    sign: float,
) -> None:
    """Derive the series' entries at one tick, and add them to the pool or take them out of it."""
    tick = calendar.tick[row]
    for place in range(len(series)):
        history = history_of(constants, histories, slot, series[place])
        if not first_ticks[place] <= tick <= history.span[LAST]:
            continue
        absorbed = absorb(history, tick, calendar.twin[row])
        if absorbed.is_believed and pool.has_tick(history, tick):
            summary = at_tick(history.summaries, tick)
            trust = sign * at_tick(history.entries, tick).trust
            pool.add_label(
                at_tick(history.pool, tick), summary, absorbed, trust, constants.lengths.season
            )
