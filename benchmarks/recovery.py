"""What six hours of a bad value still cost a week later: `python -m benchmarks.recovery`."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.commands import row
from fourier_beam import Learner, Spec

CODE = 4294967295.0
TARGETS = {
    "regression": "amount",
    "quantile": "amount",
    "count": "visits",
    "binary": "bought",
    "multiclass": "size",
}
FAULTS = ("label", "feature", "weight")


def stream(days: int = 30, per_day: int = 480) -> pd.DataFrame:
    rng, size = np.random.default_rng(3), days * per_day
    day, x, shop = np.arange(size) / per_day, rng.normal(size=size), rng.integers(0, 8, size)
    signal = np.sin(2 * np.pi * day) + 0.7 * x + (shop - 3.5) / 4
    columns = {"t": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D"), "day": day}
    return pd.DataFrame(columns).assign(
        x=20 + 5 * x,
        shop=shop,
        w=rng.integers(1, 4, size).astype(float),
        amount=100 + 10 * signal + rng.normal(0, 4, size),
        visits=rng.poisson(np.exp(2 + signal / 2)).astype(float),
        bought=(rng.random(size) < expit(signal - 1)).astype(float),
        size=np.digitize(signal + rng.normal(size=size), [-1, 1]),
    )


def spoilt(frame: pd.DataFrame, task: str, fault: str, start: float = 14.75) -> pd.DataFrame:
    """Classes have no room for an error code, so their labels are all of the last class."""
    column = {"label": TARGETS[task], "feature": "x", "weight": "w"}[fault]
    value = frame[column].max() if column in ("bought", "size") else CODE
    bad = frame.day.between(start, start + 0.25)
    return frame.assign(**{column: frame[column].mask(bad, value)})


def later_loss(frame: pd.DataFrame, task: str, model: str, seed: int = 0) -> float:
    """The mean loss over days 22 and 23, which begin a week after the fault has ended."""
    names = {"numeric": "x", "categorical": "shop", "weight": "w", "target": TARGETS[task]}
    spec = Spec(time="t", period="1d", micro_batch="15m", task=task, model=model, **names)  # type: ignore[arg-type]
    learner = Learner(spec.replace(seed=seed))
    with warnings.catch_warnings(action="ignore"):
        learner.learn(frame[frame.day < 24])
    totals = learner._started().shards[0].evaluator.history.blocks().sums[-2:, 0].sum(axis=0)
    return float(learner.spec.objective.metrics(totals)["loss"])


def main() -> None:
    frame, models = stream(), ("default", "fmlp", "linear", "default-1")
    row("Task", "Bad value in", *models)
    for task in TARGETS:
        clean = {model: later_loss(frame, task, model) for model in models}
        for fault in FAULTS:
            ratios = (later_loss(spoilt(frame, task, fault), task, m) / clean[m] for m in models)
            row(task, fault, *(f"{ratio:.3g}" for ratio in ratios))


if __name__ == "__main__":
    main()
