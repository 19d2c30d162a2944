"""Guards: what raises an alarm, what does not, and what is kept out of the model."""

import functools
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.testing.util import assert_that, equal_to

from fourier_beam import FourierLearn, Learner
from fourier_beam.operators.learning.shard import Shard
from tests.helpers import assert_same, rides, spec

NOON = pd.Timestamp("2024-01-09 12:00")
MINUTE = pd.Timedelta("1min")
HOUR = pd.Timedelta("1h")


@functools.cache
def clicks():
    """Ten days. Noon has twenty times the events of midnight."""
    rng = np.random.default_rng(0)
    day = np.sort(rng.uniform(0, 10, 240_000))
    day = day[rng.random(len(day)) < 0.525 - 0.475 * np.cos(2 * np.pi * day)]
    x = rng.normal(size=len(day))
    c = rng.integers(0, 20, len(day))
    ts = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D").round("s")
    y = 1.0 * (rng.logistic(size=len(day)) < -2.5 + 0.7 * x + 0.5 * np.sin(c))
    return pd.DataFrame({"id": range(len(day)), "ts": ts, "x": x, "c": c.astype(str), "y": y})


def during(frame, hours=1, start=NOON):
    return frame.ts.between(start, start + hours * HOUR, inclusive="left")


def spoilt(column, spoil, hours=1, frame=None):
    """The clicks, or another frame, with one column changed for some hours from noon."""
    if frame is None:
        frame = clicks()
    values = frame[column].mask(during(frame, hours), spoil(frame[column]))
    return frame.assign(**{column: values})


def flipped(hours=1):
    return spoilt("y", lambda y: 1 - y, hours)


class Alarm(NamedTuple):
    minutes: float  # After noon.
    kind: str
    column: str | None


class Outcome(NamedTuple):
    predictions: pd.DataFrame
    summary: dict

    @property
    def alarms(self):
        alarms = []
        for entry in self.summary["alarms"]:
            start = pd.Timestamp(entry["start"]).tz_localize(None)
            alarms.append(Alarm((start - NOON) / MINUTE, entry["kind"], entry["column"]))
        return alarms

    def loss_in_hour(self, start):
        times = self.predictions.time.dt.tz_localize(None)
        rows = self.predictions[during(self.predictions.assign(ts=times), start=start)]
        return -np.log(np.abs(1 - rows.label - rows.prediction)).mean()


def learned(frame, **changes):
    learner = Learner(spec(**{"micro_batch": "15m"} | changes))
    return Outcome(learner.learn(frame), learner.summary())


def test_a_clean_stream_raises_none_and_guards_change_no_prediction():
    guarded = learned(clicks(), guard="hold")
    assert guarded.alarms == []
    assert guarded.summary["withheld"] == 0
    assert_same(guarded.predictions, learned(clicks(), guard="off").predictions)


def test_a_noon_as_quiet_as_the_night_raises_one():
    frame = clicks()[~during(clicks()) | (clicks().id % 20 == 0)]
    assert learned(frame).alarms == [(0, "event_volume", None), (0, "label_volume", "y")]


@pytest.mark.parametrize(
    ("column", "spoil", "kind"),
    [
        ("y", lambda y: 1 - y, "label_rate"),
        ("y", lambda y: 0 * y, "label_rate"),
        ("y", lambda y: np.nan, "label_volume"),
        ("x", lambda x: np.nan, "missing"),
        ("c", lambda c: None, "missing"),
        ("c", lambda c: "new " + c, "unseen"),
    ],
)
def test_a_fault_is_caught_in_its_first_micro_batch_and_once(column, spoil, kind):
    alarms = learned(spoilt(column, spoil)).alarms
    assert [alarm for alarm in alarms if alarm.kind != "loss"] == [(0, kind, column)]


def test_small_micro_batches_are_pooled():
    (alarm,) = learned(spoilt("y", lambda y: 0 * y), micro_batch="30s").alarms
    assert 2 < alarm.minutes < 30
    assert (alarm.kind, alarm.column) == ("label_rate", "y")


def test_a_label_is_judged_when_it_is_known():
    assert (180, "label_rate", "y") in learned(flipped(), label_delay="3h").alarms


@pytest.mark.filterwarnings("ignore:.*far outside")
def test_an_error_code_is_withheld():
    frame = rides(60).rename(columns={"rentals": "y"})
    frame["ts"] += NOON - frame.ts[1212]
    frame = spoilt("y", lambda y: 4294967295, hours=3, frame=frame)
    changes = {"task": "regression", "id": None, "numeric": "temp", "categorical": ()}
    outcome = learned(frame, **changes, micro_batch="1h", guard="hold")
    assert (0, "label_range", "y") in outcome.alarms
    assert outcome.summary["withheld"] == 3


def test_hold_keeps_flipped_labels_out_of_the_model():
    guarded = learned(flipped(), guard="hold")
    summary = guarded.summary
    assert summary["withheld"] == during(clicks()).sum()
    assert summary["learned"] + summary["withheld"] + summary["waiting"] == len(clicks())

    clean_loss = learned(clicks()).loss_in_hour(NOON + HOUR)
    harm = learned(flipped()).loss_in_hour(NOON + HOUR) - clean_loss
    assert abs(guarded.loss_in_hour(NOON + HOUR) - clean_loss) < harm / 4


def test_a_lasting_change_is_followed_after_the_patience():
    frame = flipped(hours=99)
    outcome = learned(frame, guard="hold", guard_patience="2h")
    assert outcome.summary["withheld"] == during(frame, hours=2).sum()
    about_rate = [alarm for alarm in outcome.alarms if alarm.kind == "label_rate"]
    assert about_rate == [(0, "label_rate", "y")]
    last_predictions = outcome.predictions.prediction[-2000:]
    assert last_predictions.mean() == pytest.approx(frame.y[-2000:].mean(), abs=0.03)


def test_only_the_labels_of_the_key_at_fault_are_withheld():
    frame = clicks().assign(shop=np.where(clicks().id % 2, "a", "b"))
    is_flipped = during(frame) & (frame.shop == "b")
    frame["y"] = frame.y.mask(is_flipped, 1 - frame.y)
    summary = learned(frame, key="shop", guard="hold").summary
    assert {entry["key"] for entry in summary["alarms"]} == {"b"}
    assert summary["withheld"] == is_flipped.sum()


@pytest.mark.parametrize("seed", range(2))
def test_alarms_do_not_depend_on_cuts_or_resumes(seed, tmp_path):
    frame = spoilt("x", lambda x: np.nan, hours=2, frame=flipped())
    whole = learned(frame, guard="hold")
    noon = frame.ts.searchsorted(NOON)
    cuts = np.sort(np.random.default_rng(seed).integers(noon - 2000, noon + 3000, 6))
    learner = Learner(spec(micro_batch="15m", guard="hold"))
    parts = []
    for first, last in zip([0, *cuts], [*cuts, None], strict=True):
        parts.append(learner.learn(frame[first:last]))
        learner.save(tmp_path)
        learner = Learner.load(tmp_path)
    assert_same(pd.concat(parts), whole.predictions)
    assert learner.summary()["alarms"] == whole.summary["alarms"] != []


def test_the_guard_and_the_evaluator_name_their_arrays():
    shard = Shard(spec())
    names = shard.state.arrays().keys()
    assert shard.guard.array_names == {name for name in names if name.startswith("guard/")}
    of_scores = {name for name in names if name.startswith(("scores/", "timeline/"))}
    assert shard.evaluator.array_names == of_scores


def test_a_run_writes_and_logs_them(run):
    results = run(flipped(), "--micro-batch", "15m", "--guard", "hold")
    row = pd.read_parquet(results.folder / "alarms").set_index("kind").loc["label_rate"]
    assert (row.start, row.key, row.column, row.held) == (NOON.tz_localize("UTC"), "", "y", True)
    assert (row.observed, row.expected) == pytest.approx((0.9, 0.1), abs=0.04)
    assert "alarm at 2024-01-09T12:00:00Z: the rate of y is" in results.err


class Wrapped(beam.PTransform):
    def expand(self, events):
        return events | FourierLearn(spec(micro_batch="15m"))


@pytest.mark.parametrize("transform", [FourierLearn(spec(micro_batch="15m")), Wrapped()])
def test_fourier_learn_has_them_and_still_unpacks_into_four(transform):
    with beam.Pipeline(FnApiRunner()) as pipeline:
        frame = spoilt("x", lambda x: np.nan)[::8]
        result = pipeline | beam.Create([pa.Table.from_pandas(frame)]) | transform
        _, _, _, rejected = result
        assert_that(rejected, equal_to([]), "none")
        assert_that(result.alarms | beam.Map(lambda row: row["kind"]), equal_to(["missing"]))
