"""The forecaster: a ridge regression on each series' own history, with weights that all share.

Start from definition.py. The files of this folder are the plain form, in NumPy:

    definition.py  The forecast, its quantiles, and how the weights are learned.
    history.py     What is kept of each series and of all together, and what is usual at a tick.
    terms.py       The table of terms: each one's name, meaning and prior, and how to add one.
    formulas.py    The value of each term.
    effects.py     The effect of features that are known in advance.
    errors.py      The distribution of the errors, which gives the quantiles.
    ridge.py       Ridge regression from running sums.
    ticks.py       The lengths that follow from the settings, and the calendar of a tick.
    tuning.py      The constants.

Jobs run the same arithmetic compiled by Numba, in fused/. Both forms use terms.py, ticks.py and
tuning.py, and tests/models/test_forecaster_definition.py holds them equal.

The words:

    tick       The number of a micro-batch on the wall clock.
    origin     The newest tick whose labels a forecast may use.
    lead       The ticks from the origin to the tick that is forecast.
    season     The longest period that does not follow the calendar, usually a week.
    phase      A place in the season, such as Monday at 9.
    like days  Days of one kind: working days, or the days of the weekend.
    usual      What a series' fading means expect at a tick, before any regression.
    departure  A label less what was usual at its tick.
    level      A series' mean absolute label.
    spread     A series' mean absolute departure.
    pool       All the series of a key together, each in units of its own level.
"""
