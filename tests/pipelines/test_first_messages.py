"""What a new live job infers does not depend on how a broker cuts up its first messages."""

import pytest

from fourier_beam.operators.schemes import open_subscription
from fourier_beam.operators.sources.live.listener import Listener
from fourier_beam.operators.sources.live.subscription import PULL_BYTES
from fourier_beam.pipelines import first_messages
from tests.helpers import events, spec, split
from tests.live import Partitions, Topic

FRAME = events(1200)[["id", "ts", "known", "x", "c", "y"]]
IN_TEXT = FRAME.assign(id=FRAME.id.astype(str))  # As `feed` sends a CSV file.
JOIN = {"label_time": "known", "label_timeout": "1d"}


class WatchedListener(Listener):
    """Calls `then` once it has shown its first messages, so that those come alone."""

    def __init__(self, topics, then):
        super().__init__([open_subscription(topic.subscription, False) for topic in topics])
        self._then = then
        self._has_shown = False
        self.later_peeks = 0

    def peek(self):
        messages = super().peek()
        if self._has_shown:
            self.later_peeks += 1
        elif any(messages):
            self._has_shown = True
            self._then()
        return messages


@pytest.fixture
def listen():
    listeners = []

    def call(*topics, then=lambda: None):
        listeners.append(WatchedListener(topics, then))
        return listeners[-1]

    yield call
    for listener in listeners:
        listener.close()


@pytest.fixture(params=["pubsub", "kafka"])
def new_topic(request):
    if request.param == "kafka":
        kafka = request.getfixturevalue("kafka")
        return lambda: Partitions(kafka, count=1)
    request.getfixturevalue("broker")
    return Topic


@pytest.mark.parametrize(("prefix", "id_type"), [("", "integer"), ("a", "text")])
def test_a_short_first_answer_does_not_settle_the_ids(new_topic, listen, prefix, id_type):
    topic = new_topic()
    topic.send(IN_TEXT[:3])
    rest = IN_TEXT.assign(id=prefix + IN_TEXT.id)[3:100]
    listener = listen(topic, then=lambda: topic.send(rest))
    assert first_messages.settle(spec(), listener).id_type == id_type


def test_a_short_first_answer_does_not_settle_the_task(new_topic, listen):
    topic = new_topic()
    topic.send(FRAME[:3].assign(y=0))
    listener = listen(topic, then=lambda: topic.send(FRAME[3:100].assign(y=12.5)))
    assert first_messages.settle(spec(task=None), listener).task == "regression"


def test_labels_that_come_just_after_the_events_settle_the_task(new_topic, listen):
    topic, label_topic = new_topic(), new_topic()
    unlabelled, labels = split(FRAME.assign(y=12.5))
    topic.send(unlabelled)
    listener = listen(topic, label_topic, then=lambda: label_topic.send(labels[:10]))
    assert first_messages.settle(spec(task=None, **JOIN), listener).task == "regression"


@pytest.mark.parametrize(
    ("ids", "id_type"),
    [(range(1000), "integer"), ([f"a{n}" for n in range(1000)], "text"), ([None] * 1000, "text")],
)
def test_labels_that_come_before_any_event_settle_the_ids(broker, listen, ids, id_type):
    topic, label_topic = Topic(), Topic()
    label_topic.send(FRAME[["known", "y"]][:1000].assign(id=ids))
    assert first_messages.settle(spec(**JOIN), listen(topic, label_topic)).id_type == id_type


def test_a_doubt_that_no_message_ends_gets_the_defaults(new_topic, listen):
    topic = new_topic()
    topic.send(IN_TEXT[:3])
    settled = first_messages.settle(spec(task=None), listen(topic))
    assert (settled.task, settled.id_type) == ("binary", "text")


@pytest.mark.parametrize(
    ("frame", "task", "id_type"),
    [
        (FRAME[:1].assign(y=2.5), "regression", "integer"),
        (FRAME[:1].assign(y=2.5, id="a1"), "regression", "text"),
        (IN_TEXT.assign(y=0), "binary", "integer"),
    ],
)
def test_a_message_that_leaves_no_doubt_is_not_kept_waiting(broker, listen, frame, task, id_type):
    topic = Topic()
    topic.send(frame, rows=len(frame))
    listener = listen(topic)
    settled = first_messages.settle(spec(task=None), listener)
    assert (settled.task, settled.id_type) == (task, id_type)
    assert listener.later_peeks == 0


def test_a_stop_during_the_doubt_settles_nothing(broker, listen):
    topic = Topic()
    topic.send(IN_TEXT[:3])
    listener = listen(topic, then=lambda: listener.close())
    assert first_messages.settle(spec(), listener) is None


def test_the_messages_in_memory_are_limited_and_all_taken_in_order(kafka, listen, monkeypatch):
    monkeypatch.setattr(first_messages, "_MOST_BYTES", 3 * PULL_BYTES)
    monkeypatch.setattr(first_messages, "QUIET_SECONDS", 3600)
    topic = Partitions(kafka, count=1)
    topic.send(FRAME.assign(y=None, padding="x" * 30_000))
    listener = listen(topic)
    assert first_messages.settle(spec(task=None), listener).task == "binary"
    offsets = []
    while len(offsets) < len(FRAME):
        pulls = [pull for _, pull in listener.take()]
        assert sum(pull.size for pull in pulls[:-1]) < PULL_BYTES
        offsets += [offset for pull in pulls for offset in pull.places.offsets]
    assert offsets == list(range(len(FRAME)))
