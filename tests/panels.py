"""Series to forecast."""

import numpy as np
import pandas as pd

from fourier_beam import Learner, Spec

FORECASTING = {
    "time": "ts",
    "target": "y",
    "series": "shop",
    "task": "count",
    "period": "1d,7d",
    "micro_batch": "1h",
    "horizon": "1d",
    "numeric": "",
}


def panel(days=35, sizes=(20, 50, 200, 1000), seed=0, drift=0.0):
    """Hourly counts that peak in the afternoon and halve at weekends. Their level may wander."""
    rng, ts = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=24 * days, freq="h")
    shape = (1.1 + np.cos(2 * np.pi * (ts.hour - 15) / 24)) * np.where(ts.day_of_week > 4, 0.5, 1)
    level = np.exp(drift * rng.normal(size=(len(ts), len(sizes))).cumsum(axis=0))
    y = rng.poisson(shape.to_numpy()[:, None] * sizes * level)
    names = [f"s{n}" for n in range(len(sizes))]
    return pd.DataFrame({"ts": ts.repeat(len(sizes)), "shop": names * len(ts), "y": y.ravel()})


def forecaster(**changes):
    return Learner(Spec(**FORECASTING | changes))


def by_series(rows):
    return rows.sort_values(["series", "time"], ignore_index=True)


def same(first, second):
    """The same forecasts, to the bit."""
    names = ["series", "time", "label", "prediction", "q0.1", "q0.9", "surprise"]
    pd.testing.assert_frame_equal(
        by_series(first[names]), by_series(second[names]), check_exact=True
    )


DAYS = pd.date_range("2022-01-03", periods=728)
DAILY = {"task": "regression", "period": "7d", "micro_batch": "1d", "horizon": "7d"}
WEEKLY = {"task": "regression", "period": "1y", "micro_batch": "1w", "horizon": "8w"}
MONTHLY = {"task": "regression", "period": "1y", "micro_batch": "1mo", "horizon": "1y"}


def week_shape(days=DAYS):
    """[days, 1]"""
    return np.array([1, 0.9, 0.9, 1, 1.2, 1.5, 1.1])[days.day_of_week][:, None]


def long(times, labels, **features):
    """A row for each time and each column of `labels`, whose number is its shop."""
    labels = np.asarray(labels).reshape(len(times), -1)
    shops = np.tile(np.arange(labels.shape[1]), len(times))
    others = {name: np.broadcast_to(own, labels.shape).ravel() for name, own in features.items()}
    times = times.repeat(labels.shape[1])
    return pd.DataFrame({"ts": times, "shop": shops, "y": labels.ravel(), **others})


def trained(frame, settings=DAILY, **changes):
    learner = forecaster(**settings | changes)
    learner.learn(frame)
    return learner


def error_of(rows):
    return np.sqrt(((rows.label - rows.prediction) ** 2).mean(skipna=False))


def coverage_of(rows):
    return rows.label.between(rows["q0.1"], rows["q0.9"]).mean()
