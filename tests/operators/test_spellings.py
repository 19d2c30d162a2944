"""Files as people save them give the learner the events of a clean one, or a message."""

import csv
import functools
import gzip
import json
import logging
import lzma
import re
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import UsageError
from fourier_beam.operators.events.cells import Notation
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.times import read_times
from fourier_beam.operators.sources.files.survey import Files, Survey, parsed_blocks
from tests.helpers import events, spec

FRAME = events(300, days=6, start="2024-03-11")[["id", "ts", "x", "c", "y"]]
FRAME["x"] = (FRAME.x * 1000).round(2)
CSV = FRAME.to_csv(index=False)
INFERRED = {"task": None, "numeric": None, "categorical": None}


def times(spelling):
    return FRAME.assign(ts=FRAME.ts.dt.strftime(spelling)).to_csv(index=False)


def numbers(spell, frame=FRAME, **options):
    return frame.assign(x=frame.x.map(spell, na_action="ignore")).to_csv(index=False, **options)


def continental(number, group="."):
    return f"{number:,}".translate(str.maketrans(",.", group + ","))


def labels(no, yes):
    return FRAME.assign(y=FRAME.y.map({0: no, 1: yes})).to_csv(index=False)


SECONDS = (FRAME.ts - pd.Timestamp(0)) // pd.Timedelta("1s")
JSON_LINES = FRAME.to_json(orient="records", lines=True, date_format="iso")
SAVED = {
    "clean.csv": CSV,
    "zipped.csv.gz": gzip.compress(CSV.encode()),
    "index.csv": FRAME.to_csv(),
    "tabs.tsv": FRAME.to_csv(index=False, sep="\t"),
    "german.csv": FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"),
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "title.csv": 'Clicks, March\n"Exported by: ts"\n\n' + CSV,
    "empty-rows.csv": CSV.replace("\n1", "\n\n,,,,\n  \n1") + ",,,,\n\n",
    "empty-columns.csv": CSV.replace("\n", ",,\n"),
    "trailing-comma.csv": CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "names.csv": CSV.replace("id,ts,x,c,y", "ID, Ts ,X,C,Y"),
    "spaces.csv": CSV.replace(",", ", "),
    "na.csv": FRAME.to_csv(index=False, na_rep="N/A"),
    "thousands.csv": numbers("{:,}".format),
    "german-thousands.csv": numbers(continental, sep=";", decimal=","),
    "french-thousands.csv": numbers(lambda x: continental(x, "\u202f"), sep=";"),
    "swiss-thousands.csv": numbers(lambda x: f"{x:,}".replace(",", "'")),
    "exponents.csv": numbers(lambda x: f"{x:.8E}".replace(".", ","), sep=";"),
    "dollars.csv": numbers("${:,.2f}".format),
    "euros.csv": numbers(lambda x: continental(x) + " €", sep=";"),
    "reais.csv": numbers(lambda x: "R$ " + continental(x), sep=";"),
    "dashes.csv": CSV.replace(",-", ",–"),
    "errors.csv": FRAME.to_csv(index=False, na_rep="#DIV/0!"),
    "quoted.csv": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "excel.csv": "sep=;\r" + CSV.replace(",", ";").replace("\n", "\r"),
    "upper.csv": FRAME.assign(c=FRAME.c.where(FRAME.id % 2 == 0, FRAME.c.str.upper())).to_csv(
        index=False
    ),
    "brackets.csv": re.sub(r",-([\d.]+)", r",(\1)", CSV),
    "trailing-minus.csv": re.sub(r",-([\d.]+)", r",\1-", CSV),
    "full-width.csv": CSV.replace(".5", ".\uff15"),
    "yes-no.csv": labels("No", "YES"),
    "true-false.csv": labels("False", "True"),
    "minus-one.csv": labels(-1, 1),
    "zulu.csv": times("%Y-%m-%dT%H:%M:%S.000Z"),
    "offset.csv": FRAME.assign(
        ts=FRAME.ts.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata")
    ).to_csv(index=False),
    "american.csv": times("%m/%d/%Y %I:%M %p"),
    "typeset.csv": times("%m/%d/%Y\u00a0%I:%M\u202f%p").replace("AM", "a.m.").replace("PM", "p.m."),
    "british.csv": times("%d/%m/%y %H:%M"),
    "words.csv": times("%a, %d %B %Y %H:%M:%S GMT"),
    "compact.csv": times("%Y%m%d%H%M%S"),
    "epoch-s.csv": FRAME.assign(ts=SECONDS).to_csv(index=False),
    "basic.csv": times("%Y%m%dT%H%M%SZ"),
    "epoch-ms.csv": FRAME.assign(ts=SECONDS * 1e3).to_csv(index=False),
    "epoch-us.parquet": FRAME.assign(ts=SECONDS * 10**6).to_parquet(),
    "epoch-ns.csv": FRAME.assign(ts=SECONDS * 10**9).to_csv(index=False),
    "lines.jsonl": JSON_LINES,
    "lines.json.gz": gzip.compress(JSON_LINES.encode()),
    "mixed-types.jsonl": JSON_LINES.replace('"y":1.0', '"y":"yes"', 20).replace(',"x":null', ""),
    "typed.parquet": FRAME.assign(
        c=FRAME.c.astype("category"),
        x=[None if pd.isna(x) else Decimal(str(x)) for x in FRAME.x],
        y=FRAME.y.astype("boolean"),
    ).to_parquet(),
    "half.parquet": FRAME.assign(y=FRAME.y.astype("float16")).to_parquet(),
    "index.parquet": FRAME.set_index("ts").to_parquet(),
    "lists.parquet": FRAME.assign(c=[[c] for c in FRAME.c]).to_parquet(),
}


@pytest.fixture
def read(tmp_path_factory, caplog, monkeypatch):
    """Files as a run reads them: its settings and its events. No row may be rejected."""
    monkeypatch.setattr(logging.getLogger("fourier_beam"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("fourier_beam"), "propagate", False)

    def call(*contents, name="events", **settings):
        folder = tmp_path_factory.mktemp("input")
        unsettled = spec(**INFERRED | settings)
        for number, content in enumerate(contents):
            content = content.to_csv(index=False) if isinstance(content, pd.DataFrame) else content
            data = content.encode() if isinstance(content, str) else content
            (folder / f"{number}-{name}").write_bytes(data)
        survey = Survey.of(Files.open([str(folder)], unsettled, "utf-8"), unsettled)
        parser = Parser(survey.spec)
        parts = [part for reader in survey.readers for part, _ in parsed_blocks(reader, parser, [])]
        assert [row for part in parts for row in part.rejected.to_pylist()] == []
        return survey.spec, pa.concat_tables(part.events.table for part in parts)

    return call


def assert_like(reading, frame=FRAME):
    _, table = reading
    expected = Parser(spec()).parse(pa.Table.from_pandas(frame)).events.table
    assert as_text(table) == as_text(expected)


def as_text(table):
    """Missing numbers are NaN, and equal only as text."""
    rows = table.to_pylist()
    for row in rows:  # The names that the report shows keep the file's letter case.
        row["names"] = row["names"] and [name.lower() for name in row["names"]]
    return list(map(repr, rows))


@pytest.mark.parametrize("name", SAVED)
def test_it_reads_like_the_clean_file(read, name):
    assert_like(read(SAVED[name], name=name))


@pytest.mark.parametrize(
    ("date", "clock"),
    [
        ("%d/%m/%Y", "%H.%M.%S"),
        ("%Y%m%d", "%H%M"),
        ("%m/%d/%Y 12:00:00 AM", "%I:%M %p"),
        ("%Y-%m-%d", "1899-12-30 %H:%M:%S"),
    ],
)
def test_a_time_may_be_split_over_two_columns(read, date, clock):
    split = FRAME.assign(day=FRAME.ts.dt.strftime(date), hour=FRAME.ts.dt.strftime(clock))
    assert_like(read(split.drop(columns="ts"), time="day+hour"))


def test_a_time_of_day_may_be_a_number_such_as_530(read):
    clock = FRAME.ts.dt.hour * 100 + FRAME.ts.dt.minute
    split = FRAME.assign(day=FRAME.ts.dt.date, hour=clock).drop(columns="ts")
    with pytest.raises(UsageError, match="such as '%Y-%m-%d %H%M'"):
        read(split, time="day+hour")
    for content in (split, split.astype({"hour": float}), split.to_parquet()):
        assert_like(read(content, time="day+hour", time_format="%Y-%m-%d %H%M"))


@pytest.mark.parametrize(
    ("spelling", "cell", "expected"),
    [
        ("%d%m%Y", "1032024", "2024-03-01"),
        ("%Y%m%d%H", "202403115", "2024-03-11 05:00"),
        ("%Y%m%d%H%M%S", "202403111230", None),
        ("day-first", "45375.5", None),
        ("day-first", "1710115200", "2024-03-11"),
    ],
)
def test_digits_are_read_in_their_places_or_not_at_all(spelling, cell, expected):
    times = read_times(pa.array([cell]), spelling, Notation())
    time = None if times.bad[0] else pd.Timestamp(times.micros[0], unit="us")
    assert time == (expected and pd.Timestamp(expected))


def test_a_format_that_reads_nothing_is_named(read):
    with pytest.raises(UsageError, match="--time-format dd/mm/yyyy does not read ts; give day-"):
        read(times("%d/%m/%Y %H:%M"), time_format="dd/mm/yyyy")
    assert_like(read(CSV, time_format="iso"))


def test_a_code_for_missing_values_matches_however_it_is_stored(read):
    coded = FRAME.fillna(-9999)
    assert_like(read(coded.to_csv(index=False, sep=";", decimal=","), missing="-9999"))
    single = FRAME.assign(y=FRAME.y.fillna(-99.9).astype("float32"))
    assert_like(read(single.to_parquet(), missing="-99.9"))


def test_each_file_may_have_its_own_spelling(read):
    first, last = FRAME[:150], FRAME[150:]
    german = last.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    assert_like(read(first, german))
    assert_like(read(first.assign(ts=SECONDS), last.assign(ts=SECONDS * 1000)))
    assert_like(read(first.to_parquet(), last.astype({"x": str}).to_parquet()))


@pytest.mark.parametrize("cut", [80, 220])
def test_files_may_differ_in_their_decimal_mark_whichever_is_longer(read, cut):
    english = numbers("{:,}".format, FRAME[:cut])
    assert_like(read(english, numbers(continental, FRAME[cut:], sep=";", decimal=",")))


@pytest.mark.parametrize("name", ["storeId", "PULocationID", "PostalCode", "shop.id", "zip"])
def test_whole_numbers_that_are_named_as_codes_are_categories(read, name):
    settled, _ = read(FRAME.assign(**{name: 100 + FRAME.id % 9, "paid": FRAME.id % 7}))
    assert (settled.numeric, settled.categorical) == (("x", "paid"), ("c", name))


def test_a_column_that_turns_to_text_in_the_last_file_stays_a_feature(read, caplog):
    frame = FRAME.assign(area=FRAME.id % 9)
    settled, _ = read(frame[:280], frame[280:].assign(area=frame.area.map("SW{}".format)))
    assert settled.categorical == ("c", "area")
    assert "one file has text there, such as 'SW1'" in caplog.text


def test_a_column_that_starts_empty_is_judged_by_its_later_values(read, caplog):
    frame = events(3000)[["id", "ts", "x", "y"]].assign(blank=None, pad="p" * 500)
    settled, _ = read(frame.assign(x=frame.x.where(frame.id > 2800)))
    assert (settled.numeric, settled.categorical) == (("x",), ("pad",))
    assert "blank is not used: it looks like an empty column" in caplog.text


def test_an_unknown_word_for_missing_is_pointed_out(read, caplog):
    frame = FRAME.assign(x=FRAME.x.where(FRAME.id % 3 > 0))
    content = frame.assign(x=frame.x.astype(object).fillna("n.d."))
    read(content)
    assert "it has 'n.d.' among its numbers. If that means missing" in caplog.text
    assert_like(read(content, missing="n.d."), frame)


def test_a_vector_is_not_taken_for_categories(read, caplog):
    settled, _ = read(FRAME.assign(v=[[n / 7, 0.5] for n in FRAME.id]).to_parquet())
    assert settled.features == ("x", "c")
    assert "v is not used: it looks like a vector" in caplog.text


@pytest.mark.parametrize("odd", ["007", "00", "+7", "0x7", "7.5", "9" * 19])
def test_an_id_that_no_integer_spells_stays_text(read, odd):
    ids = [odd, *map(str, FRAME.id[1:])]
    assert read(FRAME.assign(id=ids))[1]["id"].to_pylist() == ids


def test_a_text_of_several_lines_is_no_open_quote(read):
    note = "first, second\nthird, fourth, fifth, sixth, seventh, 8"
    assert_like(read(FRAME.assign(note=note), numeric="x", categorical="c"))


def test_seconds_that_look_like_dates_for_a_minute_are_seconds(read):
    settled, _ = read(FRAME.assign(ts=1_711_101_200 + FRAME.id // 6))
    assert settled.time_format == "epoch-s"


WHOLE = FRAME.assign(x=FRAME.x.round() + 0, y=FRAME.y.astype("Int64"))
DOUBTS = {
    "year-first": (times("%y-%m-%d %H:%M"), "'%y-%m-%d %H:%M'", {"time_format": "%y-%m-%d %H:%M"}),
    "digits": (times("%y%m%d%H%M"), "--time-format %y%m%d%H%M ", {"time_format": "%y%m%d%H%M"}),
    "thousands": (numbers("{:,.0f}".format, WHOLE), "--decimal point", {"decimal": "point"}),
    "german-thousands": (
        numbers(lambda x: continental(int(x)), WHOLE, sep=";"),
        "--decimal comma",
        {"decimal": "comma"},
    ),
}


@pytest.mark.parametrize("name", DOUBTS)
def test_what_has_two_readings_is_read_once_a_flag_has_chosen(read, name):
    content, remedy, settings = DOUBTS[name]
    with pytest.raises(UsageError, match=re.escape(remedy)):
        read(content)
    assert_like(read(content, **settings), WHOLE if "decimal" in settings else FRAME)


MISLEADING = {
    "open-quote": ([CSV.replace(",a,", ',"a,', 1)], r"a quote in row \d+ is left open"),
    "two-stray-quotes": (
        [CSV.replace(",a,", ',"a,', 1).replace(",a,", ',a",', 1)],
        r"a quote in row \d+ is left open",
    ),
    "joined": ([CSV + FRAME[["id", "ts", "y", "c", "x"]].to_csv(index=False)], "in another order"),
    "two-orders": ([times("%d/%m/%Y"), times("%m/%d/%Y")], "the day first in .* the month first"),
    "digits-and-seconds": ([times("%Y%m%d%H%M"), FRAME.assign(ts=SECONDS)], "in one file but"),
    "digits-and-dates": ([times("%Y%m%d%H%M"), times("%d/%m/%Y %H:%M")], "in one file but"),
    "two-marks": (
        [FRAME.assign(z=1.234), FRAME.assign(z=1.234).to_csv(sep=";", decimal=",")],
        "some files have a decimal comma and others a point",
    ),
    "xz": ([lzma.compress(b"id")], "unpack it"),
    "rounded": ([FRAME.assign(ts=SECONDS.map("{:.5E}".format))], "a spreadsheet has rounded"),
    "workbook": ([b"PK\x03\x04"], "save it as CSV"),
    "gzip": ([gzip.compress(b"id")], "end its name with .gz"),
}


@pytest.mark.parametrize("name", MISLEADING)
def test_what_would_be_misread_stops_the_job(read, name):
    contents, cause = MISLEADING[name]
    with pytest.raises(UsageError, match=cause):
        read(*contents)


def test_each_limit_is_named(read, monkeypatch):
    monkeypatch.setattr("fourier_beam.operators.sources.files.survey.MAX_KEYS", 100)
    monkeypatch.setattr("fourier_beam.operators.autodetect.infer.MAX_FEATURES", 20)
    deep = functools.reduce(lambda inner, _: {"a": inner}, range(20), 1)
    for content, settings, cause in [
        ("a" * 2_000_000, {}, "a row is over the limit of 1 MiB"),
        ('{"a": "' + "a" * 5_000_000 + '"}\n', {}, "longer than the limit of 1 MiB"),
        ("id,ts,y," + ",".join(map(str, range(10_000))) + "\n", {}, "over 10,000 columns"),
        (FRAME.assign(d=[deep] * 300).to_parquet(), {}, "or 16 levels"),
        (json.dumps(deep), {}, "or 16 levels"),
        (FRAME.assign(**{f"f{n}": 0.5 for n in range(20)}), {}, "limit of 20 features"),
        (CSV, {"key": "id", "shards": 2}, "--key is over the limit of 200 values"),
    ]:
        with pytest.raises(UsageError, match=cause):
            read(content, **settings)
    assert len(read(CSV, key="id", shards=3)[1]) == 300


def test_fractions_of_an_hour_are_not_taken_for_minutes(read):
    split = FRAME.assign(day=FRAME.ts.dt.date, hour=FRAME.ts.dt.hour + FRAME.id % 4 / 4)
    with pytest.raises(UsageError, match="is not an hour or a time of day"):
        read(split, time="day+hour")
