"""Each token knows its column: when it is parsed, when it is stored, and after --init-from."""

import numpy as np
import pyarrow as pa
import pytest

from fourier_beam import Learner, UsageError
from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.features.table import COUNTS
from fourier_beam.operators.events import tables, tokens
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.plain_rows import PlainRows
from fourier_beam.operators.events.plain_table import FewRows, ManyRows
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.learning.transfer import transferred
from tests.helpers import SETTINGS, events, flags, spec

# They are listed out of order, and a text's name sorts before those of the categories.
SPEC = spec(categorical="tags,C", text="words,about")
COLUMNS = ["C", "tags", "about", "words"]
VOCABULARY = ["red", "green", "blue", "cat", "dog"]


def random_rows(seed, longest, size=60):
    """Cells of up to `longest` items. Some are empty, some null and some left out."""
    rng = np.random.default_rng(seed)

    def items():
        return rng.choice(VOCABULARY, rng.integers(0, longest + 1)).tolist()

    rows = []
    for number in range(size):
        cells = {
            "C": str(rng.choice([*VOCABULARY, ""])),
            "tags": items(),
            "about": " ".join(items()),
            "words": ", ".join(items()),
        }
        row = {"id": number, "ts": 1_710_000_000 + number}
        for name, cell in cells.items():
            if rng.random() < 0.9:
                row[name] = cell if rng.random() < 0.9 else None
        rows.append(row)
    return rows


def items_of(cell, is_text):
    """What a cell of `random_rows` holds. An empty one holds the empty text."""
    if is_text:
        return (cell or "").replace(",", " ").split() or [""]
    if isinstance(cell, list):
        return cell or [""]
    return [cell or ""]


def expected_tokens(row, settings):
    """The column and the hash of each token of one row, worked out a cell at a time."""
    pairs = []
    for column, name in enumerate(settings.token_columns):
        items = items_of(row.get(name), is_text=name in (settings.text or ()))
        hashes = tokens.categories(name, pa.array(items), ()).hashes
        pairs += [(column, token) for token in hashes.tolist()]
    return pairs


def tokens_of(features, event):
    span = slice(features.offsets[event], features.offsets[event + 1])
    return list(zip(features.columns[span].tolist(), features.hashes[span].tolist(), strict=True))


def parse(rows, settings=SPEC):
    table = pa.table({name: [row.get(name) for row in rows] for name in ("id", "ts", *COLUMNS)})
    parsed, rejected = Parser(settings).parse(table)
    assert not rejected
    return parsed


def as_an_earlier_release_stored(parsed):
    return Events(parsed.table.drop_columns("token_columns"))


def assert_same_features(actual, expected):
    for name, array in expected._asdict().items():
        np.testing.assert_array_equal(getattr(actual, name), array, err_msg=name, strict=True)


def test_categories_come_before_texts_and_each_in_the_order_of_their_names():
    assert SPEC.token_columns == COLUMNS


@pytest.mark.parametrize("table_of", [FewRows, ManyRows.of_rows])
@pytest.mark.parametrize("longest", [1, 6])
@pytest.mark.parametrize("settings", [SPEC, spec(categorical="tags,C"), spec(categorical=())])
def test_both_parsers_give_each_token_its_column(settings, longest, table_of):
    rows = random_rows(0, longest)
    expected = [expected_tokens(row, settings) for row in rows]
    of_table = parse(rows, settings).features(settings)
    of_dicts = PlainRows(settings, BEFORE_ALL).read(table_of(rows, {})).features
    for features in (of_table, of_dicts):
        assert features.columns.dtype == np.uint16
        assert [tokens_of(features, event) for event in range(len(rows))] == expected
    np.testing.assert_array_equal(of_dicts.shares, of_table.shares)


@pytest.mark.parametrize("table_of", [FewRows, ManyRows.of_rows])
def test_dicts_of_scalars_give_each_token_its_column(table_of):
    settings = spec(categorical="C,about")
    rows = [row | {"tags": None} for row in random_rows(1, longest=1)]
    features = PlainRows(settings, BEFORE_ALL).read(table_of(rows, {})).features
    for event, row in enumerate(rows):
        assert tokens_of(features, event) == expected_tokens(row, settings)


def test_a_cell_with_several_tokens_has_no_single_one():
    rows = random_rows(2, longest=3)
    singles = tokens.single_tokens(parse(rows).features(SPEC), len(COLUMNS))
    for row, row_singles in zip(rows, singles, strict=True):
        pairs = expected_tokens(row, SPEC)
        for column, single in enumerate(row_singles):
            cell = [token for place, token in pairs if place == column]
            assert single == (cell[0] if len(cell) == 1 else 0)


@pytest.mark.parametrize("longest", [1, 6, tokens.MAX_ITEMS])
def test_a_table_without_the_columns_gives_the_same_features(longest):
    parsed = parse(random_rows(3, longest, size=20))
    old = as_an_earlier_release_stored(parsed)
    assert_same_features(old.features(SPEC), parsed.features(SPEC))
    assert_same_features(old[5:12].features(SPEC), parsed[5:12].features(SPEC))
    assert_same_features(old[:0].features(SPEC), parsed[:0].features(SPEC))


@pytest.mark.parametrize("seed", range(3))
def test_old_and_new_rows_in_one_table_give_the_same_features(seed):
    parsed = parse(random_rows(seed, longest=6))
    first_old = as_an_earlier_release_stored(parsed[:15])
    second_old = as_an_earlier_release_stored(parsed[30:45])
    mixed = Events.concat([first_old, parsed[15:30], second_old, parsed[45:]])
    assert mixed.table["token_columns"].null_count == 30
    stored = Events(tables.from_bytes(tables.to_bytes(mixed.table)))
    rng = np.random.default_rng(seed)
    only_old, only_new = slice(2, 15), slice(15, 30)
    for chosen in (slice(None), only_old, only_new, rng.permutation(60), rng.random(60) < 0.5):
        for table in (mixed, stored):
            assert_same_features(table[chosen].features(SPEC), parsed[chosen].features(SPEC))


def test_old_rows_lose_the_tokens_that_are_left_over_from_a_dropped_column():
    rows = random_rows(4, longest=6)
    fewer = spec(categorical="tags,C", text="about")
    old = as_an_earlier_release_stored(parse(rows))
    assert_same_features(old.features(fewer), parse(rows, fewer).features(fewer))


def stream():
    rng = np.random.default_rng(5)
    frame = events(400, days=3).dropna(subset="y").reset_index(drop=True)
    frame["ts"] += np.arange(len(frame)).astype("timedelta64[ms]")  # So a time names its row.
    frame["a"] = rng.choice(VOCABULARY, len(frame))
    frame["tags"] = [rng.choice(VOCABULARY, rng.integers(0, 4)).tolist() for _ in frame.id]
    frame["words"] = [" ".join(rng.choice(VOCABULARY, rng.integers(0, 4))) for _ in frame.id]
    return frame


FIRST_RUN = {"categorical": "c,shop,tags", "text": "words", "label_delay": "12h"}
CUT = 250


@pytest.mark.parametrize("stores_columns", [True, False], ids=["new", "earlier-release"])
@pytest.mark.parametrize(
    "categorical",
    ["shop,tags", "a,c,shop,tags", "a,c,tags"],
    ids=["dropped", "added", "both"],
)
def test_a_waiting_token_is_learned_under_its_own_column_after_init_from(
    run, monkeypatch, categorical, stores_columns
):
    frame = stream()
    with monkeypatch.context() as patch:
        if not stores_columns:
            fields = tokens.RowTokens.fields
            patch.setattr(
                tokens.RowTokens,
                "fields",
                lambda self: {name: fields(self)[name] for name in ("tokens", "shares")},
            )
        first = run(frame[:CUT], base=flags(SETTINGS | FIRST_RUN))
    waiting_count = CUT - first.counts["learned"]
    assert waiting_count > 30

    before = spec(**FIRST_RUN)
    after = before.replace(categorical=categorical)
    learned = {}  # By an event's time, the tokens that the second run's model was given.
    features_of = Events.features

    def recording(self, problem):
        features = features_of(self, problem)
        if problem.token_columns == after.token_columns and self.has("slot"):
            for event, time in enumerate(self.time.tolist()):
                learned[time] = tokens_of(features, event)
        return features

    monkeypatch.setattr(Events, "features", recording)
    changes = ("--numeric", "x", "--categorical", categorical, "--text", "words")
    run(frame[CUT:], "--init-from", first.folder, *changes, base=())

    for row in frame[CUT - waiting_count : CUT].to_dict("records"):
        # The event was parsed before the new column was named, so it has no token there.
        expected = [
            (column, token)
            for column, token in expected_tokens(row, after)
            if after.token_columns[column] in before.token_columns
        ]
        assert learned[row["ts"].value // 1000] == expected


def test_a_waiting_event_s_counts_follow_a_column_that_only_moves():
    """Text comes after the categories, so `c` moves from the first place to the second."""
    learner = Learner(spec(categorical="c,shop", label_delay="6h"))
    learner.learn(stream()[:CUT])
    old = learner._driver.shards[0]
    new = transferred(old, old.spec.replace(categorical="shop", text="c"))

    def waiting_counts(shard):
        waiting = Events.concat(list(shard.queues()["waiting"].parts()))
        return waiting.saved(COUNTS, shard.bank.saved_types[COUNTS]).reshape(len(waiting), 2, -1)

    assert (waiting_counts(old) != waiting_counts(old)[:, ::-1]).any()
    np.testing.assert_array_equal(waiting_counts(new), waiting_counts(old)[:, ::-1])


@pytest.mark.parametrize("weights_only", [False, True])
def test_a_loaded_learner_cannot_change_the_columns(tmp_path, weights_only):
    learner = Learner(spec(**FIRST_RUN))
    learner.learn(stream()[:CUT])
    learner.save(tmp_path)
    with pytest.raises(UsageError, match="--categorical"):
        Learner.load(tmp_path, weights_only=weights_only, categorical="a,c,tags")
