from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fourier_beam import UsageError
from fourier_beam.models.cycles.clock import to_real, to_wall
from fourier_beam.models.cycles.durations import format_duration, parse_duration
from tests.helpers import spec

ZONES = [
    "America/New_York",
    "Europe/Berlin",
    "Australia/Lord_Howe",
    "Asia/Kathmandu",
    "Pacific/Apia",
]
TIMES = st.integers(-(10**9), 4 * 10**9).map(lambda seconds: seconds * 10**6)


def micros(text):
    return pd.Timestamp(text).value // 1000


def cuts(clock, start, end):
    minutes = np.arange(micros(start), micros(end), 60 * 10**6)
    starts = pd.to_datetime(np.unique(clock.start(minutes)), unit="us", utc=True)
    return list(starts.tz_convert(clock.zone).strftime("%H:%M %Z"))


@given(st.sampled_from(ZONES), TIMES)
def test_wall_time_agrees_with_zoneinfo(zone, time):
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=time)
    offset = moment.astimezone(ZoneInfo(zone)).utcoffset() // timedelta(microseconds=1)
    assert to_wall(zone, np.array([time]))[0] == time + offset


def test_a_repeated_time_is_the_first_and_a_skipped_one_moves_forward():
    walls = ["2024-11-03 01:30", "2024-11-03 02:00", "2024-03-10 02:30", "2024-03-10 03:00"]
    reals = ["2024-11-03 05:30", "2024-11-03 07:00", "2024-03-10 07:30", "2024-03-10 07:00"]
    converted = to_real("America/New_York", np.array([micros(wall) for wall in walls]))
    assert converted.tolist() == [micros(real) for real in reals]


def test_a_micro_batch_ends_where_the_clock_jumps():
    clock = spec(timezone="America/New_York", micro_batch="6h").clock
    spring = cuts(clock, "2024-03-10 05:00", "2024-03-10 17:00")
    assert spring == ["00:00 EST", "03:00 EDT", "06:00 EDT", "12:00 EDT"]
    autumn = cuts(clock, "2024-11-03 04:00", "2024-11-03 18:00")
    assert autumn == ["00:00 EDT", "01:00 EST", "06:00 EST", "12:00 EST"]


@pytest.mark.parametrize(("day", "hours"), [("2024-03-10", 23), ("2024-11-03", 25)])
def test_a_daylight_saving_day_is_one_cycle(day, hours):
    clock = spec(timezone="America/New_York").clock
    times = np.arange(micros(day) - 10**11, micros(day) + 2 * 10**11, 600 * 10**6)
    noon = np.array([micros(f"{day} 12:00")])
    in_cycle = times[clock.cycle(times) == clock.cycle(noon)]
    assert len(np.unique(clock.start(in_cycle))) == hours


@given(st.sampled_from(ZONES), st.sampled_from(["15m", "1h", "8h", "1d"]), TIMES)
def test_micro_batches_tile_time(zone, width, time):
    clock = spec(timezone=zone, micro_batch=width).clock
    start, end = clock.bounds(time)
    assert start <= time < end
    assert clock.start(np.array([start, time, end - 1, end])).tolist() == [start, start, start, end]


def test_weeks_start_on_monday_unless_the_origin_says_otherwise():
    noon = np.array([micros("2024-03-06 12:00")])
    for origin, start in [(None, "2024-03-04"), ("2024-01-07T06:00", "2024-03-03 06:00")]:
        clock = spec(period="7d", origin=origin).clock
        assert clock.cycle_start(clock.cycle(noon))[0] == micros(start)


@given(st.integers(0, 10**12))
def test_durations_round_trip(milliseconds):
    assert parse_duration(format_duration(milliseconds * 1000), "-") == milliseconds * 1000


@pytest.mark.parametrize("text", ["", "15", "m", "-1h", "1y", "1e9s", "1h30m", "0.0001s", "9999w"])
def test_a_bad_duration_names_its_flag(text):
    with pytest.raises(UsageError, match="--label-delay"):
        spec(label_delay=text)
