"""A number or a truth value in the place of a time gives the right date, or a reason."""

import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest

from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.plain_table import MOST_ROWS_ONE_BY_ONE
from fourier_beam.operators.events.times import read_times
from fourier_beam.operators.events.times.compact import warn_of_days_in_seconds
from tests.helpers import events, spec

FRAME = events(300)
ROW = {"x": 0.5, "c": "a"}


def read(values, time_format=None):
    times = read_times(pa.array(values), time_format, Notation())
    return [
        None if bad else datetime(1970, 1, 1) + timedelta(microseconds=micros)
        for micros, bad in zip(times.micros.tolist(), times.bad, strict=True)
    ]


@pytest.mark.parametrize("spelling", ["%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
@pytest.mark.parametrize("kind", [int, float, str])
@pytest.mark.parametrize("time_format", [None, "day-first"])
def test_a_date_in_digits_is_that_date(spelling, kind, time_format):
    seconds = np.random.default_rng(0).integers(0, 200 * 365 * 86400, 300).tolist()
    texts = [f"{datetime(1900, 1, 1) + timedelta(seconds=n):{spelling}}" for n in seconds]
    expected = [datetime.strptime(text, spelling) for text in texts]
    if spelling == "%Y%m%d" and time_format is None:  # They may be seconds that count from zero.
        expected = [datetime(1970, 1, 1) + timedelta(seconds=int(text)) for text in texts]
    assert read(list(map(kind, texts)), time_format) == expected


def test_a_stream_that_counts_from_zero_never_jumps_to_a_date(caplog):
    seconds = np.arange(20_240_000, 20_241_300)
    warn_of_days_in_seconds.cache_clear()
    parser = Parser(spec())
    before, _ = parser.parse(pa.table({"ts": seconds[:100], "id": seconds[:100]}))
    assert len(before) == 100
    assert not caplog.records
    for times in (seconds, seconds.astype(str)):
        parsed, _ = parser.parse(pa.table({"ts": times, "id": seconds}))
        assert parsed.time.tolist() == (seconds * 10**6).tolist()
    (warning,) = caplog.messages
    assert "--time-format %Y%m%d" in warning


def test_other_numbers_stay_counts_since_1970():
    counts = [2024010805, 20230229, 20241301, 20240108.5, 3600]
    assert read(counts) == [datetime(1970, 1, 1) + timedelta(seconds=n) for n in counts]
    assert read([20240108], "epoch-s")[0].year == 1970


@pytest.mark.parametrize("time_format", [None, "epoch-s", "epoch-ms", "spreadsheet", "%Y%m%d"])
def test_a_truth_value_is_no_time(time_format):
    assert read([True, False], time_format) == [None, None]
    assert read(["yes", "F", " true"], time_format) == [None, None, None]


def trained(folder, frame):
    learner = Learner(spec(timezone="Asia/Tokyo"))
    learner.learn(frame)
    learner.save(folder)
    return Scorer.load(folder)


@pytest.mark.parametrize("count", [1, MOST_ROWS_ONE_BY_ONE + 1])
def test_a_request_gets_the_local_date_or_a_reason(tmp_path, count):
    scorer = trained(tmp_path, FRAME)

    def answer(time):
        return scorer.answer([ROW | {"ts": time}] * count)[0]

    assert answer(20240108) == answer("20240108") == answer("2024-01-08")
    assert answer(20240108)["time"] == datetime(2024, 1, 7, 15, tzinfo=UTC)
    assert "is not a time" in answer(True)["reason"]
    for code in (0, -1, 2024, 202401, "45300", 20241301):
        assert "would be a time in 1970" in answer(code)["reason"]
    assert answer("1970-01-02T00:00Z")["time"] == datetime(1970, 1, 2, tzinfo=UTC)
    assert answer("1970-08-23T06:15:08Z")["time"].timestamp() == 20240108
    with pytest.raises(UsageError, match="would be a time in 1970"):
        scorer.rank({"ts": 0}, [ROW] * count)


def test_a_number_in_another_unit_than_the_model_s_gets_a_reason(tmp_path):
    millis = FRAME.ts.astype("datetime64[ms]").astype("int64")
    scorer = trained(tmp_path, FRAME.assign(ts=millis))
    for time in (1_711_000_000, 20240108):
        with pytest.raises(UsageError, match="would be a time in 1970"):
            scorer.predict([ROW | {"ts": time}])


def test_a_model_whose_seconds_count_from_zero_takes_them(tmp_path):
    scorer = trained(tmp_path, FRAME.assign(ts=FRAME.id * 3600))
    assert scorer.predict([ROW | {"ts": 7200}])[0]["time"] == datetime(1970, 1, 1, 2, tzinfo=UTC)
    unnamed = Scorer.load(tmp_path, time_format=None)  # As a live job's model is.
    for time in (7200, 20240108):
        assert unnamed.predict([ROW | {"ts": time}])[0]["time"].timestamp() == time


def test_a_file_of_dates_may_have_one_in_digits_and_a_truth_value(run, tmp_path):
    rows = json.loads(FRAME.to_json(orient="records", date_format="iso"))
    rows[100]["ts"] = 202403080000
    rows[200]["ts"] = True
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    times = run(path).predictions.set_index("id").time
    assert times[100] == datetime(2024, 3, 8, tzinfo=UTC)
    assert set(FRAME.id) - set(times.index) == {200}
