"""One event that trips several checks is one incident, in the outputs and in the log."""

import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import alarms
from fourier_beam.operators.events.alarm_log import log_live
from fourier_beam.operators.events.incidents import Reach

START = pd.Timestamp("2024-01-09", tz="UTC")
HOUR = pd.Timedelta("1h")
REACH = Reach(patience=6 * 3_600_000_000, label_delay=24 * 3_600_000_000)


def raised(*rows):
    """Each row is the hour, the key and the kind."""
    figures = {"column": "x", "observed": 1.0, "expected": 0.5, "held": False}
    entries = [
        {"start": START + hour * HOUR, "key": key, "kind": kind} | figures
        for hour, key, kind in rows
    ]
    return pa.Table.from_pylist(entries, alarms.SCHEMA)


def incident_hours(placed):
    return [(time - START) / HOUR for time in placed["incident"].to_pylist()]


def test_an_alarm_joins_its_keys_incident_within_the_patience_or_when_the_labels_come():
    progress = Progress()
    table = raised(
        (0, "a", "loss"),
        (0, "a", "event_volume"),
        (1, "b", "missing"),
        (6, "a", "unseen"),
        (7, "a", "missing"),
        (24, "a", "label_volume"),
        (25, "b", "missing"),
    )
    placed = progress.take_alarms(table, REACH)
    assert incident_hours(placed) == [0, 0, 1, 0, 7, 0, 25]
    openers = placed.filter(placed["opens_incident"])
    assert openers["kind"].to_pylist() == ["event_volume", "missing", "missing", "missing"]
    assert progress.incidents == 4


@pytest.mark.parametrize("seed", range(3))
def test_incidents_do_not_depend_on_cuts(seed):
    rng = np.random.default_rng(seed)
    hours = np.sort(rng.choice(300, 60, replace=False)).tolist()
    table = raised(*((hour, rng.choice(["a", "b"]), rng.choice(alarms.KINDS)) for hour in hours))
    whole = Progress()
    whole.take_alarms(table, REACH)
    piecewise = Progress()
    for first in range(0, len(table), 7):
        piecewise.take_alarms(table[first : first + 7], REACH)
    assert piecewise == whole
    assert 1 < whole.incidents < len(table)


def test_each_alarm_of_an_older_checkpoint_is_an_incident():
    (entry,) = alarms.entries(raised((0, "", "loss")))
    assert alarms.is_entry(entry)
    progress = Progress(alarms_by_kind={"loss": 1}, alarms=[entry])
    assert progress.incidents == 1
    assert progress.alarms == [entry | {"incident": entry["start"], "opens_incident": True}]


def test_a_live_job_logs_every_incident_and_what_joins_it_later(caplog):
    daily = [(48 * day, "", "missing") for day in range(15)]
    table = raised((0, "", "loss"), (2, "", "unseen"), *daily)
    with caplog.at_level(logging.WARNING):
        log_live(Progress().take_alarms(table, REACH))
    first, second, *others = caplog.messages
    assert first.startswith("alarm at 2024-01-09T00:00:00Z: the share of missing values in x is")
    assert first.endswith("Also unusual: the loss")
    assert second.startswith("alarm at 2024-01-09T02:00:00Z, in the incident of 2024-01-09T00:")
    assert len(others) == 14


def test_a_run_on_files_prints_a_few_and_a_count(run):
    times = pd.date_range("2024-01-01", periods=10 * 24 * 60, freq="1min")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(len(times)), "ts": times, "x": rng.normal(size=len(times))})
    frame = frame.assign(c="a", y=rng.integers(0, 2, len(times)))
    frame.loc[(times.day > 4) & (times.hour == 12), ["x", "c"]] = None

    results = run(frame, "--micro-batch", "1h")
    assert results.err.count("alarm at") == 3
    assert "6 incidents, with 12 alarms" in results.out
    assert results.summary["incidents"] == 6
    rows = pd.read_parquet(results.folder / "alarms")
    assert (len(rows), rows.incident.nunique(), rows.opens_incident.sum()) == (12, 6, 6)
