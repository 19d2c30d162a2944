"""What --cross and a vector gain, on generated click logs and on public streams.

    python -m benchmarks.features [--data FOLDER]

Each figure is the default model's prequential loss: log loss for a binary target, and else RMSE.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import clicks, commands, streams
from benchmarks.prequential import learned, loss
from benchmarks.streams import Stream

SIZE = 300_000
DIMENSIONS = 32
SPAN = 14 * clicks.DAY


def _stream(name: str, frame: pd.DataFrame, logit: np.ndarray, rng: np.random.Generator) -> Stream:
    frame["oracle"] = expit(logit)
    frame["y"] = (rng.random(len(frame)) < frame.oracle).astype(float)
    return Stream(name, frame, "binary", "5m", (), ("user", "item"))


def _sorted_times(rng: np.random.Generator) -> pd.DatetimeIndex:
    seconds = np.sort(rng.integers(0, SPAN, SIZE))
    return pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s")


def habits(seed: int = 0) -> Stream:
    """Each user is shown the same 12 items again and again, and has a liking for each."""
    rng = np.random.default_rng(seed)
    users, items, shown = 1_000, 2_000, 12
    items_of_user = rng.integers(0, items, (users, shown))
    liking = rng.normal(0, 1, (users, shown))
    quality = rng.normal(0, 0.4, items)
    user = rng.integers(0, users, SIZE)
    place = rng.integers(0, shown, SIZE)
    item = items_of_user[user, place]
    frame = pd.DataFrame({"t": _sorted_times(rng), "user": user, "item": item})
    return _stream("made: habits", frame, -2 + quality[item] + liking[user, place], rng)


def fresh_items(seed: int = 0) -> Stream:
    """An item is shown about ten times. Its vector says how good it is, and which users like it."""
    rng = np.random.default_rng(seed)
    users, items = 50, SIZE // 10
    vectors = rng.normal(size=(items, DIMENSIONS))
    appeal = rng.normal(0, 0.7, DIMENSIONS)
    tastes = appeal + rng.normal(0, 0.5, (users, DIMENSIONS))
    user = rng.integers(0, users, SIZE)
    item = np.maximum(np.arange(SIZE) // 10 - rng.integers(0, 200, SIZE), 0)
    match = (vectors[item] * tastes[user]).sum(axis=1) / np.sqrt(DIMENSIONS)
    frame = pd.DataFrame({"t": _sorted_times(rng), "user": user, "item": item})
    frame["vector"] = list(vectors[item].astype(np.float32))
    return _stream("made: fresh items", frame, -2 + match, rng)


def _crosses(data: Path) -> Iterator[tuple[Stream, str]]:
    yield habits(), "user:item"
    yield clicks.planted(size=SIZE), "user:item"
    yield clicks.news(), "user:article"
    yield clicks.news(), "user:topic"
    public = {(each.name, each.delay): each for each in streams.all_streams(data)}
    yield public["flights", "3h"], "carrier:flight"
    yield public["air time", "3h"], "origin:dest"
    if bike := public.get(("bike", "0s")):
        yield bike, "weather:working_day"


def _row(stream: Stream, change: str, changed: np.ndarray) -> None:
    without = loss(stream, learned(stream, "default")[0])
    with_it = loss(stream, changed)
    best = (
        f"{loss(stream, stream.frame.oracle.to_numpy()):#.4g}" if "oracle" in stream.frame else ""
    )
    commands.row(
        stream.name,
        f"`{change}`",
        f"{without:#.4g}",
        f"{with_it:#.4g}",
        f"{with_it / without:.3f}",
        best,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="more streams' files")
    data = parser.parse_args().data
    commands.row("Stream", "Added", "Without", "With", "Ratio", "True probabilities")
    stream = fresh_items()
    with_vector = replace(stream, numeric=("vector",))
    _row(stream, "--numeric vector", learned(with_vector, "default")[0])
    for stream, cross in _crosses(data):
        _row(stream, f"--cross {cross}", learned(stream, "default", cross=cross)[0])


if __name__ == "__main__":
    main()
