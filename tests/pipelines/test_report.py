"""report.html in Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from fourier_beam import Learner
from fourier_beam.pipelines.report.shapes import period_shapes
from fourier_beam.pipelines.report.words import number
from tests.helpers import FLAGS, TASKS, events, flags, spec
from tests.operators.test_guard import flipped
from tests.panels import DAILY, DAYS, FORECASTING, long, panel
from tests.servers.fixtures import need

FRAME = events(4000, days=28)
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def show(browser):
    """Opens a report offline, and fails if it asks for anything else or logs an error."""
    context = browser.new_context(offline=True)
    page, requests, errors = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))

    def visit(folder):
        page.goto((folder / "report.html").as_uri())
        return page

    yield visit
    context.close()
    assert len(requests) == 1
    assert not errors


def test_it_shows_the_verdict_the_charts_and_the_rejected_rows(run, show):
    frame = FRAME.assign(w=FRAME.w.where(FRAME.id >= 7, -1))
    results = run(frame, "--weight", "w", "--label-delay", "3h", "--compare", "online,calendar")
    page = show(results.folder)
    gain = results.summary["periodic_gain"]["gain"]
    assert page.inner_text("#verdict").startswith(f"The cycle helps: log loss is {gain:.1%} lower")
    assert "3h to 4h ahead" in page.inner_text("#horizon")
    assert page.locator("figure h2").all_inner_texts() == [
        "Gain over time",
        "Log loss over time",
        "Calibration",
        "Recent log loss",
        "Recent mean of y",
        "The shape of the day",
        "The shape of the week",
        "Energy per harmonic",
    ]
    assert page.locator(".legend").nth(1).locator("span").all_inner_texts() == [
        "default",
        "online",
        "calendar",
        "no-time",
    ]
    assert page.locator("#rejected td").all_inner_texts() == ["w is a negative weight", "7"]

    # The stream's logit is a sine of the day, which peaks at 06:00.
    learned = page.locator("figure").nth(5).locator(".series path").last
    peak = learned.evaluate(
        """path => {
            const at = n => path.getPointAtLength(n / 199 * path.getTotalLength());
            const points = [...Array(200).keys()].map(at);
            const top = points.reduce((a, b) => a.y < b.y ? a : b);
            return 24 * (top.x - points[0].x) / (points[199].x - points[0].x);
        }"""
    )
    assert peak == pytest.approx(6, abs=2)
    bars = page.locator("figure").nth(7).locator(".series").last.locator("path")
    heights = bars.evaluate_all("bars => bars.map(bar => bar.getBBox().height)")
    assert heights[0] > 10 * max(heights[1:])


def test_an_alarm_is_listed_and_marked_at_its_hour(run, show):
    page = show(run(flipped(), "--micro-batch", "15m").folder)
    assert "2024-01-09 12:00\tthe rate of y is" in page.inner_text("#alarms")
    chart = page.locator("figure").nth(3)
    mark, line = (chart.locator(name).first.bounding_box() for name in (".alarm", ".series"))
    assert (mark["x"] - line["x"]) / line["width"] == pytest.approx(0.85, abs=0.02)
    assert page.locator("#importance tr").count() == 2


@pytest.mark.parametrize("task", TASKS)
def test_every_task_is_drawn_and_fits_a_phone(run, show, task):
    page = show(run(FRAME, *flags(TASKS[task]), "--key", "shop").folder)
    page.set_viewport_size({"width": 380, "height": 700})
    sizes = page.locator(".series").evaluate_all("all => all.map(one => one.getBBox().width)")
    assert len(sizes) == 17
    assert min(sizes) > 100
    assert "nan" not in page.content().lower()
    assert page.locator(".finding").first.inner_text().startswith("The model beats a constant")
    # It advises only flags that the task takes.
    assert ("--horizon" in page.inner_text("#horizon")) == (task not in ("binary", "multiclass"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_it_leads_with_the_rivals_and_says_when_one_wins(run, show):
    # What is clicked on one day is not on the next, and labels take a day.
    clicked = (FRAME.shop == "north") == (FRAME.ts.dt.day_of_year % 2 == 0)
    frame = FRAME.assign(y=clicked, live=np.where(clicked, 0.9, 0.1), shop=FRAME.shop.str.title())
    misled = ("--model", "online", "--label-delay", "1d", "--categorical", "shop")
    results = run(frame, "--baseline", "live", *misled)
    page = show(results.folder)
    first, second = page.locator(".finding.bad").all_inner_texts()
    assert first.startswith("The model loses to “live”: log loss is")
    assert second.startswith("The model does not beat a constant: log loss is")
    assert f"{first}\n{second}" in results.out
    assert page.locator("#baseline-scores tr").last.inner_text().startswith("live\t0.1054")
    assert "North" in page.inner_text("#segments")


def test_the_learned_shape_lies_at_the_level_of_the_labels():
    frame = events(6000, days=12)
    # The rate falls at the end, and the newest model with it.
    frame["y"] = frame.y.mask(frame.id > 4500, 0)
    learner = Learner(spec())
    learner.learn(frame)
    day, _ = period_shapes(learner.spec, learner._driver.shards)
    assert day.learned.mean() == pytest.approx(day.observed.mean(), rel=0.03)


def test_names_and_values_stay_text(run, show):
    name = "<img src=x onerror=alert(1)></title>{{ 7*7 }}[red]"
    kinds = FRAME.kind.replace("high", "</svg><script>alert(1)</script>").where(FRAME.id > 0, "odd")
    classes = "</svg><script>alert(1)</script>,low,mid"
    results = run(
        FRAME.assign(**{name: kinds}),
        "--target",
        name,
        "--task",
        "multiclass",
        "--classes",
        classes,
    )
    page = show(results.folder)
    assert page.inner_text("h1") == f"Predicting {name}"
    assert name in page.inner_text("#rejected")
    assert page.locator("img, script").count() == 0
    assert name in results.out


@pytest.mark.parametrize("frame", [FRAME[:1], FRAME[:50].assign(y=None)], ids=["one", "unlabelled"])
def test_the_command_writes_it_again_however_little_there_is(run, cli, show, frame):
    folder = run(frame, base=FLAGS).folder
    (folder / "report.html").unlink()
    assert cli("report", folder)[0] == 0
    assert "too little data" in show(folder).inner_text("#verdict")


def test_a_forecaster_s_report_has_its_series_leads_and_calendar(run, show):
    frame = panel(days=200).replace("s3", name := "<b>big</b>")
    results = run(frame, "--holidays", "NZ", base=flags(FORECASTING))
    page = show(results.folder)
    titles = page.locator("figure h2").all_inner_texts()
    assert titles[:6] == [name, "s2", "s1", "s0", "RMSE by lead", "Coverage by lead"]
    assert titles[-2:] == ["The shape of the week", "The shape of the year"]
    coming, past = (band.bounding_box() for band in page.locator(".band").all()[:2])
    assert past["x"] + past["width"] <= coming["x"] + 1
    assert past["width"] / coming["width"] == pytest.approx(14, rel=0.1)
    assert f"WAPE is {results.summary['forecast']['wape']:.1%}" in page.inner_text("#horizon")
    assert page.locator("#worst td").first.inner_text() == name
    assert "eve of a holiday" in page.inner_text("#holidays")
    assert "nan" not in page.content().lower()


def test_a_reader_chooses_among_the_largest_and_the_worst_series(run, show):
    sales = np.random.default_rng(0).poisson(np.arange(1, 31) * 100, (120, 30))
    sales[:, 0] = 3 * np.arange(120)  # Small, but a simple forecast has it exactly.
    results = run(long(DAYS[:120], sales), base=flags(FORECASTING | DAILY))
    page = show(results.folder)
    scores = results.summary["forecast"]
    assert f"on {scores['series_worse_than_baseline']} of 30" in page.inner_text("#series-lost")
    largest, _, behind = page.locator(".choices").all()
    assert largest.locator("label").all_inner_texts() == [str(shop) for shop in range(29, 21, -1)]
    assert page.locator("#series figure h2:visible").all_inner_texts() == ["29"]

    label = behind.locator("label").first
    label.click()
    assert page.locator("#series figure h2:visible").all_inner_texts() == [label.inner_text()]
    coming = Learner.load(results.folder).forecast().set_index("series").loc[label.inner_text()]
    first_row, *_, total = page.locator(".coming:visible tr").all_inner_texts()[1:]
    assert first_row.split("\t")[:2] == ["Tue 2022-05-03", number(coming.prediction.iloc[0])]
    assert total.split("\t")[:2] == ["In all", number(coming.prediction.sum())]


def test_a_model_of_events_draws_the_periods_of_the_calendar(run, show):
    titles = show(run(FRAME, "--period", "1mo,1y").folder).locator("figure h2").all_inner_texts()
    assert titles[-3:] == ["The shape of the month", "The shape of the year", "Energy per harmonic"]
