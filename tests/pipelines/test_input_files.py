"""Files as people save them give the result of a clean one, or a message that names the cause."""

import gzip
import json
import re
from decimal import Decimal

import pandas as pd
import pytest

from tests.helpers import FLAGS, assert_same, events, learn

FRAME = events(300, days=6, start="2024-03-11")[["id", "ts", "x", "c", "y"]]
FRAME["x"] = (FRAME.x * 1000).round(2)
CSV = FRAME.to_csv(index=False)


def times(spelling):
    return FRAME.assign(ts=FRAME.ts.dt.strftime(spelling)).to_csv(index=False)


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
    "thousands.csv": FRAME.assign(x=FRAME.x.map("{:,}".format)).to_csv(index=False),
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
    "british.csv": times("%d/%m/%y %H:%M"),
    "words.csv": times("%a, %d %B %Y %H:%M:%S GMT"),
    "compact.csv": times("%Y%m%d%H%M%S"),
    "epoch-s.csv": FRAME.assign(ts=SECONDS).to_csv(index=False),
    "epoch-ns.csv": FRAME.assign(ts=SECONDS * 10**9).to_csv(index=False),
    "lines.jsonl": JSON_LINES,
    "lines.json.gz": gzip.compress(JSON_LINES.encode()),
    "mixed-types.jsonl": JSON_LINES.replace('"y":1.0', '"y":"yes"', 20).replace(',"x":null', ""),
    "typed.parquet": FRAME.assign(
        c=FRAME.c.astype("category"),
        x=[None if pd.isna(x) else Decimal(str(x)) for x in FRAME.x],
        y=FRAME.y.astype("boolean"),
    ).to_parquet(),
    "lists.parquet": FRAME.assign(c=[[c] for c in FRAME.c]).to_parquet(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="events.csv"):
        (path := tmp_path / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return path

    return save


@pytest.mark.parametrize("name", SAVED)
def test_it_reads_like_the_clean_file(run, saved, name):
    results = run(saved(SAVED[name], name))
    assert_same(results.predictions, learn(FRAME))
    assert results.counts["events"] == len(FRAME)


def test_formats_agree_on_inferred_settings_and_hashed_ids(run, saved):
    frame = events(300)[["ts", "known", "x", "c", "y"]].assign(open=lambda f: f.x > 0)
    base = ("--time", "ts", "--target", "y", "--period", "1d", "--micro-batch", "1h")
    text, typed = run(saved(frame.to_csv(index=False)), base=base), run(frame, base=base)
    assert "Inferred: --task binary --numeric x --categorical c,open\n" in text.out
    assert "known is not used: it looks like a time" in text.err
    assert_same(text.predictions, typed.predictions)


def test_inference_is_not_misled(run, saved):
    frame = FRAME.assign(
        x=FRAME.x.astype(object).where(FRAME.id != 7, "n/a"),
        area=(FRAME.id % 20).map("0{:04}".format),
        note=[f"a few words about number {n}" for n in FRAME.id],
    )
    base = (
        "--time",
        "ts",
        "--target",
        "y",
        "--period",
        "1d",
        "--micro-batch",
        "1h",
        "--keep",
        "area",
    )
    results = run(saved(frame.to_csv(index=False)), base=base)
    assert "--numeric x --categorical c,area --text note" in results.out
    assert "id is not used: it looks like an id" in results.err
    assert set(results.predictions.area) == set(frame.area)


def test_a_date_and_an_hour_make_a_time(run, saved):
    frame = FRAME.assign(ts=FRAME.ts.dt.floor("h"))
    split = frame.assign(day=frame.ts.dt.date, hour=frame.ts.dt.hour).drop(columns="ts")
    for source in (split, saved(split.to_csv(index=False))):
        assert_same(run(source, "--time", "day+hour").predictions, learn(frame))


def test_nested_fields_and_missing_codes(run, saved):
    rows = [json.loads(line) for line in JSON_LINES.splitlines()]
    rows = [row | {"x": {"v": -9999 if row["x"] is None else row["x"]}} for row in rows]
    nested = "".join(json.dumps(row) + "\n" for row in rows)
    base = [word if word != "x" else "x.v" for word in FLAGS]
    assert_same(
        run(saved(nested, "a.jsonl"), "--missing", "-9999", base=base).predictions, learn(FRAME)
    )


def test_ids_that_turn_to_text_in_the_last_file_are_kept(run, saved, tmp_path):
    saved(FRAME[:200].to_csv(index=False), "1.csv")
    saved(FRAME[200:].assign(id=FRAME.id.map("n{}".format)).to_csv(index=False), "2.csv")
    ids = set(run(tmp_path / "*.csv").predictions.id)
    assert len(ids) == 300
    assert {"7", "n250"} < ids


def test_bad_rows_are_rejected_with_their_place_and_reason(run, saved):
    bad = {
        "9000,never,1,a,1": "ts is not a time",
        "9001,,1,a,1": "ts is missing",
        "9002,2024-03-12,heavy,a,1": "x is not a finite number",
        "9003,2024-03-12,inf,a,1": "x is not a finite number",
        "9004,2024-03-12,1,a,maybe": "y is not true/false",
        ",2024-03-12,1,a,1": "id is missing",
        "9005,2024-03-12,1,a,1,surplus": "does not have the header's 5 fields",
        "9006,2024-03-12": "does not have the header's 5 fields",
        "9007,9999-01-01,1,a,1": "ts is not a time from 1800 to 2249",
    }
    lines = CSV.splitlines()
    for place, line in enumerate(bad):
        lines.insert(30 * place + 5, line)
    results = run(path := saved("Title\n" + "\n".join(lines)))
    assert_same(results.predictions, learn(FRAME))
    rejected = results.rejected.sort_values("row")
    assert rejected.row.tolist() == [30 * place + 7 for place in range(len(bad))]
    assert all(
        wanted in reason for wanted, reason in zip(bad.values(), rejected.reason, strict=True)
    )
    assert set(rejected.source) == {str(path)}
    assert json.loads(rejected.raw.iloc[2])["x"] == "heavy"
    assert rejected.raw.iloc[7] == "9006,2024-03-12"
    assert results.counts["events"] == len(FRAME) + results.counts["rejected"]
    assert "rejected 9 rows" in results.err


def test_bad_json_lines_are_rejected(run, saved):
    deep = '{"a":' * 40 + "1" + "}" * 40
    results = run(saved(f'{JSON_LINES}{{"id": \n[1]\n{deep}\n{"[" * 100_000}\n', "a.jsonl"))
    assert_same(results.predictions, learn(FRAME))
    assert results.rejected.row.tolist() == [301, 302, 303, 304]


def test_a_negative_weight_is_rejected(run):
    results = run(FRAME.assign(w=FRAME.id - 1), "--weight", "w")
    assert results.rejected.reason.tolist() == ["w is a negative weight"]


EARLY = FRAME[FRAME.ts.dt.day <= 12]
REFUSED = {
    "order": (EARLY.to_csv(index=False, date_format="%d/%m/%Y %H:%M"), "--time-format day-first"),
    "serial": (
        FRAME.assign(ts=SECONDS / 86_400 + 25_569).to_csv(index=False),
        "--time-format spreadsheet",
    ),
    "comma": (
        FRAME.assign(x="1,234").to_csv(index=False, sep=";").replace(".0\n", "\n"),
        "--decimal comma",
    ),
    "latin": (CSV.replace(",a,", ",é,").encode("cp1252"), "--encoding cp1252"),
    "wide": (CSV.encode("utf-16"), "--encoding utf-16"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_ambiguous_names_the_flag_that_settles_it(cli, run, saved, tmp_path, name):
    content, remedy = REFUSED[name]
    status, _, err = cli("run", "--input", saved(content), "--output", tmp_path / "out", *FLAGS)
    assert status == 2
    assert all(word in err for word in remedy.split())
    found = run(saved(content), *remedy.split(), output=tmp_path / "out").predictions
    assert (
        found.time.dt.tz_localize(None).tolist()
        == (EARLY if name == "order" else FRAME).ts.tolist()
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("id,ts,x,c,y\n", "no rows"),
        ("id,ts,x,c,y\n1,never,1,a,1\n", "no row is usable; in 1 of them: ts is not a time"),
        ("id,ts,x,x,c,y\n1,2024-01-01,1,2,a,1\n", "more than one column is named 'x'"),
        (CSV.replace("id,ts", "id,tss"), "has no column 'ts'; did you mean 'tss'?"),
        (CSV + '1,2024-01-01,1,"' + "a" * 3_000_000, "over the limit of 1 MiB"),
        ('[{"id": 1}]', "JSON Lines"),
        (FRAME.to_parquet()[:-20], "cannot read"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unusable_file_fails_in_one_line_and_leaves_the_folder_free(
    cli, run, saved, tmp_path, content, cause
):
    status, _, err = cli("run", "--input", saved(content), "--output", tmp_path / "out", *FLAGS)
    assert (status, err.count("\n")) == (2, 1)
    assert cause in err
    assert run(FRAME, output=tmp_path / "out").rejected.empty


def test_the_published_files_run_as_they_are(run, data):
    clock = ("--period", "1d,7d", "--micro-batch", "1h")
    raw = ("--time", "dteday+hr", "--target", "cnt", "--numeric", "temp,hum")
    tidy = ("--time", "ts", "--target", "rentals", "--numeric", "temp,humidity")
    published = run(data / "raw" / "bike_hour.csv", *raw, base=clock).predictions
    expected = run(data / "bike.csv", *tidy, base=clock).predictions
    pd.testing.assert_series_equal(published.prediction, expected.prediction)
    air = ("--time", "Date+Time", "--target", "CO(GT)", "--missing", "-200")
    results = run(data / "raw" / "AirQualityUCI.csv", *air, base=clock)
    assert (results.counts["predicted"], results.counts["rejected"]) == (9357, 0)
    assert results.predictions.label[:2].tolist() == [2.6, 2.0]
    assert results.predictions.label.min() > 0
