"""The forecaster: a ridge regression that all series share, weighed against simple forecasts.

Start from definition.py. The files of this folder are the plain form, in NumPy:

    definition.py         The forecast, its quantiles, and how the weights are learned.
    history.py            What is kept of each series and of all together, and what is usual.
    terms.py              The table of terms: their names, meanings and priors, and how to add one.
    formulas.py           The value of each term.
    candidates.py         The simple forecasts.
    blending.py           How each series weighs those against the shared model.
    effects.py            The terms of features that are known in advance.
    effect_regression.py  The weights of those: shared ones, and each series' own.
    errors.py             The distribution of the errors, which gives the quantiles.
    newcomers.py          The size of a young series' error.
    totals.py             The band of a sum over several leads.
    ridge.py              Ridge regression from running sums.
    ticks.py              The lengths that follow from the settings, and the calendar of a tick.
    tuning.py             The constants.

Jobs run the same arithmetic compiled by Numba, in fused/. Both forms use terms.py, ticks.py,
tuning.py, and the small functions that say so. tests/models/test_forecaster_definition.py holds the
two equal.

The words:

    tick       The number of a micro-batch on the wall clock.
    origin     The newest tick whose labels a forecast may use.
    lead       The ticks from the origin to the tick that is forecast.
    season     The longest period that does not follow the calendar, usually a week. Or else a year
               of weeks or months.
    phase      A place in the season, such as Monday at 9.
    like days  Days of one kind: working days, or the days of the weekend.
    usual      What a series' fading means expect at a tick, before any regression.
    departure  A label less what was usual at its tick.
    level      A series' mean absolute label.
    spread     A series' mean absolute departure.
    size       The expected absolute error of a forecast.
    candidate  The shared model's forecast, or a simple one.
    standing   A series' shares of its candidates, and its own weights of the features, at a tick.
    trial      A forecast of a whole horizon from one origin, scored as its labels come.
    pool       All the series of a key together, each in units of its own level.
"""
