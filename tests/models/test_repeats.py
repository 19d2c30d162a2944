"""Ids are known for repeats wherever they are kept."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fourier_beam import Learner
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.learning import archive, intake, repeats
from fourier_beam.operators.learning.chunks import Advance, Arrivals, OrderedEvents
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.shard import Shard
from tests.helpers import assert_same, events, spec

FRAME = events(40_000, days=20)[["id", "ts", "shop", "x", "c", "y"]]


@pytest.fixture
def cramped(monkeypatch):
    def apply():
        monkeypatch.setattr(repeats, "MOST_RECENT", 500)
        monkeypatch.setattr(intake, "MOST_RECENT", 500)
        monkeypatch.setattr(archive, "LARGEST", 9000)

    return apply


def with_repeats():
    """Each part comes with rows from the days before it, some of them too old."""
    for start in range(0, len(FRAME), 1000):
        yield pd.concat([FRAME[start : start + 1000], FRAME[max(start - 9000, 0) : start : 37]])


@pytest.mark.filterwarnings("ignore:skipped")
@pytest.mark.parametrize("ids", ["id", None])
def test_the_archive_changes_no_verdict_and_stays_bounded(cramped, tmp_path, ids):
    def through():
        learner = Learner(spec(id=ids, key="shop", shards=1, model="online", dedup_window="3d"))
        parts = []
        for number, part in enumerate(with_repeats()):
            parts.append(learner.learn(part))
            if number == 25:
                learner.save(tmp_path)
                learner = Learner.load(tmp_path)
        archived = len(learner._driver.shards[0].buffer.repeats.archive)
        return pd.concat(parts), learner.summary(), archived

    expected, expected_summary, archived = through()
    assert expected_summary["skipped_too_old"] > 1000
    assert archived == 0
    cramped()
    predictions, summary, archived = through()
    assert_same(predictions, expected)
    assert summary == expected_summary
    assert 0 < archived < 22_000


def test_on_arrival_each_id_is_predicted_once_and_a_file_does_not_predict_it_again(cramped):
    cramped()
    shard = Shard(spec(model="online", dedup_window="9d"))
    parser = Parser(spec())
    served = []
    driver = ShardDriver([shard], on_arrival=True)
    for part in with_repeats():
        arrived = parser.parse(pa.Table.from_pandas(part.assign(y=np.nan))).events
        for report in driver.run([Arrivals(arrived), Advance(int(arrived.batch_start[0]))]):
            if report.predictions:
                served += report.predictions["id"].to_pylist()
    assert served == FRAME.id.tolist()
    assert len(shard.buffer.repeats.archive)
    again = OrderedEvents(parser.parse(pa.Table.from_pandas(FRAME[-50:])).events)
    assert not any(report.predictions for report in driver.take(again))
    assert shard.progress.predicted == len(FRAME)
