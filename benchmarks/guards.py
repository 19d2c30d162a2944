"""How soon guards catch a fault, and how seldom they raise a false alarm: `make guards`."""

import argparse
import itertools
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.bursty import news, ratings
from benchmarks.commands import row
from benchmarks.streams import Stream, all_streams
from benchmarks.workloads import AD_LOG, FLIGHTS
from fourier_beam import Learner, Spec

CODE = 4294967295.0
HOUR = pd.Timedelta("1h")
WEEK = pd.Timedelta("7D")


def clicks(days: int = 10, per_day: int = 40_000, rate: float = 0.05, seed: int = 0) -> Stream:
    """Nights have a tenth of the traffic of noon, and weekends half that of weekdays."""
    rng = np.random.default_rng(seed)
    day = np.sort(rng.uniform(0, days, 2 * days * per_day))
    busy = (0.55 - 0.45 * np.cos(2 * np.pi * day)) * np.where(day % 7 < 5, 1, 0.5)
    day = day[rng.random(len(day)) < busy]
    site, bid = np.minimum(rng.zipf(1.3, len(day)), 500), rng.normal(size=len(day))
    logit = np.log(rate) + 0.4 * np.sin(2 * np.pi * day) + 0.6 * bid + 0.6 * np.sin(site)
    columns = {"t": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D").round("s")}
    frame = pd.DataFrame(columns).assign(
        bid=bid,
        site=np.char.add("s", site.astype(str)),
        y=1.0 * (rng.random(len(day)) < expit(logit)),
    )
    return Stream(f"made: clicks at {rate:.1%}", frame, "binary", "5m", ("bid",), ("site",))


def learned(stream: Stream, **more: Any) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The predictions and the summary."""
    names = ("task", "micro_batch", "numeric", "categorical", "text", "timezone")
    settings = {name: getattr(stream, name) for name in names} | more
    spec = Spec(time="t", target="y", period="1d,7d", label_delay=stream.delay, **settings)
    with warnings.catch_warnings(action="ignore"):
        learner = Learner(spec)
        predictions = learner.learn(stream.frame)
    return predictions, learner.summary()


def faults(stream: Stream) -> dict[str, tuple[str, Callable[[pd.Series], Any]]]:
    """By name: the column, and its bad values."""
    found: dict[str, tuple[str, Callable[[pd.Series], Any]]] = {"zeros": ("y", lambda y: y * 0)}
    if stream.task == "binary":
        found["flipped"] = "y", lambda y: 1 - y
    else:
        found["error code"] = "y", lambda y: y * 0 + CODE
    found["null"] = (*stream.numeric, *stream.categorical, *stream.text)[0], lambda _: None
    # Strangers come all the time, so the column of people is not the one to rename.
    category = next((name for name in stream.categorical if name != "user"), None)
    if category:
        found["renamed"] = category, lambda values: "new " + values.astype(str)
        found["constant"] = category, lambda _: "unknown"
    return found


def spoilt(stream: Stream, fault: str, start: pd.Timestamp, length: pd.Timedelta) -> Stream:
    frame = stream.frame
    column, bad = faults(stream)[fault]
    during = frame.t.between(start, start + length, inclusive="left")
    values = frame[column].astype(
        object if fault in ("renamed", "constant") else frame[column].dtype
    )
    return replace(stream, frame=frame.assign(**{column: values.mask(during, bad(values))}))


def noons(stream: Stream, count: int) -> list[pd.Timestamp]:
    """Of days with labels, evenly spread over the later half."""
    times = stream.frame.dropna().t
    days = times[times.dt.hour == 12].dt.floor("D").unique()
    places = np.linspace(len(days) // 2, len(days) - 2, count).astype(int)
    return [days[place] + 12 * HOUR for place in places]


def caught(stream: Stream, fault: str, start: pd.Timestamp) -> float:
    """The micro-batches from the first in which the fault could be seen, counting that one."""
    column, _ = faults(stream)[fault]
    bad = spoilt(stream, fault, start, 6 * HOUR)
    start = stream.frame.t[stream.frame.t >= start].iloc[0].floor(pd.Timedelta(stream.micro_batch))
    if column == "y":
        start += pd.Timedelta(stream.delay)
    _, summary = learned(replace(bad, frame=bad.frame[bad.frame.t < start + 8 * HOUR]))
    first = _first_alarm(summary, column, start)
    return np.inf if first is None else (first - start) / pd.Timedelta(stream.micro_batch) + 1


def rows_until_caught(stream: Stream, fault: str, start: pd.Timestamp) -> float:
    """The spoilt rows up to the end of the alarm's micro-batch, if the fault lasts for a week."""
    column, _ = faults(stream)[fault]
    bad = spoilt(stream, fault, start, WEEK)
    _, summary = learned(replace(bad, frame=bad.frame[bad.frame.t < start + WEEK]))
    first = _first_alarm(summary, column, start)
    if first is None:
        return np.inf
    end = first + pd.Timedelta(stream.micro_batch)
    return stream.frame.t.between(start, end, inclusive="left").sum()


def _first_alarm(summary: dict[str, Any], column: str, start: pd.Timestamp) -> pd.Timestamp | None:
    """The time of the first alarm from `start` on that is about a column's values."""
    times = [
        pd.Timestamp(alarm["start"]).tz_localize(None)
        for alarm in summary["alarms"]
        if alarm["column"] == column and alarm["kind"] != "label_volume"
    ]
    return min((time for time in times if time >= start), default=None)


def loss_in(predictions: pd.DataFrame, start: pd.Timestamp) -> float:
    times = predictions.time.dt.tz_localize(None)
    rows = predictions[times.between(start, start + HOUR, inclusive="left")]
    return float(-np.log(np.abs(1 - rows.label - rows.prediction)).mean())


def bursty_streams() -> Iterator[Stream]:
    """Each shape at several sizes and micro-batches, and without the column that tells people."""
    for seed, (requests, micro_batch) in enumerate([(3_600, "5m"), (9_000, "1m"), (400, "15m")]):
        stream = news(requests_a_day=requests, seed=seed)
        name = f"{stream.name}, {requests:,} requests a day"
        yield replace(stream, name=name, micro_batch=micro_batch)
    for seed, (raters, micro_batch) in enumerate([(32, "5m"), (12, "1m"), (100, "1h")]):
        for stars in (False, True):
            stream = ratings(raters_a_week=raters, seed=seed, stars=stars)
            name = f"{stream.name}, {raters} people a week"
            yield replace(stream, name=name, micro_batch=micro_batch)
    yield replace(news(seed=3), name="made: news, anonymous", categorical=("article", "section"))
    yield replace(ratings(seed=3), name="made: ratings, anonymous", categorical=("film", "genre"))


def show_false_alarms(streams: Iterable[Stream]) -> None:
    row("Clean stream", "Micro-batch", "Delay", "Weeks", "Incidents a week", "Alarms", "Commonest")
    for stream in streams:
        weeks = stream.frame.t.dt.floor("D").nunique() / 7
        _, summary = learned(stream)
        kinds = summary["alarms_by_kind"]
        row(
            stream.name,
            stream.micro_batch,
            stream.delay,
            f"{weeks:.0f}",
            f"{summary['incidents'] / weeks:.2f}",
            f"{sum(kinds.values()) / weeks:.2f}",
            max(kinds, key=kinds.get, default=""),
        )


def show_faults(streams: Iterable[Stream]) -> None:
    row("Stream", "Events in a micro-batch", "Fault", "Caught in micro-batch")
    for stream in streams:
        noon = stream.frame.t[stream.frame.t.dt.hour == 12]
        size = len(noon) / noon.dt.date.nunique() * (pd.Timedelta(stream.micro_batch) / HOUR)
        for fault in faults(stream):
            waits = [caught(stream, fault, start) for start in noons(stream, 3)]
            row(stream.name, f"{size:.0f}", fault, ", ".join(f"{wait:.0f}" for wait in waits))


def show_lasting_faults(streams: Iterable[Stream]) -> None:
    row("Stream", "Fault that lasts", "Caught within rows")
    for stream in streams:
        for fault in ("zeros", "constant", "renamed"):
            if fault in faults(stream):
                counts = [rows_until_caught(stream, fault, start) for start in noons(stream, 3)]
                row(stream.name, fault, ", ".join(f"{count:.0f}" for count in counts))


def show_harm(streams: Iterable[Stream]) -> None:
    row("Loss in the hour after an hour of flipped labels, ÷ clean", "warn", "hold")
    for stream in streams:
        for start in noons(stream, 3):
            clean = loss_in(learned(stream)[0], start + HOUR)
            bad = spoilt(stream, "flipped", start, HOUR)
            losses = (loss_in(learned(bad, guard=how)[0], start + HOUR) for how in ("warn", "hold"))
            row(f"{stream.name}, {start:%b %d}", *(f"{loss / clean:.3f}" for loss in losses))


def show_cost() -> None:
    row("Workload", "CPU time with guards ÷ without")
    for load in (FLIGHTS, AD_LOG):
        frame = load.part(0).rename(columns={load.time: "t", load.target: "y"})
        stream = Stream("", frame, "binary", "15m", tuple(load.numeric), tuple(load.categorical))
        seconds: dict[str, list[float]] = {"off": [], "warn": []}
        for _round in range(5):
            for guard in seconds:
                began = time.process_time()
                learned(stream, id="id", guard=guard)
                seconds[guard].append(time.process_time() - began)
        row(load.name, f"{min(seconds['warn']) / min(seconds['off']):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=Path("data"), help="see docs/benchmarks.md")
    streams = all_streams(parser.parse_args().data)
    made = [clicks(), clicks(rate=0.005, per_day=100_000, seed=1)]
    undelayed = {stream.name: stream for stream in streams if stream.delay == "0s"}
    flights = undelayed["flights"]
    demo = replace(flights, name="the demo's flights", delay="3h", timezone="America/New_York")
    real = [undelayed[name] for name in ("departures", "bike", "tweets") if name in undelayed]

    show_false_alarms(itertools.chain(made, streams, [demo], bursty_streams()))
    show_faults([*made, news(), ratings(stars=True), flights, *real])
    show_lasting_faults([ratings(), flights, *real])
    show_harm([*made, flights])
    show_cost()


if __name__ == "__main__":
    main()
