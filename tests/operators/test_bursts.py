"""Guards on logs whose rows come in bursts: few false alarms, and faults still caught at once."""

import functools

import numpy as np
import pandas as pd
import pytest

from benchmarks.bursty import news, ratings
from fourier_beam import Learner, Spec
from fourier_beam.operators.learning.shard import Shard

NOON = pd.Timestamp("2024-01-05 12:00")
HOUR = pd.Timedelta("1h")
DAY = pd.Timedelta("1D")


@functools.cache
def news_site():
    return news(days=5, requests_a_day=2_500, seed=11)


def learner_of(stream, **changes):
    settings = {
        "task": stream.task,
        "micro_batch": "5m",
        "numeric": stream.numeric,
        "categorical": stream.categorical,
    }
    return Learner(Spec(time="t", target="y", period="1d,7d", **settings | changes))


def alarms_of(learner):
    """Each as its time, kind and column."""
    return [
        (pd.Timestamp(entry["start"]).tz_localize(None), entry["kind"], entry["column"])
        for entry in learner.summary()["alarms"]
    ]


def guard_arrays(learner):
    (shard,) = learner._driver.shards
    return {name: shard.state[name] for name in shard.guard.array_names}


@pytest.mark.parametrize(
    "changes",
    [{}, {"categorical": ("article",)}, {"categorical": ("article",), "group": "request"}],
    ids=["by user", "by time", "by group"],
)
def test_a_news_site_raises_none(changes):
    learner = learner_of(news_site(), micro_batch="1m", **changes)
    learner.learn(news_site().frame)
    assert alarms_of(learner) == []


@pytest.mark.parametrize("stars", [False, True])
def test_sittings_raise_at_most_one_a_week(stars):
    stream = ratings(weeks=12, seed=12, stars=stars)
    learner = learner_of(stream)
    learner.learn(stream.frame)
    assert len(alarms_of(learner)) <= 12


@pytest.fixture(scope="module")
def morning(tmp_path_factory):
    """The checkpoint of a learner that has had the news until noon."""
    frame = news_site().frame
    learner = learner_of(news_site())
    learner.learn(frame[frame.t < NOON])
    folder = tmp_path_factory.mktemp("morning")
    learner.save(folder)
    return folder


def afternoon():
    frame = news_site().frame
    return frame[frame.t.between(NOON, NOON + 2 * HOUR)]


@pytest.mark.parametrize(
    ("column", "spoil", "kind"),
    [
        ("y", lambda y: 1 - y, "label_rate"),
        ("hours_old", lambda hours: np.nan, "missing"),
        ("user", lambda user: None, "missing"),
        ("article", lambda article: article + 10**6, "unseen"),
        ("device", lambda device: device + 10, "unseen"),
        ("article", lambda article: -1, "unseen"),
    ],
)
def test_a_fault_is_still_caught_in_its_first_micro_batch(morning, column, spoil, kind):
    learner = Learner.load(morning)
    learner.learn(afternoon().assign(**{column: spoil(afternoon()[column])}))
    assert (NOON, kind, column) in alarms_of(learner)


def test_an_outage_is_not_taken_for_a_lull(morning):
    learner = Learner.load(morning)
    learner.learn(afternoon()[afternoon().t > NOON + HOUR])
    (start,) = [start for start, kind, _ in alarms_of(learner) if kind == "event_volume"]
    assert NOON <= start < NOON + HOUR


def test_a_new_article_in_most_rows_is_one_piece_of_evidence(morning):
    frame = afternoon()
    learner = Learner.load(morning)
    learner.learn(frame.assign(article=frame.article.where(frame.index % 5 == 0, -1)))
    assert alarms_of(learner) == []


def test_a_request_full_of_old_articles_is_one_piece_of_evidence():
    frame = news_site().frame
    from_archive = frame.request % 30 == 0
    learner = learner_of(news_site())
    learner.learn(frame.assign(article=frame.article.mask(from_archive, 10**6 + frame.index)))
    assert alarms_of(learner) == []


@pytest.mark.parametrize("changes", [{}, {"key": "device", "label_delay": "20m"}])
def test_what_the_guard_learns_does_not_depend_on_cuts_or_resumes(changes, tmp_path):
    stream = news(days=2, requests_a_day=800, seed=13)
    changes = changes | {"categorical": ("user", "article"), "group": "request", "shards": 1}
    whole = learner_of(stream, **changes)
    whole.learn(stream.frame)

    cuts = np.sort(np.random.default_rng(0).integers(0, len(stream.frame), 8))
    learner = learner_of(stream, **changes)
    for first, last in zip([0, *cuts], [*cuts, None], strict=True):
        learner.learn(stream.frame[first:last])
        learner.save(tmp_path)
        learner = Learner.load(tmp_path)
    np.testing.assert_equal(guard_arrays(learner), guard_arrays(whole))


def test_a_guard_from_before_bursts_goes_on_and_learns_of_them():
    stream = ratings(weeks=12, seed=14)
    frame = stream.frame
    is_early = frame.t < frame.t[0] + 14 * DAY
    learner = learner_of(stream)
    learner.learn(frame[is_early])

    snapshot = learner._driver.shards[0].snapshot()
    older = {
        name: array
        for name, array in snapshot.arrays.items()
        if not name.startswith(("guard/burst", "guard/group", "guard/unseen", "guard/streaks"))
    }
    learner._driver = type(learner._driver)([Shard.restored(snapshot._replace(arrays=older))])
    learner.learn(frame[~is_early])
    assert learner.summary()["incidents"] <= 12


def gaps_in_a_feature(rows_in_gap):
    """Twenty days of 40 rows an hour. Each day from the third, x is missing in some hour."""
    times = pd.date_range("2024-01-01", periods=20 * 24 * 40, freq="90s")
    rng = np.random.default_rng(0)
    x = np.where(rng.random(len(times)) < 0.02, np.nan, 1.0)
    for day in range(2, 20):
        first = (day * 24 + 7 * day % 24) * 40
        x[first : first + rows_in_gap] = np.nan
    frame = pd.DataFrame({"t": times, "x": x, "y": rng.integers(0, 2, len(times))})
    spec = Spec(time="t", target="y", period="1d", micro_batch="1h", task="binary", numeric="x")
    learner = Learner(spec)
    learner.learn(frame)
    return learner.summary()["alarms_by_kind"]["missing"]


def test_a_check_tires_of_narrow_alarms_but_not_of_gross_ones():
    assert gaps_in_a_feature(rows_in_gap=16) <= 4
    assert gaps_in_a_feature(rows_in_gap=40) == 18
