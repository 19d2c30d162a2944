"""`compare`, against losses that are worked out from the inputs and the predictions."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from benchmarks import intervals
from fourier_beam.operators.storage import open_folder
from fourier_beam.pipelines.comparison import outcome
from fourier_beam.pipelines.comparison.interval import LossSums
from tests.helpers import SETTINGS, TASKS, Results, conversions, events, flags, split

FRAME = events(900, days=6)
BLIND = {"numeric": "", "categorical": None}  # A model that has no features.
JOIN = {"label_time": "known", "label_timeout": "1d", "missing_label": 0}


@pytest.fixture
def start_run(run, blank_reports):
    def call(frame, *words, output=None, **changes):
        settings = SETTINGS | {"checkpoint_cycles": 99, "hash_bits": 8} | changes
        return run(frame, *words, base=flags(settings), output=output)

    return call


@pytest.fixture
def compare(cli):
    def call(first, second, warning=""):
        status, out, err = cli("compare", first.folder, second.folder, "--json")
        assert status == 0, err
        assert warning in err if warning else not err
        return json.loads(out)

    return call


@pytest.fixture
def refusal(cli, monkeypatch):
    monkeypatch.setattr(outcome, "_SECONDS_BEFORE_RETRIES", (0,))

    def call(first, second):
        status, out, err = cli("compare", first, second)
        assert (status, out) == (2, "")
        return err

    return call


def log_loss(results, labels, weights=None):
    """`labels` and `weights` are by id."""
    predictions = results.predictions.set_index("id").prediction[labels.index]
    return np.average(-np.log(np.where(labels == 1, predictions, 1 - predictions)), weights=weights)


@pytest.mark.parametrize("task", TASKS)
def test_the_losses_are_those_of_each_runs_summary(start_run, compare, task):
    good = start_run(FRAME, **TASKS[task])
    changes = {"classes": "MID,low,high"} if task == "multiclass" else {}
    blind = start_run(FRAME, **TASKS[task] | BLIND | changes, id_type="text")
    result = compare(blind, good)
    metrics = [results.summary["metrics"] for results in (blind, good)]
    assert result["events"] == metrics[0]["labelled"]
    assert result["losses"] == pytest.approx([each["loss"] for each in metrics], rel=1e-6)
    low, high = result["interval"]
    assert 0 < low < result["losses"][0] - result["losses"][1] < high
    assert result["better"] == str(good.folder)


def test_forecasters_are_matched_by_series_and_time(start_run, compare):
    settings = TASKS["regression"] | BLIND | {"horizon": "2h", "series": "shop", "id": None}
    first = start_run(FRAME, **settings, aggregate="mean")
    second = start_run(FRAME, **settings, aggregate="mean", period="1d")
    losses = []
    for results in (first, second):
        rows = results.predictions.dropna(subset="prediction")
        errors = [(level, rows.label - rows[f"q{level}"]) for level in (0.1, 0.5, 0.9)]
        losses.append(np.mean([np.maximum(q * error, (q - 1) * error) for q, error in errors]))
    assert compare(first, second)["losses"] == pytest.approx(losses)


def test_only_common_events_count_and_a_run_is_no_better_than_itself(start_run, compare, cli):
    early = start_run(FRAME[:600])
    late = start_run(FRAME[200:], **BLIND, key="shop")
    labels = FRAME[200:600].set_index("id").y.dropna()
    result = compare(early, late, warning=f"{late.folder} predicted")
    assert (result["events"], result["unlabelled"]) == (len(labels), 400 - len(labels))
    assert result["losses"] == pytest.approx([log_loss(early, labels), log_loss(late, labels)])
    out = cli("compare", late.folder, f"{early.folder}/")[1]
    assert f"Both runs have {len(labels)} labelled events" in out
    assert f"{early.folder}/ is better" in out

    same = compare(early, early)
    assert (same["interval"], same["better"]) == ([0, 0], None)
    assert "neither run is shown to be better" in cli("compare", early.folder, early.folder)[1]


@pytest.mark.parametrize("changes", [{}, {"learn_early": True, "key": "shop", "shards": 2}])
def test_a_conversion_counts_once_its_wait_has_ended_in_both_runs(
    start_run, compare, refusal, tmp_path, changes
):
    clicks, converted, _ = conversions(1200, 8, 0.2)
    clicks["shop"] = clicks.id % 3
    converted.to_parquet(tmp_path / "all.parquet")
    stalled = converted[converted.known < "2024-03-10"]
    stalled.to_parquet(tmp_path / "stalled.parquet")
    terms = JOIN | {"checkpoint_cycles": 5} | changes
    ahead = start_run(clicks, **terms, label_input=tmp_path / "all.parquet")
    behind = start_run(clicks, **terms, label_input=tmp_path / "stalled.parquet", seed=1)

    log = clicks.merge(converted, how="left").set_index("id")
    truth = (log.known - log.ts <= pd.Timedelta("1D")) * 1
    usable = stalled.merge(clicks)
    newest_label = usable.known.max().floor("h")
    labels = truth[(log.ts + pd.Timedelta("1D")).dt.floor("h") < newest_label]
    result = compare(ahead, behind)
    assert (result["events"], result["waiting"]) == (len(labels), 1200 - len(labels))
    assert result["events"] == behind.summary["metrics"]["labelled"]
    assert result["losses"] == pytest.approx([log_loss(ahead, labels), log_loss(behind, labels)])

    in_rows = start_run(log.reset_index(), **terms)
    assert compare(in_rows, behind)["losses"][0] == pytest.approx(log_loss(in_rows, labels))
    next((behind.folder / "labels").iterdir()).unlink()
    assert "would pass for --missing-label" in refusal(ahead.folder, behind.folder)


def test_a_conversion_that_reached_one_run_counts_for_both(start_run, compare, refusal, tmp_path):
    clicks, converted, _ = conversions(300, 4, 0.2)
    converted.to_parquet(tmp_path / "all.parquet")
    converted[converted.id % 2 == 0].to_parquet(tmp_path / "half.parquet")
    whole = start_run(clicks, **JOIN, label_input=tmp_path / "all.parquet")
    lossy = start_run(clicks, **JOIN, label_input=tmp_path / "half.parquet")
    result = compare(whole, lossy)
    log = clicks.merge(converted, how="left").set_index("id")
    labels = (log.known - log.ts <= pd.Timedelta("1D"))[: result["events"]] * 1
    assert result["losses"] == pytest.approx([log_loss(whole, labels), log_loss(lossy, labels)])
    assert compare(lossy, whole)["losses"] == pytest.approx(result["losses"][::-1])

    longer = {"label_time": "known", "label_timeout": "3d", "label_input": tmp_path / "all.parquet"}
    patient = start_run(clicks[:50], **longer)
    assert "--label-timeout is 1d in" in refusal(whole.folder, patient.folder)


def test_predict_has_no_negatives_where_silence_is_one(start_run, compare, cli, tmp_path):
    clicks, converted, _ = conversions(100, 4, 0.2)
    clicks.merge(converted, how="left").to_parquet(log := tmp_path / "log.parquet")
    trained = start_run(log, **JOIN)
    scored = Results(tmp_path / "scored")
    cli("predict", "--checkpoint", trained.folder, "--input", log, "--output", scored.folder)
    result = compare(scored, scored, warning="predict does not apply --missing-label")
    assert result["unlabelled"] == 100 - len(converted)


def test_joined_labels_without_a_missing_label(start_run, compare, tmp_path):
    clicks, records = split(FRAME)
    records[::2].to_parquet(tmp_path / "labels.parquet")
    joined = start_run(clicks, label_input=tmp_path / "labels.parquet", label_time="known")
    labels = records[::2].set_index("id").y
    result = compare(joined, joined)
    assert result["events"] == len(labels)
    assert result["losses"][0] == pytest.approx(log_loss(joined, labels))


def test_a_backfills_rows_with_no_label_stay_so_once_it_joins_labels(start_run, compare, tmp_path):
    history = FRAME[:300].assign(y=lambda frame: frame.y.where(frame.id < 250))
    clicks, records = split(FRAME[300:])
    records[records.y == 1].to_parquet(tmp_path / "labels.parquet")
    folder = start_run(history).folder
    terms = {"label_input": tmp_path / "labels.parquet", "label_time": "known", "missing_label": 0}
    results = start_run(clicks, "--resume", **terms, output=folder)
    result = compare(results, results)
    assert result["unlabelled"] == history.y.isna().sum()
    assert result["losses"][0] == pytest.approx(results.summary["metrics"]["loss"], rel=0.02)


def test_weights_count_if_a_run_has_kept_them(start_run, compare, tmp_path):
    FRAME.assign(w=FRAME.w.where(FRAME.id % 50 > 0)).to_csv(tmp_path / "in.csv", index=False)
    plain = start_run(tmp_path / "in.csv", weight="w")
    keeping = start_run(tmp_path / "in.csv", weight="w", keep="W", seed=1)
    result = compare(plain, keeping)
    losses = [results.summary["metrics"]["loss"] for results in (plain, keeping)]
    assert (result["weighted"], result["losses"]) == (True, pytest.approx(losses))
    unweighted = compare(plain, plain, warning="give either run --keep w")
    labels = FRAME.set_index("id").y.dropna()
    assert unweighted["losses"][0] == pytest.approx(log_loss(plain, labels))


def test_runs_with_no_id_are_matched_by_their_times(start_run, compare, refusal):
    """Their ids are hashes of the features, which differ here."""
    frame = FRAME.drop(columns="id").assign(ts=FRAME.ts.dt.floor("h"))
    good = start_run(frame, id=None)
    blind = start_run(frame, id=None, **BLIND)
    result = compare(good, blind)
    metrics = [results.summary["metrics"] for results in (good, blind)]
    assert result["events"] == metrics[0]["labelled"]
    assert result["losses"] == pytest.approx([each["loss"] for each in metrics])


def test_two_logs_of_rare_clicks_at_the_same_times_are_not_one(start_run, refusal):
    frame = FRAME[:200].assign(ts=pd.date_range("2024-03-04", periods=200, freq="min"))
    first, second = (start_run(frame.assign(y=frame.id % 40 == n), id=None) for n in (0, 1))
    assert "seem to be of different data" in refusal(first.folder, second.folder)


def test_repeated_ids_late_events_and_predict(start_run, compare, cli, tmp_path):
    """An id may come again after the window, and each key may use it. `predict` skips no repeat."""
    frame = FRAME.assign(id=FRAME.id // 2 % 200, shop=FRAME.id % 2).dropna(subset="y")
    late = frame[-30:-20]
    folder = start_run(frame.drop(late.index), key="shop").folder
    learned = start_run(late, "--resume", key="shop", output=folder)
    assert learned.counts["late"] == 10
    result = compare(learned, learned)
    assert result["events"] == len(frame)
    assert result["losses"][0] == pytest.approx(learned.summary["metrics"]["loss"])

    scored = {}
    for name, rows in {"once": frame, "twice": pd.concat([frame, frame[:99]])}.items():
        rows.to_parquet(tmp_path / "rows.parquet")
        arguments = ["--input", tmp_path / "rows.parquet", "--output", tmp_path / name]
        assert cli("predict", "--checkpoint", folder, *arguments)[0] == 0
        scored[name] = Results(tmp_path / name)
    result = compare(learned, scored["twice"], warning="before it had learned anything")
    assert result["events"] == len(frame)
    assert result["losses"][1] == pytest.approx(scored["once"].summary["metrics"]["loss"])


def test_runs_that_cannot_be_compared_are_refused(start_run, refusal, compare, tmp_path):
    first = start_run(FRAME[:100])
    for frame, changes, message in [
        (FRAME[:100].assign(z=FRAME.y), {"target": "z"}, "--target is y in"),
        (FRAME[:100], {"task": "regression"}, "--task is binary in"),
        (FRAME[100:200], {}, "no event with the same --id and time"),
        (FRAME[:100].assign(y=1 - FRAME.y), {}, "seem to be of different data"),
    ]:
        assert message in refusal(first.folder, start_run(frame, **changes).folder)
    unlabelled = start_run(FRAME[:100].assign(y=np.nan))
    assert "have no label" in refusal(unlabelled.folder, unlabelled.folder)
    assert "has no predictions" in refusal(first.folder, tmp_path / "nowhere")

    at_once = start_run(FRAME[:100].assign(ts=FRAME.ts[0]))
    result = compare(at_once, at_once, warning="span less than a cycle of 1d")
    assert (result["interval"], result["better"]) == (None, None)

    next((unlabelled.folder / "predictions").iterdir()).write_bytes(b"cut short")
    assert "cannot be read" in refusal(first.folder, unlabelled.folder)
    shutil.rmtree(at_once.folder / "checkpoints")
    (at_once.folder / "summary.json").unlink()
    assert "has no checkpoint, and no summary.json" in refusal(first.folder, at_once.folder)


def test_a_folder_on_an_object_store(start_run, compare, cli, bucket):
    local = start_run(FRAME[:300])
    for path in filter(lambda path: path.is_file(), local.folder.rglob("*")):
        open_folder(bucket).write(path.relative_to(local.folder).as_posix(), path.read_bytes())
    status, out, err = cli("compare", bucket, local.folder, "--json")
    assert (status, json.loads(out)) == (0, compare(local, local)), err


@pytest.mark.parametrize("stream", ["requests of 12 rows", "long sittings", "bursts of traffic"])
def test_the_interval_holds_the_truth_where_rows_are_not_independent(stream):
    result = intervals.coverage(intervals.STREAMS[stream], trials=120)
    assert result.by_rows < 0.7
    assert result.ours >= 0.9
    assert result.width < 2


def test_the_interval_does_not_depend_on_how_the_rows_are_cut():
    rng = np.random.default_rng(0)
    time = np.sort(rng.integers(0, 40, 5000))
    weight, *losses = rng.random((3, 5000))
    results = []
    for parts in (1, 37):
        sums = LossSums(len(time))
        for rows in np.array_split(np.arange(len(time)), parts):
            sums.add(time[rows], weight[rows], np.array(losses)[:, rows])
        results.append(sums.difference().interval)
    assert results[0] == pytest.approx(results[1])
