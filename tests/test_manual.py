"""The manual's examples run, and its links lead somewhere."""

import itertools
import json
import re
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import apache_beam as beam
import pandas as pd
import psutil
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from benchmarks.broker import free_port
from benchmarks.commands import until
from benchmarks.jobs import progress_in
from benchmarks.runners import flink_jar, prism_program
from fourier_beam import Learner
from fourier_beam.models.config.flags import flag
from fourier_beam.pipelines.beam import beam_options
from fourier_beam.pipelines.cli import build_parser
from fourier_beam.pipelines.options import FIELDS, given_settings
from tests.helpers import Results, air_quality, conversions, events, rides
from tests.live import Partitions, Server, Topic, metric
from tests.onnx_client import Client
from tests.operators.collect import IN_PROCESS
from tests.panels import panel
from tests.servers.fixtures import need
from tests.test_package import call

ROOT = Path(__file__).parents[1]
PAGES = {page.stem: page for page in [*ROOT.glob("*.md"), *sorted((ROOT / "docs").glob("*.md"))]}


def blocks(page, language):
    fenced = re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page].read_text(), re.S | re.M)
    return [text for kind, text in fenced if kind == language]


def commands(page):
    """The arguments of each whole `fourier-beam` command, in blocks and then in tables."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"\| `(fourier-beam [^`]*)` \|", PAGES[page].read_text())
    return [shlex.split(line)[1:] for line in lines if line.startswith("fourier-beam ")]


def clicks_of(size, days):
    names = {"y": "clicked", "shop": "site", "c": "ad"}
    return events(size, days).rename(columns=names)[["id", "ts", *names.values()]]


@pytest.fixture
def follow(cli, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def succeed(arguments):
        status, out, err = cli(*arguments)
        assert status == 0, err
        return out

    return succeed


def test_the_quickstart_prints_what_it_shows(follow):
    frame = rides()
    frame.to_csv("rides.csv", index=False)
    later = frame[-24:].assign(ts=pd.to_datetime(frame.ts[-24:]) + pd.Timedelta("1D"))
    later.to_csv("more.csv", index=False)
    later.drop(columns="rentals").to_csv("tomorrow.csv", index=False)
    printed = "".join(map(follow, commands("quickstart")))
    for shown in blocks("quickstart", "")[1:]:
        assert re.sub(r" *\d+", "0", shown) in re.sub(r" *\d+", "0", printed)
    assert len(pd.read_parquet("scored/predictions")) == 24
    assert Results(Path("out")).counts["predicted"] == len(frame) + 24
    assert pd.read_csv("next-day.csv").prediction.count() == 24


def test_the_readmes_commands_and_the_page_on_forecasts(follow, start, tmp_path):
    local, live, deployed, *others = commands("README")
    frame = clicks_of(3100, 29)
    frame[:3000].to_csv("clicks.csv", index=False)
    frame[:9].drop(columns="clicked").to_csv("new.csv", index=False)
    panel().rename(columns={"y": "count", "shop": "sensor"}).to_parquet("counts.parquet")
    shutil.copytree(ROOT / "templates", "templates", ignore=shutil.ignore_patterns("target"))
    assert "The cycle helps" in follow(local)
    topic = Topic()
    topic.send(frame[3000:])
    flags = [*live[1:3], *live[7:]]
    start(topic, base=flags, output=tmp_path / "ctr").reaches("predicted", 3100).stop()
    assert "gcloud dataflow flex-template run" in follow(deployed)
    for command in others:
        follow(command)
    assert len(pd.read_parquet("scored/predictions")) == 9
    shutil.rmtree("week")
    assert "4 series at 168 leads" in "".join(map(follow, commands("forecasting")))


def with_topics(command, **topics):
    """The command with the test's own topics. Each keyword is the last part of an address."""
    return [topics.get(word.rpartition("/")[2], word) for word in command]


def test_the_page_on_kafka(follow, start, kafka):
    feed, run = commands("kafka")
    clicks = Partitions(kafka)
    predictions = Partitions(kafka)
    clicks_of(100, 1).to_parquet("clicks.parquet")
    assert "100 events" in follow(with_topics(feed, clicks=clicks.name))
    flags = with_topics(run[5:], predictions=predictions.name)
    start(clicks, base=flags).reaches("predicted", 100).stop()
    assert len(predictions.rows()) == 100


def test_the_page_on_scores(follow):
    clicks_of(3000, 9).assign(old_ctr=0.3).to_csv("clicks.csv", index=False)
    printed = follow(*commands("scores"))
    (shown,) = blocks("scores", "")
    assert re.sub(r"\d+", "0", shown) in re.sub(r"\d+", "0", printed)


def test_the_page_on_files(follow):
    air_quality(Path("AirQualityUCI.csv"))
    assert "720 predicted" in follow(*commands("files"))


def test_the_pages_on_time_and_on_models(follow, flights):
    flights[:3000].to_parquet("flights.parquet")
    rides(20).to_csv("rides.csv", index=False)
    clicks, labels, _ = conversions(3000, 9, 0.05)
    log = clicks.merge(labels, how="left").fillna({"y": 0}).drop(columns="id")
    names = {"ts": "click_time", "known": "attributed_time", "y": "is_attributed"}
    log.rename(columns=names).to_csv("clicks.csv", index=False)
    flown, converted, compared, crossed = map(follow, commands("time") + commands("model"))
    assert "480 predicted" in follow(*commands("guards"))
    assert "3,000 predicted" in flown
    assert "calendar" in compared
    assert "480 predicted" in crossed
    assert "3,000 predicted" in converted
    assert Results(Path("conversions")).counts["learned"] > 2500


def test_the_pages_on_large_networks_and_on_onnx(follow):
    frame = clicks_of(400, 2)
    frame[:300].to_csv("clicks.csv", index=False)
    (wide,) = commands("gpu")
    assert "Device: " in follow(wide)
    settings = ["--time", "ts", "--target", "clicked", "--period", "1d", "--micro-batch", "1h"]
    follow(["run", "--input", "clicks.csv", "--output", "out", *settings, "--model", "fmlp"])
    frame[300:].to_csv("clicks.csv", index=False)
    for command in commands("onnx"):
        follow(command)
    exported, followed = (Client(path) for path in ("model.onnx", "out/model.onnx"))
    assert int(followed.metadata["model_version"]) > int(exported.metadata["model_version"])

    page = {}
    exec(*blocks("onnx", "python"), page)
    case = json.loads(exported.metadata["test_tokens"])[0]
    assert page["token"](case["column"], case["value"]) == int(case["token"])


def test_each_box_of_the_picture_is_a_class_in_its_folder():
    rows = blocks("architecture", "")[0].splitlines()
    boxes = [
        (name[1], below[name.start(1) :].split()[0])
        for above, below in itertools.pairwise(rows)
        for name in re.finditer(r"│ ([A-Z]\w+) ", above)
    ]
    assert len(boxes) == 12
    for name, folder in boxes:
        files = (ROOT / folder if folder == "models/" else ROOT / "operators" / folder).glob("*.py")
        assert any(re.search(rf"^class {name}\b", file.read_text(), re.M) for file in files), name


def test_the_library_page(tmp_path):
    (tmp_path / "page.py").write_text("\n".join(blocks("library", "python")))
    assert "model_version" in call(sys.executable, "page.py", cwd=tmp_path)


def run_until_predicted(words, folder, count):
    """A Python program on DirectRunner, which is then killed."""
    command = [sys.executable, *words, f"--prism_location={prism_program()}"]
    with psutil.Popen(command, cwd=folder.parent) as program:
        try:
            until(lambda: progress_in(folder, "predicted") >= count or program.poll() is not None)
        finally:
            for process in [*program.children(), program]:
                process.kill()
    assert len(Results(folder).predictions) == count


def test_the_readmes_pipeline(broker, tmp_path):
    topic = Topic()
    topic.send(clicks_of(300, 1).replace({"site": {"north": "test"}}))
    (program,) = blocks("README", "python")
    program = program.replace("projects/P/subscriptions/clicks", topic.subscription)
    (tmp_path / "readme.py").write_text(program)
    run_until_predicted(["readme.py"], tmp_path / "out", (clicks_of(300, 1).site != "north").sum())


def test_the_operators_page_from_a_file_to_a_subscription(follow, broker, tmp_path):
    Path("clicks.py").write_text(blocks("operator", "python")[0])
    lines = blocks("operator", "sh")[0].splitlines()
    on_file, live, report = (shlex.split(line, comments=True)[1:] for line in lines)
    frame = clicks_of(400, 2)
    frame[:200].to_parquet("history.parquet")
    call(sys.executable, *on_file, f"--prism_location={prism_program()}", cwd=tmp_path)
    topic = Topic()
    topic.send(frame[200:])
    run_until_predicted([live[0], topic.subscription, live[2]], tmp_path / "out", 400)
    follow(report)
    assert Path("out/report.html").exists()


def test_the_operators_page_on_labels_and_on_transforms_of_your_own(tmp_path, capsys):
    page = {"__name__": "page"}
    exec("\n".join(blocks("operator", "python")[:3]), page)
    frame = clicks_of(60, 1)
    clicks = tmp_path / "clicks.parquet"
    frame.drop(columns="clicked").to_parquet(clicks)
    labels = frame[["id", "clicked"]].assign(label_time=frame.ts).dropna()
    conversions = tmp_path / "conversions.parquet"
    labels.to_parquet(conversions)
    with beam.Pipeline(FnApiRunner()) as pipeline:
        result = page["learn_conversions"](pipeline, clicks, conversions)
        page["print_mean_predictions"](result, str(tmp_path / "saved"))
    assert len(capsys.readouterr().out.splitlines()) == frame.ts.nunique()
    assert Learner.load(tmp_path / "saved").summary()["labels"]["joined"] >= len(labels) - 2


def test_the_operators_unit_test_and_its_yaml(tmp_path):
    program, *_, unit_test = blocks("operator", "python")
    (tmp_path / "clicks.py").write_text(program)
    (tmp_path / "test_clicks.py").write_text(unit_test)
    assert "1 passed" in call(sys.executable, "-m", "pytest", cwd=tmp_path)
    (tmp_path / "clicks.yaml").write_text(*blocks("operator", "yaml"))
    clicks_of(60, 1).to_parquet(tmp_path / "history.parquet")
    _, *words = shlex.split(blocks("operator", "sh")[1])
    call(sys.executable, *words, *IN_PROCESS, cwd=tmp_path)
    assert Results(tmp_path / "from-yaml").counts["predicted"] == 60


def test_the_pages_on_live_jobs_and_on_pubsub(follow, start, flights, tmp_path):
    history, resumed, _, add_feature, feed_flights = commands("live")
    feed, run = commands("pubsub")
    frame = events(400).rename(columns={"y": "clicked", "shop": "site", "c": "ad"})
    clicks = Topic()
    predictions = Topic()

    Path("history").mkdir()
    frame[:200].to_parquet("history/1.parquet")
    follow(history)

    frame[200:300].to_parquet("clicks.parquet")
    assert "100 events" in follow(with_topics(feed, clicks=clicks.name))
    flags = with_topics(run[5:], predictions=predictions.name)
    job = start(clicks, *resumed[5:], base=flags, output=tmp_path / "out")
    job.reaches("predicted", 300).stop()
    assert {row["id"] for row in predictions.rows()} == set(frame.id[200:300])

    frame[300:].assign(device="phone").to_parquet("rest.parquet")
    add_feature = [word.replace("$SOURCE", "rest.parquet") for word in add_feature]
    assert "100 predicted" in follow(add_feature)

    flights.sort_values("scheduled")[:3].to_parquet("flights.parquet")
    feed_flights = [word.replace("$", "projects/P/topics/") for word in feed_flights]
    assert "3 events" in follow(feed_flights)


def test_the_page_on_clicks(follow, start, broker, tmp_path):
    backfill, feed, live, serve, spoil, report, pinned, again = (
        [word for word in command if word != "&"] for command in commands("clicks")
    )
    exec(*blocks("clicks", "python"), {})
    body = re.search(r"curl -d '(.*)' localhost:8080(\S+)", PAGES["clicks"].read_text())

    def rate(server):
        return server.ask(body[2], body[1].encode())[1]["predictions"][0]["prediction"]

    def job_of(command, *more):
        source = SimpleNamespace(subscription=command[2])
        flags = [*command[5:], *more]
        return start(source, *flags, base=(), output=tmp_path / command[4], port=broker.kind)

    follow(backfill)
    follow(feed)
    port = free_port()
    job = job_of(live, "--metrics-port", port).reaches("learned", 114_600)
    with Server(*serve[2:]) as server:
        assert rate(server) == pytest.approx(0.05, abs=0.02)
        follow(spoil)
        job.says(blocks("clicks", "")[0].strip()).reaches("learned", 115_200)
        until(lambda: metric(port, "fourier_beam_incidents"))
        until(lambda: server.metric("fourier_beam_model_version") == 768)
        assert job.stop().summary["alarms_by_kind"]["label_rate"] == 1
    listed = re.findall(r"(\S+) has events up to (\S+)", follow(report))
    good = next(f"out/checkpoints/{name}" for name, end in listed if end < "2024-01-08T23")
    with Server(*(word.replace("$GOOD", good) for word in pinned[2:])) as server:
        assert rate(server) == pytest.approx(0.05, abs=0.02)
    job = job_of([word.replace("$GOOD", good) for word in again]).says("listening")
    follow(spoil)
    job.reaches("withheld", 600).stop()


def test_the_page_on_a_challenger(follow):
    champion, challenger, resumed, compare, serve = commands("challenger")
    exec(*blocks("challenger", "python"), {})
    follow(champion)
    assert "old_score" in follow(challenger)
    follow(resumed)
    assert re.sub(r"\d+", "0", follow(compare)) == re.sub(r"\d+", "0", *blocks("challenger", ""))
    keys = json.loads(follow([*compare, "--json"]))
    assert [key for key in keys if f"`{key}`" not in PAGES["challenger"].read_text()] == []

    body = re.search(r"curl -d '(.*)' \\\s+localhost:8080(\S+)", PAGES["challenger"].read_text())
    with Server(*serve[2:-1]) as server:
        routes = (body[2].replace("challenger", "champion"), body[2])
        old, new = (server.ask(route, body[1].encode())[1] for route in routes)
    assert old["model_id"] != new["model_id"]
    assert old["predictions"][0]["prediction"] < 0.3 < new["predictions"][0]["prediction"]


def test_the_page_on_deploying(follow, tmp_path):
    need("java", "mvn")
    _, on_kafka, embedded, on_kubernetes, *to_dataflow = commands("deploying")
    shutil.copytree(ROOT / "templates", "templates", ignore=shutil.ignore_patterns("target"))
    for command in to_dataflow:
        assert "gcloud dataflow flex-template run" in follow(command)
    for command in (on_kafka, on_kubernetes):
        arguments, rest = build_parser().parse_known_args(command)
        assert given_settings(arguments)[0].resume
    assert beam_options(rest).get_all_options()["environment_config"] == "localhost:50000"
    Path("templates/flink/target").mkdir()
    Path("templates/flink/target/flink-job-server.jar").symlink_to(flink_jar())
    names = {"y": "clicked", "shop": "site", "c": "ad", "x": "bid"}
    events(300).rename(columns=names).to_parquet("clicks.parquet")
    paths = ["--input", "clicks.parquet", "--output", "out"]
    assert "300 predicted" in call(sys.executable, "-m", "fourier_beam", *embedded, *paths)


def test_the_reference_has_every_flag():
    page = PAGES["reference"].read_text()
    assert [flag(name) for name in FIELDS if f"`{flag(name)}`" not in page] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README"].read_text()
    assert [page.name for page in ROOT.glob("docs/*.md") if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize("page", PAGES.values(), ids=PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]
