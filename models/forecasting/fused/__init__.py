"""The forecaster compiled by Numba, on the arrays of a shard. ../definition.py says what it means.

    loop.py      The entry: all the steps of a batch, for all keys.
    forecast.py  One forecast.
    learn.py     One label: into the history, and into the sums of the regressions.
    solve.py     From the sums to a new version of the weights.
    view.py      Reading a series' history as of an origin.
    absorb.py    Writing a series' history, with screen.py for odd labels and pool.py for the pool.
    scores.py    The backtest's sums.
    arrays.py    The records and groups of arrays that all of these work on.
    storage.py   Their stored names, roles and first values.

formulas.py, effects.py, errors.py, ridge.py and ticks.py match the plain files of the same names.

Beyond the plain form, it does the following:

- It keeps only the recent ticks, in rings of float32, and only the recent versions of the weights.
- It takes several labels for one tick as their mean, and puts a late label in its place.
- It starts a series afresh after a very long silence, and ignores a label that would overflow.
- In a large panel it trains the weights on a sample of each tick's series.
- It keeps the backtest's scores, and last season's label as their baseline.

Arithmetic on two float32 fields stays in float32, so reordering an expression changes stored bits.
"""
