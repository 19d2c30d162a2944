"""The table of the forecaster's terms: each one's name, meaning and prior weight.

    forecast           = usual + Σ weight × term, over MEAN_TERMS
    size of its error  = Σ weight × term, over SIZE_TERMS

Every term is in the units of the labels, so one weight serves series of any size. Where the usual
only gives a term those units, its absolute value is taken. A term is zero until the series has the
history that it needs. __init__.py explains the words, such as usual, departure and pool.

formulas.py computes the terms, with one function for each group, and fused/formulas.py has the
same functions for Numba.

To add a term:

1. Add its row to a group below.
2. In formulas.py, give it a value under its name in that group's function. It may read the entries
   of one season before `view.newest`, and no older ones: the fused form keeps no more, and would
   silently give another tick's. 24 hours is `lengths.real_day`. With daily ticks, `lengths.day` is
   a week.
3. In fused/formulas.py, assign `terms.<name>` in the function of the same name.
4. Run tests/models/test_forecaster_definition.py. It names a term on which the forms differ, and
   one that is zero on all its panels. Then renew PINNED in tests/models/test_forecaster.py.
5. Provide for stored models. They hold no names: a term is its place in this table, which
   `mean_term_names` gives. With one more term an older checkpoint is refused. A new term only adds
   to the model, so migrate the stored arrays, and keep the recipe's version:
   - In fused/upgrade.py, widen the two arrays that have an axis for the terms, as is done for the
     group "month". `forecast/sums` gets a row and a column of zeros. `forecast/mean_weights` gets
     the term's prior in the version of the priors, and zero in the others.
   - If the present format is released, raise FORMAT_VERSION in operators/checkpoints/migrations.py,
     and run `python tests/released/freeze.py`, which makes the new format's samples for the tests.
   A size term has `forecast/size_sums` and `forecast/size_weights` instead. A main term has seven
   places, because it is also crossed.

Never reorder or replace rows. The stored arrays would still fit, and each stored weight would
silently go to another term.
"""

from typing import NamedTuple

import numpy as np

from fourier_beam.models.forecasting.ticks import MONTH_KNOTS, SCALE_NAMES, TickLengths

# So many of a key's first categories may each make a day like a Sunday.
FLAGGED_CATEGORIES = 6


class Term(NamedTuple):
    """One term, or with `each` a vector of terms that have one formula."""

    name: str
    meaning: str
    prior: float = 0.0  # The weight before any label, towards which the ridge shrinks it.
    prior_fades: bool = False  # Whether the prior falls with the lead, to 1/e in a sixth of a day.
    each: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        """One for each of its places."""
        return [f"{self.name}[{label}]" for label in self.each] or [self.name]


class Group(NamedTuple):
    """The terms that one function of formulas.py computes. The function is `<name>_terms`."""

    name: str
    shrink_days: float  # Each weight is shrunk as if its term had been of no use for so long.
    terms: tuple[Term, ...]
    # Whether these terms measure past departures. An example in which one of them is huge counts
    # less when the weights are learned.
    are_departures: bool = False


# "This phase" and "this time of day" are those of the tick that is forecast.
MAIN = Group(
    "main",
    shrink_days=4.0,
    are_departures=True,
    terms=(
        Term(
            "fast_less_slow",
            "The fast mean of this phase less its slow mean: how it has moved in recent seasons.",
            prior=0.1,
        ),
        Term("season_ago_departure", "The newest departure at this phase, a season or more ago."),
        Term(
            "slow_less_usual",
            "The slow mean of this phase less the usual. It takes back what the usual borrowed.",
        ),
        Term(
            "like_days_less_slow",
            "The mean at this time of day over like days, less the slow mean of this phase.",
        ),
        Term(
            "neighbours_less_slow",
            "The mean of the slow means one tick before and after, less that of this phase. "
            "A neighbour that has had no label counts as this phase.",
        ),
        Term(
            "shape_less_usual",
            "The present level times this phase's long-run share of the level, less the usual.",
            prior=0.3,
        ),
        Term(
            "relative_departure_one_day",
            "The last day's departures as a share of what was usual then, times the usual now: "
            "if that day ran 10% high, this is 10% of the usual.",
            prior=0.3,
        ),
        Term(
            "relative_departure_one_week",
            "The last week's departures as a share of what was usual then, times the usual now.",
        ),
        Term(
            "day_ago_departure",
            "The newest departure at this time of day, or with daily ticks on this weekday.",
        ),
        Term("like_days_departure", "The fading mean departure at this time of day on like days."),
    ),
)
_EACH_MAIN = tuple(term.name for term in MAIN.terms)
_COS_AND_SIN = ("cos", "sin")

MEAN_TERMS = (
    MAIN,
    # The first four make each main term's weight a Fourier series in the time of day.
    Group(
        "crossed",
        shrink_days=25.0,
        are_departures=True,
        terms=(
            Term("by_daily_cos", "A main term times the cosine of the day.", each=_EACH_MAIN),
            Term("by_daily_sin", "A main term times the sine of the day.", each=_EACH_MAIN),
            Term(
                "by_half_daily_cos",
                "A main term times the cosine of the day's second harmonic.",
                each=_EACH_MAIN,
            ),
            Term(
                "by_half_daily_sin",
                "A main term times the sine of the day's second harmonic.",
                each=_EACH_MAIN,
            ),
            Term(
                "by_weekend",
                "A main term times 5/7 at the weekend, and times −2/7 on working days.",
                each=_EACH_MAIN,
            ),
            Term(
                "by_noisiness",
                "A main term times how much noisier than a typical series this one is, beside its "
                "level. That is negative for a smooth series. Small counts are mostly noise, and "
                "want more smoothing than large ones.",
                each=_EACH_MAIN,
            ),
        ),
    ),
    Group(
        "recent",
        shrink_days=4.0,
        are_departures=True,
        terms=(
            Term(
                "recent_departure",
                "The series' fading mean departure over a time scale, up to the origin.",
                each=SCALE_NAMES,
            ),
            Term(
                "relative_departure_last_tick",
                "The departure at the origin as a share of what was usual then, times the usual "
                "now.",
                prior=0.6,
                prior_fades=True,
            ),
            Term(
                "relative_departure_few_hours",
                "As relative_departure_one_day, over the last four hours.",
            ),
            Term(
                "relative_departure_few_days",
                "As relative_departure_one_day, over the last three days.",
            ),
            Term(
                "relative_departure_four_weeks",
                "As relative_departure_one_day, over the last four weeks.",
            ),
            Term(
                "pool_departure",
                "The departures of all series over a time scale, as a share of what was usual "
                "for them, times this series' usual.",
                each=SCALE_NAMES,
            ),
        ),
    ),
    Group(
        "shape",
        shrink_days=4.0,
        terms=(
            Term(
                "pool_fast_less_slow",
                "The pool's fast mean at this phase less its slow mean, times this series' level.",
            ),
            Term(
                "pool_shape_less_usual",
                "The pool's shape at this phase times this series' level, less the usual.",
            ),
            Term("intercept", "The series' spread. It is the constant, in the series' own units."),
            Term(
                "usual_less_level",
                "The usual less the level. Its weight sharpens or flattens the season's shape.",
            ),
        ),
    ),
    # A departure of last year is kept as a share of the level then, and scaled to the level now.
    Group(
        "year",
        shrink_days=30.0,
        terms=(
            Term(
                "year_ago_departure",
                "The departure at this time on the same weekday a year ago. Zero on a holiday.",
            ),
            Term(
                "year_ago_hours_departure",
                "As year_ago_departure, averaged over the four hours before and after.",
            ),
            Term(
                "year_ago_week_departure",
                "Last year's mean departure in the week before the origin, as a share of the "
                "level, times the usual. It tells how much of the recent departures comes yearly. "
                "Zero on a holiday.",
            ),
            Term(
                "same_date_hours_departure",
                "The mean departure in the hours around this time on the same date a year ago. "
                "Zero on a holiday.",
            ),
            Term(
                "same_date_near_holiday",
                "On a day beside or between holidays, the departure at this time on the same "
                "date a year ago.",
            ),
        ),
    ),
    # "Sunday's difference" is the usual at this time of day on a Sunday, less the usual now.
    Group(
        "holiday",
        shrink_days=200.0,
        terms=(
            Term("holiday_usual", "On a holiday, the usual."),
            Term("holiday_as_sunday", "On a holiday, Sunday's difference.", prior=0.7),
            Term("eve_usual", "On the day before a holiday, the usual."),
            Term("eve_as_sunday", "On the day before a holiday, Sunday's difference."),
            Term("after_usual", "On the day after a holiday, the usual."),
            Term("after_as_sunday", "On the day after a holiday, Sunday's difference."),
            Term(
                "same_holiday_departure",
                "On a holiday, how far the same holiday a year ago departed from a Sunday.",
                prior=0.5,
            ),
            Term(
                "same_holiday_sunday",
                "On a holiday that the series has seen a year ago, the usual of a Sunday. It "
                "corrects holiday_as_sunday where same_holiday_departure is known.",
            ),
            Term("between_usual", "On a day between holidays, the usual, once or twice."),
            Term(
                "between_as_sunday",
                "On a day between holidays, Sunday's difference, once or twice.",
            ),
            Term(
                "holiday_by_time",
                "On a holiday, the usual times a wave of the day.",
                each=_COS_AND_SIN,
            ),
            Term(
                "eve_by_time",
                "On the day before a holiday, the usual times a wave of the day.",
                each=_COS_AND_SIN,
            ),
        ),
    ),
    # The features already multiply the whole forecast by exp(effect). These terms correct that.
    Group(
        "feature",
        shrink_days=30.0,
        terms=(
            Term("effect", "The features' effect times the usual."),
            Term(
                "effect_by_weekend",
                "The term `effect` times 5/7 at the weekend, and times −2/7 on working days.",
            ),
            Term("effect_by_time", "The term `effect` times a wave of the day.", each=_COS_AND_SIN),
            Term(
                "category_as_sunday",
                "Sunday's difference, if the event has this one of the key's first categories, "
                "such as a school's vacation. Zero on a holiday.",
                each=tuple(str(place) for place in range(FLAGGED_CATEGORIES)),
            ),
        ),
    ),
    Group(
        "month",
        shrink_days=60.0,
        terms=(
            Term(
                "day_of_month",
                "With daily ticks, the usual times how near the day is to this one of the month. "
                "Day 0 is the last. Pay days and bills move sales at the turn of the month.",
                each=tuple(map(str, MONTH_KNOTS)),
            ),
        ),
    ),
    # The settings decide how many waves there are, so this group has to stay the last.
    Group(
        "calendar",
        shrink_days=500.0,
        terms=(
            Term(
                "calendar_wave",
                "The usual times a cosine or sine of the month or the year, once the series has "
                "seen a whole turn of it, and at least 60 days.",
            ),
        ),
    ),
)

SIZE_TERMS = (
    Term("spread", "The series' mean absolute departure over about four weeks.", prior=0.3),
    Term("recent_spread", "The series' mean absolute departure over about two days.", prior=0.1),
    Term("noise", "The mean absolute change of the departure in one tick.", prior=0.1),
    Term("like_days_spread", "The spread at this time of day over like days.", prior=0.5),
    Term("phase_spread", "The spread at this phase, or like_days_spread until that is known."),
    Term("day_ago_size", "The absolute value of the newest departure at this time of day."),
    Term("holiday", "On a holiday, the usual.", prior=0.3),
    Term("near_holiday", "On a day beside or between holidays, the usual."),
    Term("young_series", "The usual plus the level, fading as the series gets labels.", prior=0.5),
    Term("young_phase", "The spread, fading as this phase gets labels.", prior=0.5),
    Term("forecast_departure", "How far the forecast is from the usual."),
    Term("spread_at_forecast", "The spread, grown or shrunk with the forecast over the level."),
)

# The terms of the mean that every forecaster has. The calendar's waves follow them.
FIXED_TERMS = tuple(term for group in MEAN_TERMS[:-1] for term in group.terms)


class Place(NamedTuple):
    """One place in the vector of the mean's terms, and so one weight."""

    name: str
    term: Term
    group: Group


def mean_places(waves: int) -> list[Place]:
    """In the order of the weights, for a forecaster with so many waves of the calendar."""
    *fixed_groups, calendar = MEAN_TERMS
    places = []
    for group in fixed_groups:
        for term in group.terms:
            places += [Place(name, term, group) for name in term.names]
    (wave,) = calendar.terms
    places += [Place(f"{wave.name}[{number}]", wave, calendar) for number in range(waves)]
    return places


def mean_term_names(waves: int) -> list[str]:
    return [place.name for place in mean_places(waves)]


def mean_priors(lengths: TickLengths, waves: int) -> np.ndarray:
    """[leads, terms]: the weights of the mean before any label."""
    places = mean_places(waves)
    priors = np.tile([place.term.prior for place in places], (len(lengths.leads), 1))
    fading = np.exp(-(lengths.leads - 1) / max(lengths.day / 6, 1))
    priors[:, [place.term.prior_fades for place in places]] *= fading[:, None]
    return priors


def size_priors(lengths: TickLengths) -> np.ndarray:
    """[leads, size terms]: the weights of the error's size before any label."""
    return np.tile([term.prior for term in SIZE_TERMS], (len(lengths.leads), 1))


def shrink_days(waves: int) -> np.ndarray:
    """[terms]"""
    return np.array([place.group.shrink_days for place in mean_places(waves)])


def are_departures(waves: int) -> np.ndarray:
    """[terms]"""
    return np.array([place.group.are_departures for place in mean_places(waves)])
