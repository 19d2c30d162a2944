"""Vowpal Wabbit and River under the product's rules of time, each tuned on every stream.

Both get numeric columns standardised over the whole stream, which the product may not do.
"""

import itertools
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import vowpalwabbit
from river import linear_model, optim

from benchmarks.prequential import loss
from benchmarks.streams import Stream

# Namespaces: x features, c hour and weekday, w hour of week, s sines and cosines.
VW_TIME_FEATURES = [
    "--keep x",
    "--keep x --nn 32",
    "--keep xc",
    "--keep xc -q xc",
    "--keep xw",
    "--keep xw -q xw",
    "--keep xs",
    "--keep xs -q xs",
]
VW_RATES = [0.03, 0.1, 0.3, 1.0, 3.0]
RIVER_RATES = [0.02, 0.1, 0.5]


def _schedule(stream: Stream) -> list[tuple[bool, int]]:
    """(learn?, row) in order: a micro-batch is predicted, then its known labels learned."""
    time, width = stream.frame.t, pd.Timedelta(stream.micro_batch.replace("m", "min"))
    known = (time + pd.Timedelta(stream.delay)).dt.floor(width)[stream.frame.y.notna()]
    steps = [(at, False, row) for row, at in time.dt.floor(width).astype("int64").items()]
    steps += [(at, True, row) for row, at in known.astype(time.dtype).astype("int64").items()]
    return [(learn, row) for _, learn, row in sorted(steps)]


def _features(stream: Stream) -> list[dict[str, float]]:
    frame = stream.frame
    rows: list[dict[str, float]] = [{} for _ in range(len(frame))]
    for number, name in enumerate(stream.numeric):
        column = (frame[name] - frame[name].mean()) / frame[name].std()
        for row, value in zip(rows, column.fillna(0).round(4), strict=True):
            row[f"n{number}"] = value
    for number, name in enumerate(stream.categorical):
        for row, code in zip(rows, pd.factorize(frame[name])[0], strict=True):
            row[f"c{number}={code}"] = 1.0
    for name in stream.text:
        for row, text in zip(rows, frame[name], strict=True):
            row.update({f"t={word}": 1.0 for word in re.findall(r"\w+", text.lower())})
    return rows


def _target(stream: Stream) -> tuple[np.ndarray, float, float]:
    y = stream.frame.y
    mean, deviation = (0.5, 0.5) if stream.task == "binary" else (y.mean(), y.std())
    return ((y - mean) / deviation).to_numpy(), mean, deviation


def sines(minute: int) -> str:
    """Four daily and three weekly harmonics at a minute of the week, as a namespace."""
    waves = [(1440, n) for n in range(1, 5)] + [(10080, n) for n in range(1, 4)]
    angles = [2 * np.pi * n * minute / period for period, n in waves]
    pairs = (f"s{i}:{np.sin(a):.3f} c{i}:{np.cos(a):.3f}" for i, a in enumerate(angles))
    return "|s " + " ".join(pairs)


def _vw_time(minute: int) -> str:
    return f"|c h{minute // 60 % 24} d{minute // 1440} |w w{minute // 60} {sines(minute)}"


def vowpal_wabbit(stream: Stream) -> dict[str, float]:
    """The loss of each of 40 settings."""
    time = stream.frame.t.dt
    minutes = (time.day_of_week * 1440 + time.hour * 60 + time.minute).tolist()
    clock = {minute: _vw_time(minute) for minute in set(minutes)}
    lines = [
        "|x " + " ".join(f"{name}:{value:g}" for name, value in row.items()) + " " + clock[minute]
        for row, minute in zip(_features(stream), minutes, strict=True)
    ]
    y, mean, deviation = _target(stream)
    schedule = _schedule(stream)
    asked = np.array([not learn for learn, _ in schedule])
    binary = stream.task == "binary"
    losses = {}
    with tempfile.TemporaryDirectory() as folder:
        data, cache, out = (Path(folder, name) for name in ("data", "cache", "out"))
        data.write_text(
            "".join(f"{y[i]:g} {lines[i]}\n" if learn else f"{lines[i]}\n" for learn, i in schedule)
        )
        for features, rate in itertools.product(VW_TIME_FEATURES, VW_RATES):
            setting = f"{features} -l {rate}"
            files = ["-d", str(data), "--cache_file", str(cache), "-p", str(out)]
            task = ["--loss_function", "logistic"] if binary else []
            run_vw([*setting.split(), *files, *task, "-b", "20"])
            raw = pd.read_csv(out, header=None)[0].to_numpy()[asked]
            predictions = 1 / (1 + np.exp(-raw)) if binary else raw * deviation + mean
            losses[setting] = loss(stream, predictions)
    return losses


def run_vw(arguments: list[str]) -> None:
    """Run Vowpal Wabbit's own driver over the file that the arguments name."""
    vowpalwabbit.Workspace(arg_list=[*arguments, "--quiet"]).finish()


def river(stream: Stream) -> dict[str, float]:
    """The loss of a linear model with hour, weekday and hour of week, at three rates."""
    rows = _features(stream)
    for row, at in zip(rows, stream.frame.t, strict=True):
        row.update(
            {f"h{at.hour}": 1.0, f"d{at.day_of_week}": 1.0, f"w{at.day_of_week}-{at.hour}": 1.0}
        )
    y, mean, deviation = _target(stream)
    schedule = _schedule(stream)
    binary = stream.task == "binary"
    kind = linear_model.LogisticRegression if binary else linear_model.LinearRegression
    losses = {}
    for rate in RIVER_RATES:
        model = kind(optimizer=optim.AdaGrad(rate))
        predictions = np.empty(len(rows))
        for learn, i in schedule:
            if learn:
                model.learn_one(rows[i], bool(y[i] > 0) if binary else float(y[i]))
            elif binary:
                predictions[i] = model.predict_proba_one(rows[i])[True]
            else:
                predictions[i] = model.predict_one(rows[i]) * deviation + mean
        losses[f"AdaGrad {rate}"] = loss(stream, predictions)
    return losses
