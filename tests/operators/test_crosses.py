"""--cross, from its spelling to a whole run."""

import itertools
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.operators.events import records
from fourier_beam.operators.events.parser import Parser
from tests.helpers import assert_same, events, flags, spec
from tests.onnx_client import mix, text_hash

TIME = "2024-03-04"
ONE_CHECKPOINT = ("--checkpoint-cycles", "99")


def affinities(size=6000, seed=0):
    """Each user likes some items. No user or item is better than another."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(0, 12, (2, size))
    likes = np.random.default_rng(7).permuted(np.indices((12, 12)).sum(axis=0) % 2, axis=1)
    clicks = rng.random(size) < 0.1 + 0.8 * likes[user, item]
    frame = events(size)[["id", "ts", "x"]]
    return frame.assign(user=user, item=[f"item {number}" for number in item], y=clicks * 1)


def token(name, value):
    return mix(text_hash(name), text_hash(value))


def expected_tokens(name, row):
    """By the manual, one pair at a time."""
    cells = [row[column] for column in name.split(":")]
    lists = [cell or [None] if isinstance(cell, list) else [cell] for cell in cells]
    for values in itertools.product(*lists):
        if any(value in (None, "", "?") for value in values):
            yield token(name, "")
            continue
        first, *others = map(token, name.split(":"), [str(value).lower() for value in values])
        for other in others:
            first = mix(first, other)
        yield first


@pytest.mark.parametrize("seed", range(4))
def test_a_row_gets_a_token_for_each_pair(seed):
    rng = random.Random(seed)
    values = ["a", "B", 7, None, "", "?"]

    def cell():
        is_list = seed and rng.random() < 0.4
        return rng.choices(values, k=rng.randrange(4)) if is_list else rng.choice(values)

    rows = [{"id": n, "ts": TIME, "a": cell(), "b": cell(), "c": cell()} for n in range(60)]
    settings = spec(cross="c:a,a:b:c", text="note", missing="?")
    assert settings.token_columns == ["c", "a:b:c", "c:a", "note"]
    parsed, rejected = Parser(settings).parse(records.table_of(rows))
    assert not rejected
    features = parsed.features(settings)
    for number, row in enumerate(rows):
        for column, name in ((1, "a:b:c"), (2, "c:a")):
            is_own = (features.event_of_token() == number) & (features.columns == column)
            expected = list(expected_tokens(name, row))
            assert features.hashes[is_own].view(np.uint64).tolist() == expected
            assert features.shares[is_own] == pytest.approx(1 / len(expected))


def test_too_many_pairs_reject_their_row_alone():
    lists = [list(range(length)) for length in (10_000, 5, 10_000)]
    table = pa.table({"id": [0, 1, 2], "ts": [TIME] * 3} | dict.fromkeys("abcd", lists))
    parsed, rejected = Parser(spec(cross="a:b:c:d")).parse(table)
    assert parsed.id_hash.tolist() == [1]
    assert rejected["reason"].to_pylist() == ["a:b:c:d is over the limit of 1,000 pairs"] * 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cross": "user"}, "is not 2 to 4 columns"),
        ({"cross": "user:"}, "is not 2 to 4 columns"),
        ({"cross": "a:b:c:d:e"}, "is not 2 to 4 columns"),
        ({"cross": "user:User"}, "has one column twice"),
        ({"cross": "a:b,B:a"}, "are the same"),
        ({"cross": "c:y"}, "is the --target"),
        ({"cross": "c:old", "baseline": "old"}, "is the --baseline"),
        ({"cross": "c:x", "vector_length": "x=3"}, "'x' is a vector"),
        ({"cross": "a:b", "categorical": "a:b"}, "named as a feature twice"),
    ],
)
def test_a_cross_that_cannot_be_meant_is_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        spec(**changes)


def test_a_name_may_hold_a_colon():
    frame = events(50).rename(columns={"shop": "og:site"})
    assert spec(cross=[("og:site", "c")]) == spec(cross=r"og\:site : c")
    assert len(Learner(spec(cross=[("og:site", "c")])).learn(frame)) == 50
    with pytest.raises(UsageError, match=r"write the column 'og:site' as 'og\\:site'"):
        Learner(spec(cross="og:site:c")).learn(frame)


def test_a_run_learns_an_affinity_and_every_reader_agrees(run, cli, tmp_path):
    frame = affinities()
    inferring = flags({"time": "ts", "target": "y", "id": "id", "period": "1d"})
    inferring += ["--micro-batch", "1h", *ONE_CHECKPOINT]
    plain = Learner(spec(categorical="user,item", period="1d"))
    plain.learn(frame)
    crossed = run(frame[:5000], "--cross", "user:item", base=inferring)
    assert "--numeric x --categorical user,item" in crossed.out  # Without it, user is a number.
    crossed = run(frame[5000:], "--resume", base=ONE_CHECKPOINT, output=crossed.folder)
    assert "user:item" in (crossed.folder / "report.html").read_text()
    assert crossed.summary["metrics"]["loss"] < 0.9 * plain.summary()["metrics"]["loss"]
    assert next(iter(crossed.summary["feature_importance"])) == "user:item"

    scorer = Scorer.load(crossed.folder)
    rows = frame[-40:].assign(ts=lambda part: part.ts.astype(str), user=[None, *range(39)])
    rows.to_csv(tmp_path / "rows.csv", index=False)
    arguments = ["--checkpoint", crossed.folder, "--input", tmp_path / "rows.csv"]
    assert cli("predict", *arguments, "--output", tmp_path / "scored")[0] == 0
    expected = pd.read_parquet(tmp_path / "scored" / "predictions").prediction.tolist()
    assert scorer.predict(rows).prediction.tolist() == expected
    answers = scorer.predict(rows.to_dict("records"))
    assert [answer["prediction"] for answer in answers] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("model", ["default", "kernel", "production"])
def test_a_cross_is_learned_as_a_category_is(model):
    """Its columns are no features here, so nothing else tells the rows apart."""
    frame = affinities(3000)[:100]
    settings = {"categorical": (), "cross": "user:item", "model": model}
    predictions = Learner(spec(**settings)).learn(frame)
    without = Learner(spec(**settings)).learn(frame.assign(item=None))
    assert_same(without, Learner(spec(**settings)).learn(frame.assign(user=None)))
    assert not predictions.prediction.equals(without.prediction)


def test_init_from_adds_a_cross_and_keeps_the_rest(run, blank_reports):
    frame = affinities(2000)
    named = ["--categorical", "user,item", "--label-delay", "3h"]
    base = flags({"time": "ts", "target": "y", "id": "id", "period": "1d", "micro_batch": "1h"})
    first = run(frame[:1000], *named, "--numeric", "x", *ONE_CHECKPOINT, base=base)
    second = run(
        frame[1000:], "--init-from", first.folder, "--cross", "user:item", base=ONE_CHECKPOINT
    )
    settings = second.summary["settings"]
    assert (settings["numeric"], settings["cross"]) == (["x"], ["user:item"])
    assert "no longer" not in second.err
    went_on = run(frame[1000:], "--init-from", first.folder, base=ONE_CHECKPOINT)
    assert second.predictions.prediction[0] == pytest.approx(went_on.predictions.prediction[0])
    assert second.summary["metrics"]["loss"] < went_on.summary["metrics"]["loss"]


def test_crossing_an_amount_is_warned_of(caplog):
    Learner(spec(cross="c:w")).learn(events(100))
    assert not caplog.messages
    Learner(spec(cross="c:x")).learn(events(100))
    assert ["each distinct value of x" in message for message in caplog.messages] == [True]


def test_adding_a_feature_keeps_the_others(run, cli, tmp_path, blank_reports):
    frame = events(300, days=1).assign(note="two words")
    first = run(frame[:100], "--cross", "c:shop")
    adding = ["--init-from", first.folder, "--add-categorical", "shop", "--add-numeric", "w"]
    adding += ["--add-text", "note", "--add-cross", "shop:w"]
    second = run(frame[100:200], *adding, base=())
    again = run(frame[200:], *adding, "--resume", base=(), output=second.folder)
    names = ("numeric", "categorical", "text", "cross")
    features = [again.summary["settings"][name] for name in names]
    assert features == [["x", "w"], ["c", "shop"], ["note"], ["c:shop", "shop:w"]]
    assert "no longer" not in second.err

    replacing = run(frame[100:], "--init-from", first.folder, "--categorical", "c,shop", base=())
    assert replacing.summary["settings"]["numeric"] == []
    assert "no longer features: x. To keep them, name only the new ones, " in replacing.err
    assert "with --add-categorical shop\n" in replacing.err

    status, _, err = cli("run", "--input", "a.csv", "--output", tmp_path / "new", *adding[2:])
    assert (status, "adds to a checkpoint's features; give --init-from" in err) == (2, True)
