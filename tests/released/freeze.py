"""Adds the installed release's checkpoints to this folder: `python tests/released/freeze.py`.

Each archive has a run's `checkpoints/` and `job.json`, the input that follows, and the predictions
that this release made of it. Archives are never written again, since later releases must open them.
"""

import contextlib
import shlex
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from fourier_beam.operators.checkpoints.migrations import FORMAT_VERSION
from fourier_beam.pipelines.cli import main

COMMON = (
    "--time ts --target y --id id --period 1d:3,2d:1 --micro-batch 1h --hidden 4 "
    "--numeric x --categorical c --text note --timezone Europe/Berlin --checkpoint-cycles 99"
)
RUNS = {
    "default": "--label-delay 9h",
    "keyed": "--key shop --shards 2 --label-timeout 12h --label-input first-labels.csv",
}
RUNS["crossed"] = (
    "--cross c:shop --numeric place --baseline old --label-timeout 12h --missing-label 0 "
    "--label-input first-labels.csv"
)
SIZE, CUT = 240, 180
# Their weights would make the archives large, so they have two leads.
FORECASTERS = {
    "daily": ("1D", "--period 7d --micro-batch 1d --horizon 2d --holidays DE"),
    "weekly": ("7D", "--period 52w --micro-batch 1w --horizon 2w"),
}


def events():
    rng = np.random.default_rng(0)
    minutes, x = np.sort(rng.integers(0, 6 * 1440, SIZE)), rng.normal(size=SIZE).round(2)
    ts = pd.Timestamp("2024-03-04") + pd.to_timedelta(minutes, unit="m")
    signal = 2 * np.sin(2 * np.pi * minutes / 1440) + x
    return pd.DataFrame(
        {
            "id": np.arange(SIZE),
            "ts": ts,
            "shop": rng.choice(["007", "Süd"], SIZE),
            "x": np.where(rng.random(SIZE) < 0.05, np.nan, x),
            "c": np.where(x > 0, "Café", rng.choice(["b", "NA", "3.0", ""], SIZE)),
            "note": rng.choice(["on time", "Late again!", ""], SIZE),
            "y": (signal + rng.logistic(size=SIZE) > 0).astype(int),
            "label_time": ts + pd.to_timedelta(rng.integers(0, 700, SIZE), unit="m"),
        }
    )


def run(flags):
    assert main(["run", *shlex.split(flags)]) == 0


def freeze(name, flags):
    """In an empty working folder."""
    frame, kept = events(), Path("kept")
    labels, early = frame[["id", "y", "label_time"]], frame.label_time <= frame.ts[CUT - 1]
    joins = "--label-input" in flags
    if "--baseline" in flags:
        frame["old"] = (frame.id % 9 + 1) / 10
        frame["place"] = [f"[{row % 3}, {row % 5}]" for row in frame.id]
    frame = frame.drop(columns=["label_time", *["y"] * joins])
    frame[:CUT].to_csv("first.csv", index=False)
    labels[early].to_csv("first-labels.csv", index=False)
    run(f"--input first.csv --output out {COMMON} {flags}")
    shutil.copytree("out/checkpoints", kept / "checkpoints")
    shutil.copy("out/job.json", kept)
    frame[CUT:].to_csv(kept / "next.csv", index=False)
    if joins:
        labels[~early].to_csv(kept / "labels.csv", index=False)
    run("--input kept/next.csv --output out --resume" + " --label-input kept/labels.csv" * joins)
    found = pd.read_parquet("out/predictions").query("id >= @CUT").sort_values("id")
    found[["id", "prediction", "model_version"]].to_csv(kept / "expected.csv", index=False)
    shutil.copy("out/summary.json", kept / "expected.json")
    shutil.make_archive(str(name), "zip", kept)


def sales(step):
    """Three shops with a season, a price and a display."""
    rng = np.random.default_rng(0)
    times = pd.date_range("2019-01-07", periods=260, freq=step).repeat(3)
    shop = np.tile([1, 2, 3], 260)
    share = rng.choice([1, 1, 0.9, 0.8], len(times))
    display = rng.choice(["none", "front"], len(times))
    season = (1 + 0.3 * np.sin(times.day_of_year / 58)) * (1 + times.day_of_week / 10)
    y = rng.poisson(100 * shop * season / share**2 * np.where(display == "front", 1.3, 1))
    return pd.DataFrame({"ts": times, "shop": shop, "price": share, "display": display, "y": y})


def freeze_forecaster(name, step, flags):
    """In an empty working folder. `coming.csv` is the forecast from the stored checkpoint."""
    frame = sales(step)
    kept = Path("kept")
    frame[:600].to_csv("first.csv", index=False)
    columns = "--time ts --target y --series shop --numeric price --categorical display"
    run(f"--input first.csv --output out {columns} {flags} --checkpoint-cycles 999 --guard off")
    shutil.copytree("out/checkpoints", kept / "checkpoints")
    shutil.copy("out/job.json", kept)
    frame[600:].to_csv(kept / "next.csv", index=False)
    forecast = "forecast --checkpoint out --future kept/next.csv --output kept/coming.csv"
    assert main(forecast.split()) == 0
    run("--input kept/next.csv --output out --resume")
    shutil.copy("out/summary.json", kept / "expected.json")
    shutil.make_archive(str(name), "zip", kept)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    for kind, flags in RUNS.items():
        if not (name := here / f"format-{FORMAT_VERSION}-{kind}").with_suffix(".zip").exists():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                freeze(name, flags)
    for kind, (step, flags) in FORECASTERS.items():
        if not (name := here / f"format-{FORMAT_VERSION}-{kind}").with_suffix(".zip").exists():
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                freeze_forecaster(name, step, flags)
