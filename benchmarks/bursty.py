"""Generated logs with no fault in them, whose rows are far from independent."""

import numpy as np
import pandas as pd

from benchmarks.streams import Stream

_START = pd.Timestamp("2024-01-01")
_DAY = 86_400  # Seconds.

# Traffic in each hour of a day, relative to the busiest.
_NEWS_HOURS = (
    *(0.18, 0.08, 0.04, 0.03, 0.04, 0.15, 0.55, 0.95, 0.9, 0.8, 0.8, 0.85),
    *(0.9, 0.8, 0.8, 0.85, 0.85, 0.8, 0.85, 0.95, 1.0, 1.0, 0.8, 0.45),
)
_FILM_HOURS = (
    *(0.8, 0.6, 0.5, 0.4, 0.3, 0.15, 0.1, 0.1, 0.15, 0.3, 0.4, 0.5),
    *(0.6, 0.7, 0.8, 0.9, 1.0, 1.0, 0.9, 0.9, 1.0, 1.0, 0.9, 0.9),
)


def _arrivals(
    rng: np.random.Generator, count: int, hours: tuple[float, ...], days: np.ndarray
) -> np.ndarray:
    """Sorted seconds. `hours` and `days` give the relative traffic of each hour and each day."""
    traffic = np.outer(days, hours).ravel()
    hour = rng.choice(len(traffic), count, p=traffic / traffic.sum())
    return np.sort((hour + rng.random(count)) * 3_600)


def _draw(rng: np.random.Generator, weights: np.ndarray, count: int) -> np.ndarray:
    return rng.choice(len(weights), count, p=weights / weights.sum())


def _places_in_runs(lengths: np.ndarray) -> np.ndarray:
    """For lengths 2 and 3: 0, 1, 0, 1, 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _in_time_order(seconds: np.ndarray, days: int, columns: dict[str, np.ndarray]) -> pd.DataFrame:
    times = _START + pd.to_timedelta(seconds.astype(int), unit="s")
    frame = pd.DataFrame({"t": times} | columns)[seconds < days * _DAY]
    return frame.sort_values("t", kind="stable", ignore_index=True)


def news(days: int = 14, requests_a_day: int = 3_600, seed: int = 0) -> Stream:
    """A news site. A request shows about a dozen articles, and one of them is clicked.

    A visit makes several requests within minutes. Nights are quiet, a tenth of the visits are by
    strangers, and a new article may at once be in nearly every request.
    """
    rng = np.random.default_rng(seed)
    visit_count = days * requests_a_day // 2
    visit_starts = _arrivals(rng, visit_count, _NEWS_HOURS, rng.lognormal(0, 0.1, days))
    regulars = requests_a_day // 2
    visitors = _draw(rng, rng.lognormal(0, 1.2, regulars), visit_count)
    is_stranger = rng.random(visit_count) < 0.1
    visitors[is_stranger] = regulars + np.arange(is_stranger.sum())

    requests_in_visit = np.ceil(rng.lognormal(0.1, 0.8, visit_count)).astype(int)
    visit = np.repeat(np.arange(visit_count), requests_in_visit)
    pause = rng.uniform(30, 120, visit_count)[visit]
    request_times = visit_starts[visit] + pause * _places_in_runs(requests_in_visit)
    rows_in_request = np.minimum(5 + rng.lognormal(1.35, 1.1, len(visit)).astype(int), 100)

    request = np.repeat(np.arange(len(visit)), rows_in_request)
    user = visitors[visit][request]
    article, ages, appeal = _articles_shown(rng, request_times[request], days)
    section = rng.integers(0, 20, article.max() + 1)[article]
    taste = rng.normal(0, 0.7, (user.max() + 1, 20))[user, section]
    liking = pd.Series(appeal + taste - 0.2 * np.log1p(ages) + rng.gumbel(size=len(request)))
    is_clicked = liking == liking.groupby(request).transform("max")

    is_logged_in = rng.random(user.max() + 1) < 0.15
    columns = {
        "request": request,
        "user": user,
        "article": article,
        "section": section,
        "device": rng.integers(0, 3, user.max() + 1)[user],
        "gender": np.where(is_logged_in[user], np.array(["f", "m"])[user % 2], None),
        "hours_old": ages,
        "user_age": np.where(is_logged_in[user], 20 + user % 50, np.nan),
        "y": is_clicked.to_numpy(float),
    }
    frame = _in_time_order(request_times[request], days, columns)
    categorical = ("user", "article", "section", "device", "gender")
    return Stream("made: news", frame, "binary", "5m", ("hours_old", "user_age"), categorical)


def _articles_shown(
    rng: np.random.Generator, seconds: np.ndarray, days: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For rows at those times: an article, its age in hours, and how much it appeals."""
    lead_days = 2  # Some articles are older than the log.
    count = 150 * (days + lead_days)
    published = _arrivals(rng, count, _NEWS_HOURS, np.ones(days + lead_days)) - lead_days * _DAY
    prominence = rng.lognormal(0, 1.5, count)

    articles = np.empty(len(seconds), int)
    minutes = pd.Series(seconds // 60 * 60)
    for minute, rows in minutes.groupby(minutes).indices.items():
        hours_old = (minute - published[published <= minute]) / 3_600
        freshness = np.exp(-hours_old / 2) + 0.02 * np.exp(-hours_old / 48)
        articles[rows] = _draw(rng, prominence[: len(hours_old)] * freshness, len(rows))
    appeal = rng.normal(0, 0.6, count)
    return articles, (seconds - published[articles]) / 3_600, appeal[articles]


def ratings(weeks: int = 30, raters_a_week: int = 32, seed: int = 0, stars: bool = False) -> Stream:
    """People rate films. The label is the stars, or else whether there are four or five.

    A newcomer rates 20 to 700 films in one sitting, a page at a time, and some come back for a few
    more. Each person and each sitting is kind or harsh. For hours on end nobody is there.
    """
    rng = np.random.default_rng(seed)
    days = 7 * weeks
    rater_count = weeks * raters_a_week
    publicity = np.repeat(rng.lognormal(0, 0.5, weeks), 7) * rng.lognormal(0, 0.3, days)
    first_sittings = _arrivals(rng, rater_count, _FILM_HOURS, publicity)
    first_sizes = np.minimum(20 + rng.lognormal(3.5, 1.15, rater_count), 700)

    returner = _draw(rng, rng.lognormal(0, 1.5, rater_count), 2 * rater_count)
    days_later = np.ceil(rng.exponential(25, len(returner)))
    days_later += rng.normal(0, 0.1, len(returner))  # At about the same time of day.
    later_sittings = first_sittings[returner] + days_later * _DAY
    later_sizes = np.minimum(1 + rng.lognormal(1.3, 1.5, len(returner)), 400)

    sitting_starts = np.append(first_sittings, later_sittings)
    sizes = np.append(first_sizes, later_sizes).astype(int)
    sitting = np.repeat(np.arange(len(sizes)), sizes)
    user = np.append(np.arange(rater_count), returner)[sitting]
    page = _places_in_runs(sizes) // rng.integers(2, 9, len(sizes))[sitting]
    seconds = sitting_starts[sitting] + page * rng.lognormal(3.8, 0.5, len(sizes))[sitting]

    film_count = 1_700
    film = _draw(rng, rng.lognormal(0, 1.4, film_count), len(sitting))
    kindness = rng.normal(0, 0.42, rater_count)[user] + rng.normal(0, 0.2, len(sizes))[sitting]
    quality = rng.normal(0, 0.45, film_count)[film]
    noise = rng.normal(0, 1, len(sitting)) * rng.lognormal(-0.12, 0.2, rater_count)[user]
    given = np.clip(np.round(3.6 + kindness + quality + noise), 1, 5)

    columns = {
        "user": user,
        "film": film,
        "genre": rng.integers(0, 18, film_count)[film],
        "job": _draw(rng, rng.lognormal(0, 1, 21), rater_count)[user],
        "postcode": rng.integers(0, 3 * rater_count, rater_count)[user],
        "age": _ages(rng, rater_count)[user],
        "year": rng.integers(1930, 1999, film_count)[film].astype(float),
        "y": given if stars else 1.0 * (given >= 4),
    }
    frame = _in_time_order(seconds, days, columns)
    name = "made: ratings, stars" if stars else "made: ratings, liked"
    task = "regression" if stars else "binary"
    categorical = ("user", "film", "genre", "job", "postcode")
    return Stream(name, frame, task, "5m", ("year", "age"), categorical)


def _ages(rng: np.random.Generator, people: int) -> np.ndarray:
    """One person in twenty does not tell."""
    return np.where(rng.random(people) < 0.05, np.nan, 15 + np.arange(people) % 50)
