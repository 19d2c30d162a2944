"""Forecasts beside LightGBM and last week's value: `make forecast FLAGS="--data DIR"`."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd

from benchmarks import competitions
from benchmarks.commands import cost, row
from benchmarks.panels import Panel, is_holiday, panels, power
from fourier_beam import Learner

FITS = 8
LEVELS = np.array([0.1, 0.5, 0.9])


def later_half(frame: pd.DataFrame) -> pd.Series:
    return (frame.t >= frame.t.min() + (frame.t.max() - frame.t.min()) / 2) & frame.y.notna()


def rmse(errors: pd.Series) -> float:
    return float(np.sqrt((errors**2).mean()))


def ours(panel: Panel, **changes: object) -> pd.DataFrame:
    """Rows of predictions/, with the panel's names for the time, the series and the label."""
    found = Learner(panel.spec(**changes)).learn(panel.frame)
    return found.assign(t=found.time.dt.tz_localize(None), s=found.series, y=found.label)


def lagged(panel: Panel) -> tuple[pd.DataFrame, list[str]]:
    """Lags, rolling means and the means of earlier weeks, over the series' level."""
    step = pd.Timedelta(panel.step.replace("d", "D"))
    lead, day = pd.Timedelta(panel.horizon.replace("d", "D")) // step, pd.Timedelta("1D") // step
    wide, week = panel.frame.pivot_table("y", "t", "s").asfreq(step), 7 * day
    known = wide.shift(lead)
    level = (
        known.abs().rolling(4 * week, min_periods=5 * day).mean()
        + 1e-3 * wide[:week].abs().stack().mean()
    )
    weeks = np.stack([wide.shift(n * week) for n in range(1, 9)])
    inputs = {f"lag{n}": known.shift(n) for n in {0, 1, 2, day, 2 * day}}
    inputs |= {f"week{n}": wide.shift(n * week) for n in (1, 2, 3, 4, 52)}
    inputs |= {f"mean{n}": known.rolling(n, min_periods=1).mean() for n in {3, day, 3 * day, week}}
    for n in (4, 8):
        count = np.isfinite(weeks[:n]).sum(axis=0)
        inputs[f"usual{n}"] = np.nansum(weeks[:n], axis=0) / np.where(count, count, np.nan)
    inputs["departure"] = (wide - inputs["usual4"]).shift(lead).rolling(day, min_periods=1).mean()
    at = wide.index.get_indexer(panel.frame.t), wide.columns.get_indexer(panel.frame.s)
    frame = panel.frame.assign(
        **{name: (own / level).to_numpy()[at] for name, own in inputs.items()}
    )
    times = pd.DatetimeIndex(frame.t)
    calendar = {"hour": times.hour, "weekday": times.day_of_week, "date": times.day_of_year}
    for days in (-1, 0, 1):
        calendar[f"holiday{days}"] = is_holiday(panel.holidays, times + pd.Timedelta(days=days))
    calendar |= {name: frame[name].astype("category") for name in panel.categorical}
    frame = frame.assign(level=level.to_numpy()[at], number=at[1], **calendar)
    return frame, [*inputs, *calendar, *panel.numeric, "level", "number"]


def trees(panel: Panel) -> tuple[pd.DataFrame, float]:
    """One LightGBM for all series, fitted FITS times over the later half. Also its CPU seconds."""
    frame, names = lagged(panel)
    frame, seconds = frame[frame.y.notna() & frame.level.notna()], 0.0
    edges = pd.date_range(frame.t[later_half(frame)].min(), frame.t.max(), FITS + 1)
    lead, parts = pd.Timedelta(panel.horizon.replace("d", "D")), []
    for start in edges[:-1]:
        past, began = frame[frame.t <= start - lead], time.process_time()
        data = lightgbm.Dataset(past[names], past.y / past.level, weight=past.level)
        settings = {"num_leaves": 63, "learning_rate": 0.05, "verbose": -1, "num_threads": 1}
        model, seconds = lightgbm.train(settings, data, 250), seconds - began
        seconds += time.process_time()
        own = frame[(frame.t >= start) & (frame.t <= start + (edges[1] - edges[0]))]
        parts.append(own.assign(trees=model.predict(own[names]) * own.level))
    found = pd.concat(parts).drop_duplicates(["t", "s"])
    return found.assign(last_week=found.week1 * found.level), seconds


def at_the_horizon(chosen: dict[str, Panel]) -> None:
    row(
        "Panel",
        "Last week",
        "LightGBM",
        "Ours",
        "÷ LightGBM",
        "With 1y",
        "Covered",
        "CPU ÷ LightGBM",
    )
    row(*["---"] * 8)
    for name, panel in chosen.items():
        ours(panel._replace(frame=panel.frame[:100]))
        began, found = time.process_time(), ours(panel)
        seconds, (peer, peer_seconds) = time.process_time() - began, trees(panel)
        yearly = ours(panel, period=[*panel.spec().period, "1y"])
        found = found.assign(yearly=yearly.prediction).drop(columns="y")
        both = peer[["t", "s", "y", "trees", "last_week"]].merge(found, on=["t", "s"])
        errors = [rmse(both.y - both[n]) for n in ("last_week", "trees", "prediction", "yearly")]
        shown, covered = (
            [f"{error:.4g}" for error in errors],
            both.y.between(both["q0.1"], both["q0.9"]),
        )
        ratios = f"{errors[2] / errors[1]:.3f}", f"{seconds / peer_seconds:.2f}"
        row(name, *shown[:3], ratios[0], shown[3], f"{covered.mean():.0%}", ratios[1])


def next_weeks(panel: Panel, count: int = 12) -> pd.DataFrame:
    """The week after each of so many midnights, over the later half less its last eight days."""
    frame, learner, parts = panel.frame, Learner(panel.spec(horizon="7d")), []
    ends = frame.t[later_half(frame)].min().ceil("D"), frame.t.max().floor("D") - pd.Timedelta("8D")
    done = frame.t.min()
    for midnight in pd.date_range(*ends, count).floor("D"):
        learner.learn(frame[(frame.t >= done) & (frame.t < midnight)])
        done, future = midnight, frame[frame.t.between(midnight, midnight + pd.Timedelta("8D"))]
        parts.append(learner.forecast(future=future if learner.spec.features else None))
    found = pd.concat(parts)
    found = found.assign(t=found.time.dt.tz_localize(None), s=found.series)
    return found.merge(frame.dropna(subset="y"), on=["t", "s"])


def pinball(found: pd.DataFrame) -> float:
    excess = found[[f"q{level}" for level in LEVELS]].to_numpy() - found.y.to_numpy()[:, None]
    return float((((excess > 0) - LEVELS) * excess).mean())


def by_lead(name: str, panel: Panel) -> None:
    found = next_weeks(panel)
    error = rmse(found.y - found.prediction)
    print(f"\n{name}, the next week: RMSE {error:.4g}, pinball loss {pinball(found):.4g}")
    (learner := Learner(panel.spec(horizon="7d"))).learn(panel.frame)
    for own in learner.summary()["forecast"]["by_lead"]:
        figures = f"{own['rmse']:.4g}", f"{own['coverage']:.1%}", f"{own['band_width']:.4g}"
        print(
            "  {} ahead: RMSE {}, the 80% band covers {} and is {} wide".format(
                own["ahead"], *figures
            )
        )


def newcomers(name: str, panel: Panel) -> None:
    """A third of the series start late. Their second week is set against the same with a past."""
    frame = panel.frame
    start = frame.t[later_half(frame)].min().ceil("D")
    frame = frame[frame.t < start + pd.Timedelta("14D")]
    late, errors = frame.s.unique()[::3], []
    for rows in (frame[(frame.t >= start) | ~frame.s.isin(late)], frame):
        found = ours(panel._replace(frame=rows))
        found = found[found.s.isin(late) & (found.t >= start + pd.Timedelta("7D"))]
        errors.append(rmse(found.y - found.prediction))
    print(
        f"{name}: a new series has {errors[0] / errors[1]:.2f} times the error in its second week"
    )


def first_labels(name: str, panel: Panel) -> None:
    """Half of the series start late, each at times of its own, in about 300 copies in all."""
    rng = np.random.default_rng(0)
    times = np.sort(panel.frame.t.unique())[:2400]
    frame = panel.frame[panel.frame.t <= times[-1]]
    names = frame.s.unique()
    late = frame[frame.s.isin(names[::2])]
    parts = [frame[frame.s.isin(names[1::2])]]
    for copy in range(max(600 // len(names), 1)):
        starts = rng.choice(times[len(times) // 2 : len(times) * 3 // 4], len(names))
        rows = late[late.t >= late.s.map(dict(zip(names, starts, strict=True)))]
        rows = rows.sort_values("t").groupby("s").head(60)
        parts.append(rows.assign(s=f"late {copy} " + rows.s.astype(str)))
    rows = ours(panel._replace(frame=pd.concat(parts).astype({"s": str})))
    rows = rows[rows.s.str.startswith("late")].dropna(subset=["prediction", "y"])
    is_covered = rows.y.between(rows["q0.1"], rows["q0.9"])
    labels_known = rows.groupby("s").cumcount() + 1
    shares = is_covered.groupby(pd.cut(labels_known, [0, 1, 8, 32]), observed=True).mean()
    print(
        "{}: a new series' 80% band covers {:.0%} after one label, {:.0%} after 2 to 8, "
        "and {:.0%} after 9 to 32".format(name, *shares)
    )


def totals(name: str, panel: Panel) -> None:
    """The sum over a week, or four weeks of days, from origins over the last 40% of the panel."""
    leads, horizon = (28, "28d") if panel.step == "1d" else (168, "7d")
    frame = panel.frame.dropna(subset="y")
    times = np.sort(frame.t.unique())
    origins = min(max(1500 // frame.s.nunique(), 6), 100)
    learner = Learner(panel.spec(horizon=horizon))
    learned_until = times[0]
    covered = []
    for place in np.linspace(0.6 * len(times), len(times) - leads, origins).astype(int):
        learner.learn(frame[frame.t.between(learned_until, times[place], inclusive="left")])
        learned_until = times[place]
        coming = frame[frame.t.between(times[place], times[place + leads - 1])]
        future = coming if learner.spec.features else None
        sums = coming.groupby("s").y.sum()[coming.groupby("s").size() == leads]
        band = learner.forecast(future=future, total=True, like=frame).set_index("s")
        band = band.join(sums, how="inner")
        covered += band.y.between(band["q0.1"], band["q0.9"]).tolist()
    print(f"{name}: the 80% band of a total over {horizon} covers {np.mean(covered):.0%}")


def at_scale() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for series in (10, 1_000, 10_000):
            power(series=series, days=21).frame.to_parquet(path := f"{folder}/{series}.parquet")
            flags = "--time t --target y --series s --period 1d,7d --micro-batch 1h --horizon 7d"
            files = ["--input", path, "--output", f"{folder}/{series}"]
            seconds, peak = cost(["-m", "fourier_beam", "run", *files, *flags.split()], 1)
            print(f"{series:,} series for three weeks: {seconds:.1f} s, {peak:,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with the real panels")
    parser.add_argument("--parts", default="horizon,public,leads,new,totals,scale")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", ".*future")  # Of features that a future lacks.
    chosen = {name: make() for name, make in panels(arguments.data).items()}
    if "horizon" in arguments.parts:
        at_the_horizon(chosen)
    if "public" in arguments.parts:
        competitions.last_horizons(arguments.data)
        if arguments.data and (path := arguments.data / "prices.parquet").exists():
            competitions.prices(path)
    for name in chosen.keys() & {"pedestrians", "power"} if "leads" in arguments.parts else ():
        by_lead(name, chosen[name])
    for name, panel in chosen.items() if "new" in arguments.parts else ():
        if panel.frame.s.nunique() > 3:
            newcomers(name, panel)
            first_labels(name, panel)
    for name, panel in chosen.items() if "totals" in arguments.parts else ():
        totals(name, panel)
    if "scale" in arguments.parts:
        at_scale()


if __name__ == "__main__":
    main()
