"""The forecaster compiled by Numba, on the arrays of a shard. ../definition.py says what it means.

    loop.py      The entry: all the steps of a batch, for all keys. events.py has its input.
    forecast.py  One forecast, with simple.py for the simple candidates.
    learn.py     One label: into the history, and then to the two files below.
    leads.py     Training the shared weights.
    trials.py    Scoring a series' candidates, and its totals.
    solve.py     From the sums to a new version of the weights.
    view.py      Reading a series' history as of an origin.
    absorb.py    Writing a series' history, with screen.py for odd labels and pool.py for the pool.
    lifetime.py  Whether a series has ended, or never has a row at a phase.
    restate.py   The second entry: replacing labels.
    scores.py    The backtest's sums.
    arrays.py    The records and groups of arrays that all of these work on.
    storage.py   Their stored names, roles and first values. upgrade.py reads those of old releases.
    queries.py   What the operators ask of those arrays, in NumPy.

The other files match the plain files of the same names.

Beyond the plain form, it does the following:

- It keeps only the recent ticks, in rings of float32, and only the recent versions of the weights.
- It takes several labels for one tick as their mean, and puts a late label in its place.
- It forgets a series that has ended, and gives no forecast at a phase that never has a row.
- It replaces labels for --restate, and ignores a label that would overflow.
- In a large panel it trains the weights on a sample of each tick's series.
- It keeps the backtest's scores, and those of the simple forecasts as their baseline.

Arithmetic on two float32 fields stays in float32, so reordering an expression changes stored bits.
"""
