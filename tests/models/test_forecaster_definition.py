"""The compiled forecaster computes what its plain form in forecasting/definition.py does.

The compiled form keeps the history in float32, which has seven digits, and the plain form in
float64. A departure is the difference of two such numbers and loses about two digits more.
"""

import doctest
import functools
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.features.batch import Features
from fourier_beam.models.features.plan import Examples, StepPlan
from fourier_beam.models.forecasting import definition, terms
from fourier_beam.models.forecasting.definition import Example, PlainForecaster
from fourier_beam.models.forecasting.effects import RELATIVE, TERMS_A_NUMBER, KnownFeatures
from fourier_beam.models.forecasting.fused import storage
from fourier_beam.models.forecasting.fused.arrays import (
    DETAILS,
    EFFECT_WEIGHT,
    NO_LABEL,
    SAVED_DETAILS,
    as_records,
)
from fourier_beam.models.forecasting.ticks import wave_ages
from fourier_beam.models.settings import FORECAST, ModelSettings

TOLERANCE = 1e-4
# A term with a smaller sum of squares is only rounding, as where a season has no like days.
ROUNDING_SQUARES = 1e-6


def series_at(times, sizes, rng):
    """A row for each time and series. Its mean follows the day, the week, the year and a drift."""
    day = 1.2 + np.cos(2 * np.pi * (times.hour - 15) / 24)
    week = np.where(times.day_of_week > 4, 0.5, 1)
    year = 1 + 0.3 * np.sin(times.day_of_year / 58)
    drift = np.exp(0.02 * rng.normal(size=(len(times), len(sizes))).cumsum(axis=0))
    mean = np.asarray(day * week * year)[:, None] * sizes * drift
    series = np.tile(np.arange(1, len(sizes) + 1), len(times))
    return pd.DataFrame({"time": times.repeat(len(sizes)), "series": series, "mean": mean.ravel()})


def shops(rng):
    """Counts with features and holidays. Series come late, pause, stick and go wild."""
    holidays = ["2024-01-01", "2024-01-24", "2024-01-29", "2024-02-03"]
    rows = series_at(pd.date_range("2024-01-01", "2024-02-08", freq="2h"), [0.7, 30, 900, 200], rng)
    rows["heat"] = np.where(rng.random(len(rows)) < 0.05, np.nan, rng.normal(size=len(rows)))
    rows["rain"] = (rows.time > "2024-01-08") * rng.exponential(size=len(rows)).round()
    rows["token"] = rng.integers(0, 30, len(rows))  # Zero is none. There are only 24 places.
    factor = np.exp(0.2 * rows.heat.fillna(0) - 0.2 * rows.rain + 0.3 * (rows.token % 2))
    factor[rows.time.dt.normalize().isin(pd.to_datetime(holidays))] *= 0.4
    rows["label"] = rng.poisson(rows["mean"] * factor).astype(float)
    rows.loc[(rows.series == 3) & rows.time.between("2024-01-20", "2024-01-23"), "label"] = 77
    rows.loc[(rows.series == 2) & (rows.time == "2024-01-26 12:00"), "label"] = 1e6
    is_missing = rng.random(len(rows)) < 0.08
    is_missing |= (rows.series == 4) & (rows.time < "2024-01-12")
    is_missing |= (rows.series == 2) & rows.time.between("2024-01-15", "2024-01-18")
    is_missing |= rows.time.between("2024-01-31", "2024-01-31 08:00")
    settings = {"period": "1d,7d", "micro_batch": "2h", "horizon": "2d"}
    features = {"numeric": "heat,rain", "categorical": "token"}
    return rows[~is_missing], settings | features | {"holidays": ",".join(holidays)}


def years(rng):
    """Daily counts over two years, with real holidays. One series changes its level twice."""
    rows = series_at(pd.date_range("2020-06-01", "2022-07-20"), [40, 2000], rng)
    rows.loc[(rows.series == 1) & (rows.time > "2020-09-01"), "mean"] *= 1000
    rows.loc[(rows.series == 1) & (rows.time > "2020-12-01"), "mean"] /= 40
    rows["label"] = rng.poisson(rows["mean"]).astype(float)
    settings = {"period": "7d,1mo:1,1y:2", "micro_batch": "1d", "horizon": "14d", "holidays": "US"}
    return rows[rng.random(len(rows)) > 0.03], settings


def temperatures(rng):
    """Half-hourly labels of both signs, which a feature shifts. They pause for nearly a year."""
    first_days = pd.date_range("2023-03-01", "2023-03-09", freq="30min")
    a_year_later = pd.date_range("2024-02-29", "2024-03-05", freq="30min")
    rows = series_at(first_days.append(a_year_later), [10, 20], rng)
    rows["heat"] = rng.normal(size=len(rows))
    rows["label"] = rows["mean"] - 12 + 2 * rows.heat + rng.normal(size=len(rows))
    settings = {"period": "1d", "micro_batch": "30m", "horizon": "4h", "numeric": "heat"}
    return rows, settings | {"quantiles": "0.02,0.7"}


def months(rng):
    """Monthly sales with a price and holidays. One series grows, and one is mostly zero."""
    rows = series_at(pd.date_range("2012-01-01", periods=220, freq="MS"), [0.5, 80, 900], rng)
    rows["price"] = rows.series * rng.choice([1, 1, 0.8], len(rows))
    rows["mean"] *= (rows.series / rows.price) ** 2
    rows.loc[rows.series == 3, "mean"] *= np.linspace(1, 5, 220)
    rows["label"] = rng.poisson(rows["mean"]).astype(float)
    rows = rows[(rows.series != 2) | (rows.time > "2015")]
    settings = {"period": "1y", "micro_batch": "1mo", "horizon": "18mo", "holidays": "DE"}
    return rows, settings | {"numeric": "price"}


PANELS = {"shops": shops, "years": years, "temperatures": temperatures, "months": months}
every_panel = pytest.mark.parametrize("panel", PANELS)


class Run(NamedTuple):
    """Both forms after one panel, and what each forecast at the horizon on the way."""

    settings: ModelSettings
    rows: pd.DataFrame
    bank: ModelBank
    plain: PlainForecaster
    fused_values: np.ndarray
    plain_values: np.ndarray


def events_of(settings, rows):
    """As a parser would give them, for the key in slot 1."""
    wall = settings.clock.tick_wall(rows.tick.to_numpy())
    numeric = rows[list(settings.numeric or ())].to_numpy(float)
    has_token = rows.token.to_numpy() > 0
    return Features.without_tokens(np.ones(len(rows), np.int64), wall, wall, numeric)._replace(
        offsets=np.append(0, has_token.cumsum()),
        hashes=rows.token.to_numpy()[has_token],
        shares=np.ones(has_token.sum(), np.float32),
        columns=np.zeros(has_token.sum(), np.uint16),
        series=rows.series.to_numpy(),
        label=rows.label.to_numpy(),
    )


def features_of(settings, row):
    numbers = np.array([getattr(row, name) for name in settings.numeric or ()])
    return KnownFeatures(numbers, {row.token: 1.0} if row.token else {})


def plain_values(plain, settings, row, origin):
    """The mean, the quantiles and the surprise, or zeros where there is no forecast."""
    if not plain.can_forecast(row.series, origin):
        return np.zeros(len(settings.quantiles) + 2)
    example = Example(row.series, row.label, features_of(settings, row))
    forecast = plain.forecast(row.series, row.tick, origin, example.features)
    surprise = NO_LABEL if np.isnan(row.label) else plain.surprise(example, row.tick)
    return np.hstack([*forecast, surprise])


@functools.cache
def run(panel):
    rows, options = PANELS[panel](np.random.default_rng(0))
    settings = ModelSettings(**options)
    wall = rows.time.to_numpy("datetime64[us]").astype(np.int64)
    ticks = settings.clock.tick(wall)
    rows = rows.assign(tick=ticks, token=rows.get("token", 0))

    bank = ModelBank(settings)
    bank.keys.add(np.array([1]))
    events = events_of(settings, rows)
    bank.series.add(events.series)
    examples = Examples(np.arange(len(rows)), events.slot, events.batch_start, events.label)
    saved = {name: np.empty(len(rows), kind) for name, kind in bank.saved_types.items()}
    fused_values = bank.run(events, StepPlan.of(examples, examples), saved).values[FORECAST]

    plain = PlainForecaster(settings)
    values = []
    for tick, group in rows.groupby("tick"):
        tick_rows = list(group.itertuples())
        origin = tick - plain.lengths.horizon
        values += [plain_values(plain, settings, row, origin) for row in tick_rows]
        plain.learn(
            tick, [Example(row.series, row.label, features_of(settings, row)) for row in tick_rows]
        )
    return Run(settings, rows, bank, plain, fused_values, np.array(values))


def assert_same_forecasts(fused_values, plain_values):
    """The mean and the quantiles are compared in units of the largest of them."""
    size = np.abs(plain_values[:, :-1]).max(axis=1, keepdims=True) + 1e-9
    np.testing.assert_allclose(
        fused_values[:, :-1] / size, plain_values[:, :-1] / size, rtol=0, atol=TOLERANCE
    )


def names_that_differ(fused_sums, plain_sums, names):
    """Each sum of products is compared in units of the root of its two terms' squares."""
    squares = plain_sums.squares + ROUNDING_SQUARES
    gaps = np.abs(fused_sums[:, :-1] - np.triu(plain_sums.products))
    is_wrong_product = gaps > TOLERANCE * np.sqrt(np.outer(squares, squares))
    differs = is_wrong_product.diagonal()
    if not differs.any():
        # A term of the wrong sign has the right square, and spoils its product with most others.
        wrong_products = (is_wrong_product | is_wrong_product.T).sum(axis=0)
        differs = wrong_products > wrong_products.max() / 2
    return [name for name, is_wrong in zip(names, differs, strict=True) if is_wrong]


def term_names(settings):
    return terms.mean_term_names(len(wave_ages(settings)))


SIZE_NAMES = [term.name for term in terms.SIZE_TERMS]


@every_panel
def test_both_forms_sum_the_same_terms(panel):
    both = run(panel)
    sums = storage.arrays_in(both.bank.state).sums
    mean_names = term_names(both.settings)
    for lead in range(len(both.plain.lengths.leads)):
        assert not names_that_differ(sums.mean[1, lead], both.plain.mean_sums[lead], mean_names)
        assert not names_that_differ(sums.size[1, lead], both.plain.size_sums[lead], SIZE_NAMES)
    np.testing.assert_allclose(sums.error_counts[1], both.plain.error_counts, rtol=1e-9)


@every_panel
def test_both_forms_solve_the_same_weights(panel):
    both = run(panel)
    versions = storage.arrays_in(both.bank.state).versions
    newest = (1, versions.ticks[1].argmax())
    expected = both.plain.versions[-1]
    assert versions.ticks[newest] == expected.tick
    assert versions.is_shift[newest] == expected.is_shift == (panel == "temperatures")
    assert_close = functools.partial(np.testing.assert_allclose, rtol=0, atol=TOLERANCE)
    assert_close(versions.mean_weights[newest], expected.mean_weights)
    assert_close(versions.size_weights[newest], expected.size_weights)
    assert_close(versions.newcomer_weights[newest], expected.newcomer_weights)
    assert_close(versions.error_shares[newest], expected.error_shares)
    assert_close(versions.effect_weights[newest][EFFECT_WEIGHT], expected.effect_weights.weights)


@every_panel
def test_both_forms_give_each_series_the_same_shares_and_own_weights(panel):
    both = run(panel)
    standings = storage.arrays_in(both.bank.state).standings
    for series, member in both.plain.members.items():
        (entry,) = both.bank.series.find(np.array([series]))
        newest = (entry, standings.ticks[entry].argmax())
        expected = member.standings[-1]
        assert standings.ticks[newest] == expected.tick
        shares = np.array(standings.shares[newest].tolist())
        np.testing.assert_allclose(shares, expected.shares, rtol=10 * TOLERANCE, atol=TOLERANCE)
        own_weights = standings.own_weights[newest]
        np.testing.assert_allclose(own_weights, expected.own_weights, atol=TOLERANCE)


def test_the_panels_give_every_candidate_a_share():
    """Otherwise the backtests below would say little about that candidate."""
    shares = [
        of_range.of_mean
        for both in map(run, PANELS)
        for member in both.plain.members.values()
        for standing in member.standings
        for of_range in standing.shares
    ]
    assert (np.max(shares, axis=0) > 0.03).all()


@every_panel
def test_both_forms_give_the_same_totals(panel):
    both = run(panel)
    origin = both.rows.tick.max()
    leads = both.plain.lengths.horizon - 1
    for _, last_row in both.rows.groupby("series").tail(1).groupby("series"):
        rows = pd.concat([last_row] * leads).assign(
            tick=origin + 1 + np.arange(leads), label=np.nan
        )
        events = events_of(both.settings, rows)
        values, saved = both.bank.predict_and_save(events)
        quantiles = both.bank.main_model.queries.total_quantiles(
            series=both.bank.series.find(events.series[:1]),
            slots=events.slot[:1],
            means=values[None, :, 0],
            details=as_records(saved[SAVED_DETAILS], DETAILS)[None],
        )
        features = [features_of(both.settings, row) for row in rows.itertuples()]
        expected = both.plain.total(rows.series.iloc[0], features)
        size = np.abs(expected.quantiles).max()
        np.testing.assert_allclose(quantiles[0], expected.quantiles, atol=10 * TOLERANCE * size)


@every_panel
def test_both_forms_make_the_same_backtest(panel):
    both = run(panel)
    assert (both.plain_values[:, -1] > 0).mean() > 0.9
    assert_same_forecasts(both.fused_values, both.plain_values)
    # A surprise goes by an error in units of the nearest lead's size, which may be 0.1% of a label.
    surprises = both.fused_values[:, -1], both.plain_values[:, -1]
    np.testing.assert_allclose(*surprises, atol=3 * TOLERANCE)


@every_panel
def test_both_forms_forecast_every_lead_alike(panel):
    both = run(panel)
    origin = both.rows.tick.max()
    horizon = both.plain.lengths.horizon
    assert 2 < len(both.plain.lengths.leads) < horizon  # So some leads are blends.
    last_rows = both.rows.groupby("series").tail(1).assign(label=np.nan)
    coming = pd.concat(last_rows.assign(tick=origin + lead) for lead in range(1, horizon + 1))
    expected = [plain_values(both.plain, both.settings, row, origin) for row in coming.itertuples()]
    assert_same_forecasts(both.bank.predict(events_of(both.settings, coming)), np.array(expected))


def test_the_panels_give_every_term_a_value():
    """Otherwise the tests above would say nothing about that term."""
    squares = []
    for both in map(run, PANELS):
        squares.append(pd.Series(both.plain.mean_sums[-1].squares, term_names(both.settings)))
        squares.append(pd.Series(both.plain.size_sums[-1].squares, SIZE_NAMES).add_prefix("size "))
    largest = pd.concat(squares).groupby(level=0).max()
    assert "calendar_wave[0]" in largest
    assert largest[largest < 1e-3].index.tolist() == []
    feature_squares = run("shops").plain.effects.sums.squares
    # Only a number that is always positive has a relative term, as the price of the months has.
    feature_squares = np.delete(feature_squares, [RELATIVE, TERMS_A_NUMBER + RELATIVE])
    assert (feature_squares > 1e-3).mean() > 0.8  # No value reaches the outermost bends.
    price_and_holidays = run("months").plain.effects.sums.squares[RELATIVE:]
    assert (price_and_holidays > 1e-3).tolist() == [True] * 3


def test_the_example_in_the_definition_runs():
    results = doctest.testmod(definition)
    assert results.attempted
    assert not results.failed
