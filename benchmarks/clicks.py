"""Generated click logs whose structure is known, and LightGBM with counts made by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.streams import Stream

DAY = 86_400


def _times(seconds: np.ndarray) -> pd.Series:
    return pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(seconds, unit="s"))


def planted(
    rank: int = 4, useless: int = 0, size: int = 1_000_000, seed: int = 0, values: int = 500
) -> Stream:
    """Users and items whose factors interact, and `useless` columns that mean nothing.

    The frame also has the true probability in `oracle`.
    """
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(0, 14 * DAY, size))
    user, item = rng.integers(0, values, (2, size))
    biases, factors = rng.normal(0, 0.3, (2, values)), rng.normal(size=(2, values, rank))
    product = (factors[0, user] * factors[1, item]).sum(axis=1) / np.sqrt(rank)
    cycle = 0.5 * np.sin(2 * np.pi * seconds / DAY)
    oracle = expit(-2.5 + biases[0, user] + biases[1, item] + product + cycle)
    columns = {"user": user, "item": item}
    for number, count in enumerate(np.resize([500, 10, 5000, 50], useless)):
        columns[f"noise{number}"] = rng.integers(0, count, size)
    frame = pd.DataFrame(columns).assign(t=_times(seconds), oracle=oracle)
    frame["y"] = (rng.random(size) < oracle).astype(float)
    name = f"planted, rank {rank}" + f", {useless} useless columns" * bool(useless)
    return Stream(name, frame, "binary", "5m", (), tuple(columns))


def additive(stream: Stream) -> np.ndarray:
    """The best model of a planted stream with no interaction, fitted to its true probabilities."""
    frame = stream.frame
    groups = [
        frame.user.to_numpy(),
        frame.item.to_numpy(),
        frame.t.dt.hour * 60 + frame.t.dt.minute,
    ]
    logit = np.full(len(frame), -2.0)
    for group in groups * 10:
        chance = expit(logit)
        step = np.bincount(group, frame.oracle - chance) / np.bincount(group, chance * (1 - chance))
        logit += step[group]
    return expit(logit)


def intricate(size: int = 1_000_000, seed: int = 0) -> Stream:
    """A log with much to learn: the logit is a sum of 300 products of two features' thresholds.

    The features are 16 numbers, and 4 hidden traits each of the user and the item.
    """
    rng = np.random.default_rng(seed)
    seconds = np.sort(rng.integers(0, 14 * DAY, size))
    numbers = rng.normal(size=(size, 16))
    user, item = rng.integers(0, 200, (2, size))
    user_traits, item_traits = rng.normal(size=(2, 200, 4))
    features = np.hstack([numbers, user_traits[user], item_traits[item]]).T.copy()
    logit = -2 + 0.5 * np.sin(2 * np.pi * seconds / DAY)
    for _ in range(300):
        pair = features[rng.choice(len(features), 2, replace=False)]
        thresholds = rng.normal(0, 0.7, (2, 1))
        logit += rng.normal(0, 0.15) * np.tanh(2 * (pair - thresholds)).prod(axis=0)
    names = [f"n{number}" for number in range(16)]
    frame = pd.DataFrame(numbers, columns=names).assign(user=user, item=item, t=_times(seconds))
    frame["y"] = (rng.random(size) < expit(logit)).astype(float)
    return Stream("intricate", frame, "binary", "5m", tuple(names), ("user", "item"))


def flat(size: int = 500_000) -> Stream:
    """Two weeks in which every ad on every site is clicked once in a hundred."""
    rng = np.random.default_rng(0)
    columns = {"ad": rng.integers(0, 200, size), "site": rng.integers(0, 20, size)}
    frame = pd.DataFrame(columns).assign(t=_times(np.sort(rng.integers(0, 14 * DAY, size))))
    frame["y"] = (rng.random(size) < 0.01).astype(float)
    return Stream("flat", frame, "binary", "15m", (), tuple(columns))


def news(seed: int = 0, lifetime: float = 8.0, visits: int = 52_000) -> Stream:
    """Two weeks of a news site, whose articles are born and fade within `lifetime` hours or so.

    A visit shows a list and clicks once. Editors show good articles more, readers tire of old ones,
    and each reader leans to some topics.
    """
    rng, articles, users = np.random.default_rng(seed), 3_700, 1_900
    hours = rng.uniform(0, 14 * 24, 2 * visits)
    hours = np.sort(hours[rng.random(len(hours)) < 0.5 - 0.4 * np.cos(np.pi * (hours - 3) / 12)])
    born, quality = rng.uniform(-48, 14 * 24, articles), rng.normal(0, 0.6, articles)
    life = lifetime * rng.lognormal(0, 0.7, articles)
    exposure = np.exp(quality + rng.normal(0, 0.8, articles))
    topic, taste = rng.integers(0, 12, articles), rng.normal(0, 0.4, (users, 12))
    habit = rng.lognormal(0, 1, users)
    visitor = rng.choice(users, len(hours), p=habit / habit.sum())
    length = np.minimum(5 + rng.geometric(0.16, len(hours)) - 1, 60)
    visit = np.repeat(np.arange(len(hours)), length)
    article, quarter = np.empty(len(visit), int), (hours[visit] * 4).astype(int)
    for own in np.unique(quarter):
        age = own / 4 - born
        shown = exposure * (age > 0) * (np.exp(-np.abs(age) / life) + 0.01)
        here = quarter == own
        article[here] = rng.choice(articles, here.sum(), p=shown / shown.sum())
    worn = np.log1p((hours[visit] - born[article]) / life[article] * 4)
    appeal = np.exp(quality[article] - 0.7 * worn + taste[visitor[visit], topic[article]])
    chance = appeal / np.bincount(visit, appeal)[visit]
    frame = pd.DataFrame({"user": visitor[visit], "article": article, "topic": topic[article]})
    frame = frame.assign(t=_times((hours[visit] * 3600).astype(int)), length=length[visit])
    frame["y"] = (rng.random(len(frame)) < chance).astype(float)
    stream = Stream("news", frame, "binary", "5m", ("length",), ("user", "article", "topic"))
    return replace(stream, name=f"news, articles last {lifetime:g} hours")


def counts_by_hand(stream: Stream) -> pd.DataFrame:
    """An article's age, and its fading views and click rate, as earlier micro-batches tell them."""
    frame = stream.frame
    batch = ((frame.t - frame.t.min().floor("D")) // pd.Timedelta("5min")).to_numpy()
    article, clicks = frame.article.to_numpy(), frame.y.to_numpy()
    found = {"age": batch - pd.Series(batch).groupby(article).transform("min").to_numpy()}
    edges = np.searchsorted(batch, np.arange(batch.max() + 2))
    for hours in (1, 6):
        sums, own = np.zeros((2, article.max() + 1)), np.empty((2, len(frame)))
        for rows in map(slice, edges, edges[1:]):
            own[:, rows] = sums[:, article[rows]]
            sums *= np.exp(-1 / (12 * hours))
            np.add.at(sums[0], article[rows], 1)
            np.add.at(sums[1], article[rows], clicks[rows])
        found |= {f"views{hours}": own[0], f"rate{hours}": (own[1] + 0.9) / (own[0] + 10)}
    return pd.DataFrame(found).assign(length=np.log(frame.length), hour=frame.t.dt.hour)


def daily_lightgbm(stream: Stream) -> np.ndarray:
    """Refitted each midnight on all earlier days. The first day has no predictions."""
    import lightgbm

    frame, found = stream.frame, np.full(len(stream.frame), np.nan)
    inputs = counts_by_hand(stream).assign(topic=frame.topic.astype("category"))
    day = (frame.t - frame.t.min().floor("D")).dt.days
    settings = {"objective": "binary", "learning_rate": 0.05, "num_leaves": 15, "verbose": -1}
    for today in range(1, day.max() + 1):
        past = lightgbm.Dataset(inputs[day < today], frame.y[day < today])
        model = lightgbm.train(settings | {"min_data_in_leaf": 100}, past, 150)
        found[day == today] = model.predict(inputs[day == today])
    return found
