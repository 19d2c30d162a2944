"""Labels that come apart from their events."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fourier_beam import Learner, UsageError
from tests.helpers import TASKS, assert_same, conversions, events, learn, spec, split

FRAME = events(900, days=6)
JOIN = {"label_time": "known", "label_timeout": "12h"}


def joined(frame, labels, **changes):
    learner = Learner(spec(**JOIN | changes))
    return learner.learn(frame, labels).drop(columns="label"), learner


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("more", [{}, {"key": "shop", "weight": "w", "id_type": "text"}])
def test_joined_labels_give_the_model_of_label_time(task, more):
    settings = TASKS[task] | more
    predictions, learner = joined(*split(FRAME, spec(**settings).target), **settings)
    plain = Learner(spec(label_time="known", **settings))
    assert_same(predictions, plain.learn(FRAME).drop(columns="label"))
    ours, theirs = learner.summary(), plain.summary()
    assert ours["learned"] == theirs["learned"] == ours["metrics"]["labelled"]
    assert ours["metrics"]["events"] == len(FRAME)
    assert ours["metrics"]["loss"] == pytest.approx(theirs["metrics"]["loss"], rel=0.1)


def test_a_label_in_the_event_s_own_row_is_not_peeked_at():
    predictions, _ = joined(FRAME.assign(y=1), split(FRAME)[1])
    assert_same(predictions, learn(FRAME, label_time="known").drop(columns="label"))


def test_a_label_dated_before_its_event_is_known_at_the_event():
    frame = FRAME.assign(known=FRAME.ts - pd.Timedelta("5h"))
    assert_same(joined(*split(frame))[0], learn(frame).drop(columns="label"))


def test_of_two_labels_with_one_id_and_time_the_higher_counts():
    frame, labels = split(FRAME)
    expected, _ = joined(frame, labels)
    predictions, _ = joined(frame, pd.concat([labels.assign(y=0), labels]))
    assert_same(predictions, expected)


def test_only_the_first_label_within_the_timeout_counts():
    frame, labels = split(FRAME)
    second = labels.assign(y=1 - labels.y, known=labels.known + pd.Timedelta("90m"))
    stray = labels.assign(id=-1 - labels.id)
    predictions, learner = joined(frame, pd.concat([second, stray, labels]), label_timeout="4h")
    in_time = FRAME.assign(y=FRAME.y.where(FRAME.known - FRAME.ts <= pd.Timedelta("4h")))
    assert_same(predictions, learn(in_time, label_time="known").drop(columns="label"))
    counts = learner.summary()["labels"]
    assert counts["received"] == 3 * len(labels)
    assert counts["joined"] == in_time[in_time.known < FRAME.ts.max().ceil("h")].y.count()


def test_an_id_may_be_used_again_long_after():
    frame = FRAME.assign(id=FRAME.id % 450)
    assert_same(joined(*split(frame))[0], learn(frame, label_time="known").drop(columns="label"))


MODES = [{}, {"missing_label": "0"}, {"missing_label": "0", "learn_early": True}]


@given(st.lists(st.integers(1, 899), max_size=4), st.sampled_from(MODES), st.booleans())
def test_cuts_and_restarts_change_no_bit(tmp_path_factory, cuts, mode, ahead):
    settings = mode | {"model": "fmlp", "key": "shop", "shards": 2, "downsample": 0.7}
    frame, labels = split(FRAME)
    labels = labels[labels.y == 1] if mode else labels
    whole, plain = joined(frame, labels, **settings)
    learner = Learner(spec(**JOIN | settings))
    parts = []
    for start, end in pairwise([0, *sorted(cuts), 900]):
        # Each part comes with the labels of its time and the first one after, or with them all.
        batch_end = frame.ts[end - 1].floor("h") + pd.Timedelta("1h")
        next_label_time = labels.known[labels.known >= batch_end].min()
        labels_so_far = labels[labels.known <= next_label_time]
        if ahead or end == 900 or pd.isna(next_label_time):
            labels_so_far = labels
        parts.append(learner.learn(frame[start:end], labels_so_far))
        folder = tmp_path_factory.mktemp("join")
        learner.save(folder)
        learner = Learner.load(folder)
    assert_same(pd.concat(parts).drop(columns="label"), whole)
    assert learner.summary()["metrics"] == plain.summary()["metrics"]


def test_by_default_positives_and_negatives_are_both_learned_at_the_timeout():
    frame, labels = split(FRAME)
    end = pd.DataFrame({"id": [-1], "y": [1], "known": [FRAME.ts.max() + pd.Timedelta("6h")]})
    predictions, _ = joined(frame, pd.concat([labels[labels.y == 1], end]), missing_label="no")
    delayed = learn(FRAME.fillna({"y": 0}), label_delay="12h").drop(columns="label")
    # Only a log of conversions starts low.
    delayed.loc[delayed.model_version == 0, "prediction"] = predictions.prediction[0]
    assert predictions.prediction[0] == pytest.approx(0.01)
    assert_same(predictions, delayed)


@pytest.mark.parametrize("rate", [0.03, 0.3])
@pytest.mark.parametrize("early", [False, True])
def test_conversions_are_calibrated(early, rate):
    frame, labels, truth = conversions(120_000, days=40, rate=rate)
    predictions, learner = joined(
        frame, labels, label_timeout="3d", missing_label=0, learn_early=early
    )
    predictions = predictions.set_index("id").prediction.sort_index()
    settled = frame.ts > frame.ts[0] + pd.Timedelta("10D")
    assert predictions[settled].sum() / truth[settled].sum() == pytest.approx(1, abs=0.04)
    assert np.corrcoef(predictions[settled], truth[settled])[0, 1] > 0.8
    assert learner.summary()["metrics"]["mean_label"] == pytest.approx(truth.mean(), rel=0.06)
    # Only the early mode knows anything before the first waits end.
    third_day = (frame.ts - frame.ts[0]).dt.days == 2
    assert (predictions[third_day].nunique() > 1) == early
    assert predictions[third_day].mean() < 1.2 * truth.mean()


def test_no_negative_is_made_past_the_newest_label():
    frame, labels, _ = conversions(5000, days=10, rate=0.2)
    labels = labels[labels.known < frame.ts[0] + pd.Timedelta("5D")]
    misdated = labels[:1].assign(known=pd.Timestamp("2099-01-01"))
    _, learner = joined(frame, pd.concat([labels, misdated]), label_timeout="1d", missing_label=0)
    ended = frame.ts + pd.Timedelta("1D") < labels.known.max().floor("h")
    assert learner.summary()["learned"] == ended.sum()
    assert joined(frame, labels[:0], missing_label=0)[1].summary()["learned"] == 0


def test_a_late_event_whose_label_is_forgotten_is_no_negative():
    frame, labels = split(FRAME.assign(y=1.0))
    settings = {"key": "shop", "shards": 1, "missing_label": 0, "model": "fmlp"}
    _, learner = joined(frame[1:], labels, **settings)
    learner.learn(frame[:1].assign(shop="new"))
    learner.learn(frame[-1:].assign(id=-1, shop="new"))
    assert learner.summary()["metrics"]["mean_label"] == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"id": None}, "give the Spec an id"),
        ({"id": None, "label_time": None}, "give --id"),
        ({"missing_label": "maybe"}, "'maybe' is no label of a binary task"),
        ({"learn_early": True}, "needs --task binary and --missing-label 0"),
        ({"learn_early": True, "missing_label": 1}, "needs --missing-label 0"),
        ({"label_timeout": None, "label_time": None, "missing_label": 0}, "need --label-input"),
        ({"label_timeout": "0s"}, "longer than zero"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    with pytest.raises(UsageError, match=message):
        joined(*split(FRAME), **changes)
