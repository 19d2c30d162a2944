"""`export` and --export-onnx, with ONNX Runtime against a Scorer."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import onnx
import pandas as pd
import psutil
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from fourier_beam import FourierLearn, Learner, ReadEvents, Scorer, Spec, UsageError, WriteResults
from fourier_beam.operators.sinks import onnx_exporter
from tests.helpers import FLAGS, TASKS, events, spec
from tests.live import Topic
from tests.onnx_client import Client
from tests.operators.collect import IN_PROCESS
from tests.servers.fixtures import need

JAVA_EXAMPLE = Path(__file__).parents[2] / "examples" / "java"
FMLP = ("--model", "fmlp")  # It is the quickest to trace.
ZONE = "America/New_York"
ID_COLUMNS = [f"id{number}" for number in range(12)]
CASES = {
    "wide": {
        "hidden": "80,7",
        "categorical": ["c", "User Id", *ID_COLUMNS],
        "numeric": "x,vector,w",
        "cross": "c:shop,user_id:id1:c",
    },
    "multiclass": {**TASKS["multiclass"], "basis": "gaussian", "numeric": ()},
    "count-calendar": {**TASKS["count"], "period": "1d,7d,1mo", "holidays": "US", "timezone": ZONE},
    "quantile-evicting": {**TASKS["quantile"], "hash_bits": 5, "missing": ["?", "-200"]},
    "no-categories": {
        **TASKS["regression"],
        "categorical": (),
        "micro_batch": "1d",
        "timezone": ZONE,
        "timezone_column": "zone",
    },
    "fmlp": {
        "model": "fmlp",
        "hidden": "20,7",
        "hash_bits": 6,
        "compare": "default",
        "cross": "shop:c",
    },
    "fmlp-averaged": {
        "model": "fmlp",
        "average": True,
        **TASKS["quantile"],
        "quantiles": [0.2, 0.9],
    },
    "fmlp-count": {"model": "fmlp", **TASKS["count"], "numeric": (), "categorical": ()},
}


def stream(size, days, seed=0, start="2024-02-12"):
    frame = events(size, days, seed, start)
    users = np.random.default_rng(seed).zipf(1.2, size)
    frame = frame.assign(**{name: frame.id % (3 + n) for n, name in enumerate(ID_COLUMNS)})
    frame["vector"] = [
        None if x > 2 else [x, w / 2, -x] for x, w in zip(frame.x, frame.w, strict=True)
    ]
    frame["zone"] = np.where(frame.id % 3, ZONE, "Asia/Kolkata")
    return frame.assign(**{"User Id": users, "shop": frame.shop.replace("east", "?")})


def assert_agrees(path, scorer, frame):
    client = Client(path)
    outputs = client.predict(frame)
    expected = scorer.predict(frame)[client.outputs].to_numpy()
    assert outputs.dtype == np.float32
    gaps = np.abs(outputs - expected) / np.maximum(np.abs(expected), 1)
    assert gaps.mean() < 1e-5
    assert gaps.max() < 5e-3
    return expected


@pytest.fixture
def export(cli, tmp_path):
    def call(folder, name="model.onnx"):
        status, _, err = cli("export", "--checkpoint", folder, "--output", tmp_path / name)
        assert (status, err) == (0, "")
        return tmp_path / name

    return call


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_gives_what_a_scorer_gives(case, export, tmp_path):
    """From before the first label, through a holiday and a change of the clocks, to years on."""
    learner = Learner(spec(**{"categorical": "shop,c,User Id"} | CASES[case]))
    learned = stream(3000, days=26)
    later = stream(1500, days=12, seed=1, start="2024-03-08")
    later.loc[::97, "x"] = 1e9
    later.loc[1::97, "x"] = -200
    rows = pd.concat([learned[::5], later, stream(500, days=1200, seed=2)], ignore_index=True)
    for part in (learned[:1], learned[1:]):
        learner.learn(part)
        learner.save(tmp_path / "saved")
        path = export(tmp_path / "saved")
        onnx.checker.check_model(path, full_check=True)
        scorer = Scorer.load(tmp_path / "saved")
        expected = assert_agrees(path, scorer, rows)
        assert_agrees(path, scorer, rows[:1])
    assert expected.std(axis=0).min() > 0.01
    assert Client(path).predict(rows[:0]).shape == (0, expected.shape[1])
    if "calendar" in case:
        far = rows[:2].assign(ts=pd.to_datetime(["2033-12-25", "2035-12-25"]))
        assert np.isnan(Client(path).predict(far)[:, 0]).tolist() == [False, True]


def test_on_10_000_real_flights_seen_and_unseen(flights, export, tmp_path):
    """The limits are those of docs/onnx.md. Many of the later flights are new."""
    columns = {"numeric": "distance", "categorical": "carrier,origin,dest,flight"}
    learner = Learner(
        Spec(time="scheduled", target="late", period="1d,7d", micro_batch="15m", **columns)
    )
    frame = flights.assign(flight=flights.dest + flights.scheduled.dt.strftime("%H%M"))
    learner.learn(frame[:60_000])
    learner.save(tmp_path / "saved")
    rows = pd.concat([frame[55_000:65_000:2], frame[65_000:].sample(5_000, random_state=0)])
    assert 0.1 < rows.flight.isin(frame.flight[:60_000]).mean() < 0.9

    expected = Scorer.load(tmp_path / "saved").predict(rows).prediction.to_numpy()
    gaps = np.abs(Client(export(tmp_path / "saved")).predict(rows)[:, 0] - expected)
    assert gaps.mean() < 1e-4
    assert gaps.max() < 5e-3


@pytest.mark.long
def test_the_java_example_builds_and_gives_what_a_scorer_gives(export, tmp_path):
    need("java", "mvn")
    spellings = {"a": "\x1c Zürich", "b": "ΟΔΟΣ", "c": "7.0", "d": "İzmir\u00a0", "e": "東京🚀"}
    spellings["a"] += "\u202fO\u00adst\u200b \u200d"
    frame = stream(3000, days=30)
    frame["Straße"] = frame.c.map(spellings)
    floats = [1e-5, 1e-6, -1.5e-7, 0.0, -0.0, 2.5, 3e9, 1e10, 1e10 + 0.5, -9e15, 1e16, 1.25e21]
    frame["band"] = np.take(floats, frame.id, mode="wrap")
    zones = {"timezone": ZONE, "timezone_column": "zone"}
    settings = spec(categorical="shop,Straße,User Id,band", missing=["?"], model="fmlp", **zones)
    settings = settings.replace(numeric="x,vector", cross="shop:c")
    learner = Learner(settings)
    learner.learn(frame[:2500])
    learner.save(tmp_path / "saved")
    model = export(tmp_path / "saved")

    rows = frame[2400:][["ts", "zone", "x", "vector", "c", "shop", "Straße", "User Id", "band"]]
    lines = rows.to_json(orient="records", lines=True, date_format="iso", force_ascii=False)
    lines += '{"ts": "2024-07-01T12:00:00Z", "Straße": "ZÜRICH OST"}\n'
    lines += '{"TS": "2024-07-01 12:00:00", "user_id": 1, "Band": 1.0E-5}\n'
    project = shutil.copytree(JAVA_EXAMPLE, tmp_path / "java")
    build = ["mvn", "-q", "-B", "compile", "dependency:copy-dependencies"]
    subprocess.run(build, cwd=project, check=True)
    predict = ["java", "-cp", "target/classes:target/dependency/*", "Predict", model]
    printed = subprocess.check_output(predict, cwd=project, input=lines, encoding="utf-8")

    scorer = Scorer.load(tmp_path / "saved")
    *alike, respelt = map(json.loads, lines.splitlines())
    answers = scorer.predict(alike) + scorer.predict([respelt])
    expected = [[answer["prediction"]] for answer in answers]
    np.testing.assert_allclose(list(map(json.loads, printed.splitlines())), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--key", "shop"], "a model for each shop"),
        (["--text", "shop"], "the text shop has many"),
        (["--model", "linear"], "only the default model and fmlp"),
        (["--average"], "version 1 of the default model"),
    ],
)
def test_what_onnx_cannot_express_is_refused_with_the_reason(cli, run, tmp_path, flags, reason):
    folder = run(events(50), *flags).folder
    status, _, err = cli("export", "--checkpoint", folder, "--output", tmp_path / "model.onnx")
    assert (status, reason in err) == (2, True), err
    assert not (tmp_path / "model.onnx").exists()

    source = tmp_path / "input-0.parquet"
    output = tmp_path / "exporting"
    status, _, err = cli(
        "run", "--input", source, "--output", output, *FLAGS, *flags, "--export-onnx"
    )
    assert (status, reason in err) == (2, True), err
    assert not list(output.glob("checkpoints/*"))


def test_a_column_of_lists_is_refused(cli, run, tmp_path):
    frame = events(300)
    results = run(frame.assign(c=frame.shop.map(list)), *FMLP, "--export-onnx")
    assert "c holds lists" in results.err
    assert not (results.folder / "model.onnx").exists()
    status, _, err = cli("export", "--checkpoint", results.folder, "--output", tmp_path / "m.onnx")
    assert (status, "c holds lists" in err) == (2, True)


def test_a_number_that_float32_would_blur_is_refused(cli, run, export, tmp_path):
    frame = events(600)
    blurred = run(frame.assign(x=1.7e9 + 20 * frame.x), *FMLP).folder
    status, _, err = cli("export", "--checkpoint", blurred, "--output", tmp_path / "model.onnx")
    assert (status, "too coarse for x" in err) == (2, True)
    for values in (1.7e9 + 30_000 * frame.x, 1.7e9 + 0.1):
        folder = run(frame.assign(x=values), *FMLP).folder
        gaps = Client(export(folder)).predict(frame.assign(x=values))[:, 0]
        gaps -= Scorer.load(folder).predict(frame.assign(x=values)).prediction.to_numpy()
        assert np.abs(gaps).max() < 5e-3


def test_two_versions_with_the_same_settings_are_each_traced(export, tmp_path):
    frame = stream(1500, days=6)
    for version in (3, 2):
        learner = Learner(spec(**CASES["wide"], recipes=(("default", version),)))
        learner.learn(frame)
        learner.save(tmp_path / str(version))
        assert_agrees(export(tmp_path / str(version)), Scorer.load(tmp_path / str(version)), frame)


def test_a_last_export_that_fails_costs_no_other_result(run, monkeypatch):
    def fail(*_):
        raise RuntimeError("no trace")

    monkeypatch.setattr(onnx_exporter, "export", fail)
    results = run(events(50), *FMLP, "--export-onnx")
    assert "model.onnx was not exported: no trace" in results.err
    assert results.counts["predicted"] == 50


def test_the_exporter_gets_the_jobs_options_for_a_remote_folder(monkeypatch):
    options = PipelineOptions(["--s3_endpoint_url=http://127.0.0.1:1"])
    monkeypatch.setattr(FileSystems, "_pipeline_options", options)
    exporter = onnx_exporter.OnnxExporter("gs://bucket/out", "owner")
    exporter.note_checkpoint()
    variables = psutil.Process(exporter._process.pid).environ()

    # The same program with the same variables, which ends at once since it is told of nothing.
    program = (
        f"import runpy; runpy.run_module({onnx_exporter.__name__!r}, run_name='__main__');"
        "from fourier_beam.operators.storage import file_system_options;"
        "print(file_system_options()['s3_endpoint_url'])"
    )
    command = [sys.executable, "-c", program, "gs://bucket/out", "owner"]
    printed = subprocess.check_output(command, env=variables, stdin=subprocess.DEVNULL, text=True)
    assert printed == "http://127.0.0.1:1\n"


def test_a_file_of_the_users_is_never_replaced_or_removed(cli, run, tmp_path):
    folder = run(events(50), *FMLP).folder
    theirs = folder / "model.onnx"
    theirs.write_bytes(b"mine")
    status, _, err = cli("export", "--checkpoint", folder, "--output", theirs)
    assert (status, "not replaced" in err) == (2, True)
    again = ["--input", tmp_path / "input-0.parquet", "--output", folder, *FLAGS, "--overwrite"]
    status, _, err = cli("run", *again, *FMLP, "--export-onnx")
    assert (status, "model.onnx" in err) == (2, True)
    assert cli("run", *again)[0] == 0
    assert theirs.read_bytes() == b"mine"


@pytest.mark.parametrize("output", ["folder.onnx", "file/model.onnx", "model.pb"])
def test_an_output_that_cannot_be_written_is_a_clear_error(cli, run, tmp_path, output):
    (tmp_path / "folder.onnx").mkdir()
    (tmp_path / "file").touch()
    folder = run(events(50), *FMLP).folder
    status, _, err = cli("export", "--checkpoint", folder, "--output", tmp_path / output)
    assert (status, err.startswith("fourier-beam: --output")) == (2, True), err


def test_a_run_ends_with_the_model_of_its_last_checkpoint(run, export):
    frame = events(1500)
    folder = run(frame[:700], *FMLP, "--export-onnx").folder
    first_id = Client(folder / "model.onnx").metadata["model_id"]
    run(frame[700:1100], "--resume", "--export-onnx", base=(), output=folder)
    last_id = Client(folder / "model.onnx").metadata["model_id"]
    assert first_id != last_id == Scorer.load(folder).model_id
    assert (folder / "model.onnx").read_bytes() == export(folder).read_bytes()
    assert_agrees(folder / "model.onnx", Scorer.load(folder), frame)

    assert "will fall behind" in run(frame[1100:], "--resume", base=(), output=folder).err
    run(frame, "--overwrite", output=folder)
    assert not (folder / "model.onnx").exists()


def test_write_results_exports_too(tmp_path):
    frame = events(300)
    frame.to_parquet(tmp_path / "events.parquet")

    def learn_into(folder, settings):
        with beam.Pipeline(options=PipelineOptions(IN_PROCESS)) as pipeline:
            read = pipeline | ReadEvents(tmp_path / "events.parquet", settings)
            read | FourierLearn(settings) | WriteResults(folder, export_onnx=True)

    learn_into(tmp_path / "out", spec(model="fmlp"))
    assert_agrees(tmp_path / "out" / "model.onnx", Scorer.load(tmp_path / "out"), frame)
    with pytest.raises(UsageError, match="export_onnx: there is a model for each shop"):
        learn_into(tmp_path / "keyed", spec(key="shop"))


@pytest.mark.long
def test_a_live_job_keeps_the_file_up_to_date_and_never_waits_for_it(start):
    frame = events(3000)[["id", "ts", "x", "c", "y"]]
    topic = Topic()
    job = start(topic, *FMLP, "--export-onnx")
    path = job.folder / "model.onnx"

    def learn_rows(first, end):
        """Gives the model's version."""
        topic.send(frame[first:end], rows=100)
        job.reaches("learned", frame.y[:end].count())
        return Learner.load(job.folder).predict(frame[:1]).model_version[0]

    def has_version(version):
        return path.exists() and Client(path).metadata["model_version"] == str(version)

    first_cut, second_cut = frame.ts.searchsorted(frame.ts[[1000, 2000]].dt.floor("h"))
    first_version = learn_rows(0, first_cut)
    job.until(lambda: has_version(first_version))

    # An export that never ends holds up no checkpoint.
    children = psutil.Process(job.process.pid).children(recursive=True)
    (exporter,) = [child for child in children if onnx_exporter.__name__ in child.cmdline()]
    exporter.suspend()
    second_version = learn_rows(first_cut, second_cut)
    assert second_version > first_version
    assert has_version(first_version)

    exporter.kill()
    last_version = learn_rows(second_cut, len(frame))
    job.says("starts again").until(lambda: has_version(last_version))
    job.stop(signal.SIGINT)
    assert_agrees(path, Scorer.load(job.folder), frame)
