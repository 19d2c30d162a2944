"""Which labels to believe. A sensor may stick at one value, or jump to an error code."""

from fourier_beam.models.forecasting import tuning
from fourier_beam.models.forecasting.fused.arrays import Record
from fourier_beam.models.forecasting.fused.simple import busy_share
from fourier_beam.models.forecasting.ticks import TickLengths
from fourier_beam.models.runtime.jit import helper, subroutine


@subroutine
def screen(
    lengths: TickLengths,
    summary: Record,
    entry: Record,
    previous: Record,
    level: float,
    departure: float,
) -> bool:
    """Whether to believe the label of `entry`, which comes a tick after `previous`.

    A series that stays odd gets no `labels` in its summary, so that it starts afresh.
    """
    size = abs(departure)
    repeats = entry.label == previous.label and previous.count > 0
    wild_size = max(tuning.WILD_SPREADS * summary.spread, tuning.WILD_LEVELS * level)
    is_huge = size * busy_share(summary.zero_share) > wild_size
    is_wild = is_huge and level > 0 and summary.labels > tuning.WILD_AFTER_LABELS
    has_collapsed = entry.label != 0 and abs(entry.label) < tuning.COLLAPSED_LEVELS * level
    summary.odd_run = summary.odd_run + 1 if repeats or is_wild or has_collapsed else 0
    if not repeats:
        summary.stuck_evidence = 0
    if summary.spread > 0:
        summary.stuck_evidence += min(size / summary.spread, tuning.STUCK_CLIP_SPREADS) ** 2
    is_stuck = (
        repeats
        and summary.stuck_evidence > tuning.STUCK_EVIDENCE
        and summary.repeat_share < tuning.STUCK_REPEAT_SHARE
        and summary.repeat_share**summary.odd_run < tuning.UNLIKELY_RUN
    )

    stuck_ticks = tuning.STUCK_SEASONS * max(lengths.season, tuning.SHORTEST_SEASON_TICKS)
    # If only believed repeats counted, a series that repeats by habit would never show it.
    if not (is_stuck or is_wild) or summary.odd_run <= tuning.COUNTED_REPEATS:
        memory = min(summary.labels + 1, stuck_ticks)
        summary.repeat_share += (repeats - summary.repeat_share) / memory
    patience = stuck_ticks if repeats else max(lengths.day, tuning.WILD_PATIENCE_TICKS)
    if summary.odd_run > patience and (is_stuck or is_wild or has_collapsed):
        summary.labels = 0
    elif is_stuck or is_wild:
        return False
    usual = entry.clean - departure
    is_busy = level > 0 and usual > tuning.OFF_BUSY_LEVELS * level
    if is_busy and summary.lowest >= 0:
        _count_if_off(summary, entry.clean / usual, lengths.season)
    return True


@helper
def _count_if_off(summary: Record, times_usual: float, season: int) -> None:
    # Zeros count, as not off. Otherwise every sale of a sparse item would speak for a new level.
    is_off = times_usual > 0 and not 1 / tuning.OFF_FACTOR < times_usual < tuning.OFF_FACTOR
    memory = tuning.OFF_SEASONS * max(season, tuning.OFF_SHORTEST_SEASON_TICKS)
    summary.off_share += (is_off - summary.off_share) / memory
    if summary.off_share >= tuning.MOST_OFF_SHARE:
        summary.labels = 0
