"""The Scorer: the learner's numbers, from any thread, with nothing heavy imported."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import Learner, Scorer, UsageError
from fourier_beam.operators.events.plain_table import MOST_ROWS_ONE_BY_ONE
from tests.helpers import TASKS, events, spec

FRAME = events(900)
NEW = FRAME[800:][["id", "ts", "shop", "x", "c"]].reset_index(drop=True)


def trained(folder, **changes):
    learner = Learner(spec(key="shop", **changes))
    learner.learn(FRAME[:800])
    learner.save(folder)
    return learner


@pytest.mark.parametrize("task", TASKS)
def test_it_answers_in_kind_with_the_learner_s_numbers(tmp_path, task):
    expected, scorer = trained(tmp_path, **TASKS[task]).predict(NEW), Scorer.load(tmp_path)
    pd.testing.assert_frame_equal(scorer.predict(NEW), expected)
    pd.testing.assert_frame_equal(scorer.predict(pa.table(NEW)).to_pandas(), expected)
    rows = [scorer.predict([row])[0] for row in NEW[:9].to_dict("records")]
    assert [row["prediction"] for row in rows] == expected.prediction[:9].tolist()
    assert scorer.predict([]) == []


def test_a_dict_needs_no_id_and_may_leave_out_a_feature_but_a_frame_may_not(tmp_path):
    trained(tmp_path)
    scorer, row = Scorer.load(tmp_path), {"ts": "2024-03-20T20:00", "shop": "east", "c": "a"}
    bare, full = scorer.predict([row, row | {"id": 7, "x": None}])
    assert (bare["id"], full["id"], bare["prediction"]) == (None, 7, full["prediction"])
    with pytest.raises(UsageError, match="no column 'x'"):
        scorer.predict(pd.DataFrame([row]))
    with pytest.raises(UsageError, match="Row 2: x is not a finite number"):
        scorer.predict([row, row | {"x": "?!"}])


@pytest.mark.parametrize(
    "more", [{}, TASKS["quantile"], {"model": "production"}, {"average": True}]
)
def test_threads_share_it_and_nothing_changes_it(tmp_path, more):
    learner = trained(tmp_path, **more)
    expected, scorer = learner.predict(NEW), Scorer.load(tmp_path)
    learner.learn(FRAME[800:])
    learner.save(tmp_path)
    with ThreadPoolExecutor(6) as threads:
        for found in threads.map(scorer.predict, [NEW] * 24):
            pd.testing.assert_frame_equal(found, expected, check_exact=True)
    with pytest.raises(AttributeError):
        scorer.spec = spec()


def test_one_that_has_scored_dicts_can_be_copied(tmp_path):
    trained(tmp_path)
    scorer = Scorer.load(tmp_path)
    rows = [{"id": 1, "ts": "2024-04-01", "shop": "east", "x": 0.5, "c": "a"}]
    expected = scorer.predict(rows)
    assert 0 < expected[0]["prediction"] < 1
    assert copy.deepcopy(scorer).predict(rows) == expected


def test_it_imports_neither_beam_nor_torch_however_large_the_network(tmp_path):
    trained(tmp_path, model="fmlp", hidden="256,256", shards=1)
    script = (
        f"import sys; from fourier_beam import Scorer; scorer = Scorer.load({str(tmp_path)!r});"
        "print(0 < scorer.predict([{'ts': '2024-04-01', 'shop': 'east'}])[0]['prediction'] < 1,"
        "{'apache_beam', 'torch', 'google.cloud'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True set()\n"


def test_its_id_names_the_checkpoint(tmp_path):
    trained(tmp_path / "champion")
    trained(tmp_path / "challenger", hidden="16")
    champion = Scorer.load(tmp_path / "champion")
    challenger = Scorer.load(tmp_path / "challenger")
    assert champion.version == challenger.version
    assert champion.model_id != challenger.model_id
    assert Scorer.load(tmp_path / "champion").model_id == champion.model_id


@pytest.mark.parametrize("count", [1, MOST_ROWS_ONE_BY_ONE + 1])
def test_nan_is_a_missing_value_in_every_field(tmp_path, count):
    learner = Learner(spec(key="shop", text="words"))
    learner.learn(FRAME.assign(words=FRAME.kind))
    learner.save(tmp_path)
    scorer = Scorer.load(tmp_path)
    expected = scorer.answer([{"ts": "2024-03-20"}] * count)
    assert expected[0]["prediction"] is not None
    for missing in (float("nan"), np.float32("nan"), pd.NA, pd.NaT):
        for name in ("id", "shop", "x", "c", "words", "y"):
            assert scorer.answer([{"ts": "2024-03-20", name: missing}] * count) == expected
