"""`context` and `rank` give what `predict` gives for the merged rows."""

import functools
import random
import tempfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.operators.events.plain_table import MOST_ROWS_ONE_BY_ONE as FEW
from fourier_beam.operators.events.wanted import wanted_by
from fourier_beam.operators.scoring.context import Context
from tests.helpers import TASKS, events, spec

pytestmark = pytest.mark.filterwarnings("ignore:.*null prediction")
FEATURES = {"numeric": "x,w", "categorical": "c,user.tier,item,tags"}
CASES = {
    **{name: FEATURES | task for name, task in TASKS.items()},
    "keys-text": FEATURES | {"key": "shop", "text": "words", "timezone": "Asia/Kolkata"},
    "no-id": FEATURES | {"id": None, "keep": "shop", "missing": "b,-9"},
    "crosses": FEATURES | {"cross": "user.tier:item,c:tags,shop:c:item", "missing": "e,-9"},
    "vectors": FEATURES
    | {"numeric": "x,v,w", "vector_length": "v=2", "id": None, "weight": "w", "missing": "-9"},
    "calendar": FEATURES | {"holidays": "US", "period": "1d,7d,1mo", "weight": "w"},
    "fmlp": FEATURES | {"model": "fmlp", "key": "shop"},
    "forecast": {"task": None, "target": "amount", "horizon": "1d", "series": "shop"},
    "date+hour": FEATURES | {"time": "date+hour"},
}
TIME = "2024-03-20T08:00"


@functools.cache
def scorer(case):
    frame = events(600)
    frame["words"] = frame.c + " " + frame.shop
    frame["user.tier"] = frame.kind
    frame["item"] = frame.visits
    frame["tags"] = [[first, last] for first, last in zip(frame.c, frame.c[::-1], strict=True)]
    frame["v"] = [[w, amount / 100] for w, amount in zip(frame.w, frame.amount, strict=True)]
    frame["date"] = frame.ts.dt.strftime("%Y-%m-%d")
    frame["hour"] = frame.ts.dt.hour
    learner = Learner(spec(**CASES[case]))
    learner.learn(frame)
    with tempfile.TemporaryDirectory() as folder:
        learner.save(folder)
        return Scorer.load(folder)


USUAL = {
    "ts": [TIME, "2024-07-04 19:30:00+01:00", 1_711_000_000],
    "date": ["2024-03-20", "2024-03-23"],
    "hour": [3, 20],
    "shop": ["north", "east", "new"],
    "x": [0.5, -1.25, 2, -9],
    "w": [0, 3],
    "v": [[1, 0.9], [3.0, 1.25], [-9, 1]],
    "c": ["a", "B", "e", "unseen"],
    "user.tier": ["low", "high"],
    "item": [0, 1, 2, 3, 40],
    "tags": [["a", "b"], ["c"], []],
    "words": ["a north", "B, east!", ""],
    "other": ["p", 4],
}
UNUSUAL = {
    "x": [None, float("nan"), True, "1.5"],
    "c": [None, float("nan"), " a", "É", "a\u200b", "3.0", 3, 2.5, True, "", "a\0b", ["a", "b"]],
    "v": [None, [], float("nan"), [None, 1.0], [True, float("nan")], "[1, 2]"],
    "item": [None, "2", 2.0, True, 2**70, -1],
    "tags": [None, "a", [1, None]],
    "words": [None, "é north", "a\u200bn north", float("nan"), 5],
    "shop": [None, " north", 7],
}


def request(rng):
    """A context and its candidates. Each field is in one of them, or now and then in both."""
    oddness = rng.choice([0, 0, 0.02, 0.2])

    def value(name):
        is_odd = name in UNUSUAL and rng.random() < oddness
        return rng.choice(UNUSUAL[name] if is_odd else USUAL[name])

    own = rng.sample(list(USUAL), rng.choice([0, 1, 3, 6, len(USUAL)]))
    context = {name: value(name) for name in USUAL if name not in own or rng.random() < 0.3}
    context["request"] = 7
    candidates = []
    for _ in range(rng.choice([1, 5, FEW + 1, FEW + 6])):
        may_be_absent = set(UNUSUAL) | set(context)
        names = [name for name in own if name not in may_be_absent or rng.random() >= oddness]
        candidates.append({name: value(name) for name in names})
    return context, candidates


def respelt(record, rng):
    """The same fields, perhaps nested or in capitals."""
    record = dict(record)
    if "user.tier" in record and rng.random() < 0.6:
        record["user"] = {"tier": record.pop("user.tier")}
    if "c" in record and rng.random() < 0.2:
        record["C"] = record.pop("c")
    return record


def expected_ranking(predictions, by="prediction"):
    scored = [index for index, row in enumerate(predictions) if row[by] is not None]
    unscored = [index for index, row in enumerate(predictions) if row[by] is None]
    order = sorted(scored, key=lambda index: -predictions[index][by]) + unscored
    return [(index, predictions[index]["prediction"]) for index in order]


def pairs(ranking):
    return [(entry["index"], entry["prediction"]) for entry in ranking]


@pytest.mark.parametrize("case", CASES)
def test_rank_and_context_equal_predict_on_the_merged_rows(case):
    model = scorer(case)
    by = "p_high" if model.spec.classes else "prediction"
    rng = random.Random(case)
    plain_sizes = []
    for _ in range(40):
        context, candidates = request(rng)
        # Only a list is tried as plain rows, so a tuple is scored as a table.
        expected = model.predict(tuple(context | candidate for candidate in candidates))
        if rng.random() < 0.3:
            context = respelt(context, rng)
            seeds = rng.choice([[rng.random()] * len(candidates), range(len(candidates))])
            candidates = list(map(respelt, candidates, map(random.Random, seeds)))
        assert model.predict(candidates, context) == expected
        top_k = rng.choice([1, 3, 10, None])
        ranking = model.rank(context, candidates, top_k, by)
        assert pairs(ranking) == expected_ranking(expected, by)[:top_k]
        if model._of_plain_rows(candidates, Context(model.spec, wanted_by(model.spec), context)):
            plain_sizes.append(len(candidates))
    if case not in ("forecast", "date+hour"):
        assert sum(size <= FEW for size in plain_sizes) >= 5
        assert sum(size > FEW for size in plain_sizes) >= 5


CONTEXT = {"ts": TIME, "user": {"tier": "low"}, "x": 0.5, "w": 1, "tags": ["a", "b"], "c": "e"}
ITEMS = [{"C": c, "item": item} for c in "abc" for item in range(4)]


def test_a_frame_of_any_types_is_ranked_by_the_predictions_of_a_table():
    model = scorer("crosses")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"item": rng.integers(0, 9, 30), "c": rng.choice(["a", "É", None], 30)})
    frame["x"] = rng.choice([0.1, 2.0, np.nan], 30)
    context = CONTEXT | {"shop": "east"}
    changes = [{}, {"item": float}, {"item": "Int8"}, {"item": bool}, {"x": "float32"}]
    frames = [frame.astype(types) for types in [*changes, {"c": object}, {"c": "category"}]]
    frames += [frame.set_index("item"), frame.assign(tags=[["a", "c"], []] * 15)]
    for candidates in [*frames, *map(pa.table, frames)]:
        predictions = pa.table(model.predict(candidates, context)).to_pylist()
        assert pairs(model.rank(context, candidates, None)) == expected_ranking(predictions)


@pytest.mark.parametrize("form", [pd.DataFrame, pa.Table.from_pylist])
def test_a_frame_of_candidates_is_ranked_as_dicts_are(form):
    model = scorer("binary")
    ranking = model.rank(CONTEXT, ITEMS)
    assert len({entry["prediction"] for entry in ranking}) == 10
    assert model.rank(CONTEXT, form(ITEMS)) == ranking
    predictions = pa.table(model.predict(form(ITEMS), CONTEXT)).to_pylist()
    assert expected_ranking(predictions)[:10] == pairs(ranking)
    assert model.rank(CONTEXT, form(ITEMS)[:0]) == model.rank(CONTEXT, []) == []
    with pytest.raises(UsageError, match="no column 'x'"):
        model.rank({"ts": TIME}, form(ITEMS))
    with pytest.raises(UsageError, match="Index 1: ts is missing"):
        model.rank(CONTEXT, form([{"item": 1, "ts": TIME}, {"item": 2, "ts": None}]))


@pytest.mark.parametrize("case", ["binary", "date+hour"])
@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_with_no_time_all_are_scored_for_one_present_moment(case, form, monkeypatch):
    moments = iter(datetime(2024, 3, 20, hour, tzinfo=UTC) for hour in range(8, 24))

    class Clock(datetime):
        @classmethod
        def now(cls, zone):
            return next(moments)

    monkeypatch.setattr("fourier_beam.operators.scoring.context.datetime", Clock)
    model = scorer(case)
    undated = {name: value for name, value in CONTEXT.items() if name != "ts"}
    ranking = model.rank(undated, form(ITEMS))
    assert ranking == model.rank(CONTEXT | {"date": "2024-03-20", "hour": 8}, ITEMS)
    assert ranking != model.rank(undated, form(ITEMS))


@pytest.mark.parametrize("case", ["binary", "keys-text"])
def test_hundreds_of_candidates_may_each_have_a_time(case):
    times = pd.date_range(TIME, periods=300, freq="7min")
    context = CONTEXT | {"shop": "east"}
    for spelling in ("%Y-%m-%dT%H:%M", "%d %b %Y %H:%M UTC"):
        candidates = [{"ts": f"{time:{spelling}}"} for time in times]
        expected = expected_ranking(scorer(case).predict(tuple(candidates), context))
        assert pairs(scorer(case).rank(context, candidates, top_k=None)) == expected


def test_a_row_keeps_its_time_in_parts_beside_one_that_has_none():
    rows = [{"date": "2024-03-20", "hour": 8}, {}, {"date": "2024-03-20"}]
    dated, undated, partial = scorer("date+hour").answer(rows, dates_rows=True)
    assert dated["time"] == datetime(2024, 3, 20, 8, tzinfo=UTC)
    assert undated["time"].year > 2024
    assert partial["reason"] == "date+hour is missing"


def test_equal_candidates_keep_their_order_wherever_top_k_cuts():
    model = scorer("binary")
    whole = model.rank(CONTEXT, ITEMS[:2] * 20, top_k=None)
    indices = [entry["index"] for entry in whole]
    assert indices[:20] == list(range(indices[0], 40, 2))
    for top_k in (1, 7, np.int64(20), 21, 40, 10**30):
        assert model.rank(CONTEXT, ITEMS[:2] * 20, top_k) == whole[:top_k]


@pytest.mark.parametrize("top_k", [0, -1, 2.0, "3", True, [1]])
def test_top_k_is_a_whole_number_from_one(top_k):
    with pytest.raises(UsageError, match="top_k must be a whole number"):
        scorer("binary").rank(CONTEXT, ITEMS, top_k)


def test_by_names_the_column_to_rank_by():
    with pytest.raises(UsageError, match=r"classes have no order.*p_low"):
        scorer("multiclass").rank(CONTEXT, ITEMS)
    with pytest.raises(UsageError, match="cannot rank by 'p_low'; `by` may be prediction"):
        scorer("binary").rank(CONTEXT, ITEMS, by="p_low")
    model = scorer("quantile")
    highest = max(row["q0.9"] for row in model.predict(ITEMS, CONTEXT))
    assert model.rank(CONTEXT, ITEMS, 1, by="q0.9")[0]["q0.9"] == highest


def test_no_candidate_is_dropped_in_silence():
    model = scorer("keys-text")
    context = CONTEXT | {"shop": "north"}
    candidates = [{"shop": "new"}, {"c": "a", "y": "no label"}, {"x": "?!"}, 7, {"c": "b"}]
    with pytest.raises(UsageError, match=r"2 candidates are unusable.*Index 2: x is not a finite"):
        model.rank(context, candidates)
    with pytest.warns(UserWarning, match="1 rows have a null prediction"):
        assert model.rank(context, candidates[:2], top_k=1)[0]["index"] == 1

    ranking = model.answer_ranking(context, candidates, top_k=3)
    assert ranking.unscored == [
        {"index": 0, "reason": "no model has been trained for its shop"},
        {"index": 2, "reason": "x is not a finite number"},
        {"index": 3, "reason": "not a JSON object"},
    ]
    assert {entry["index"] for entry in ranking.best[:2]} == {1, 4}
    assert ranking.best[2:] == [ranking.unscored[0] | {"prediction": None}]


def test_a_context_that_is_unusable_or_too_large_for_a_request_is_refused():
    model = scorer("binary")
    with pytest.raises(UsageError, match="the context must be one dict"):
        model.rank([CONTEXT], ITEMS)
    with pytest.raises(UsageError, match="more than one field is named 'c'"):
        model.predict(ITEMS, {"C": "a", "c ": "b"})
    large = {"tags": ["a"] * 9000}
    with pytest.raises(UsageError, match="over the limit of 5,000,000"):
        model.answer([{}] * 1000, large)
    with pytest.raises(UsageError, match="over the limit of 5,000,000"):
        model.answer_ranking(large, [{}] * 1000)


@pytest.mark.parametrize(
    ("context", "candidate", "words"),
    [
        ({"c": "a"}, {"itme": 3}, "'itme'; did you mean 'item'"),
        ({"usr": {"tier": "low"}}, {"item": 3}, "'usr.tier'; did you mean 'user.tier'"),
        ({"c": "a"}, {"id": 3}, "none of its fields is a feature"),
    ],
)
def test_a_likely_misspelling_is_warned_of(context, candidate, words):
    with pytest.warns(UserWarning, match=words):
        scorer("binary").rank(context, [candidate, candidate])


@pytest.mark.filterwarnings("error")
def test_a_missing_feature_beside_an_unrelated_field_is_not():
    assert len(scorer("binary").rank({"c": "a"}, [{"item": 3, "headline": "Hello"}])) == 1
