"""What a new live job infers does not depend on how a broker cuts up its first messages."""

from itertools import pairwise

import numpy as np
import pytest

from benchmarks.commands import until
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.schemes import open_subscription
from fourier_beam.operators.sources.live.listener import Listener
from fourier_beam.operators.sources.live.subscription import PULL_BYTES
from fourier_beam.pipelines.first_messages import settle
from tests.helpers import events, spec, split
from tests.live import Partitions, Topic, lines

FRAME = events(1200)[["id", "ts", "known", "x", "c"]].assign(y=lambda frame: frame.id % 2)
QUOTED = FRAME.assign(id=FRAME.id.astype(str))  # As `feed` sends a CSV file.
NONE = FRAME[:0]
JOIN = {"label_time": "known", "label_timeout": "1d"}


class ScriptedListener:
    """Answers once a second, with a message for each row of the next frames, and then with none.

    An answer is a frame of events, or a pair of events and labels.
    """

    def __init__(self, *answers, stopped_after=100):
        self._answers = [answer if isinstance(answer, tuple) else (answer,) for answer in answers]
        self._silence = [NONE] * len(self._answers[0])
        self._stopped_after = stopped_after
        self.listened = 0

    @property
    def ending(self):
        return self.listened >= self._stopped_after

    def peek(self):
        self.listened += 1
        frames = self._answers.pop(0) if self._answers else self._silence
        return [[Message("", line, 0) for line in lines(frame) if line] for frame in frames]


@pytest.mark.parametrize(
    ("answers", "id_type", "seconds"),
    [
        ([FRAME[:1]], "integer", 1),
        ([FRAME[:1].assign(id="a1")], "text", 1),
        ([FRAME[:1].assign(id=[[1, 2]])], "text", 1),
        ([FRAME[:1].assign(id=[{"a": 1}])], "text", 6),  # That is a field `id.a`, and no id.
        ([QUOTED[:20]], "integer", 1),
        ([QUOTED[:19]], "text", 6),
        ([QUOTED[:19], NONE, QUOTED[19:20]], "integer", 3),
        ([QUOTED[:3], FRAME[3:4].assign(id="a1")], "text", 2),
        ([FRAME[:1].assign(id=None), FRAME[1:2]], "integer", 2),
        ([NONE] * 9 + [QUOTED[:1]] + [NONE] * 4 + [QUOTED[1:]], "integer", 15),
    ],
)
def test_the_job_listens_for_as_long_as_the_ids_are_in_doubt(answers, id_type, seconds):
    listener = ScriptedListener(*answers)
    assert settle(spec(), listener).id_type == id_type
    assert listener.listened == seconds


@pytest.mark.parametrize(
    ("answers", "task", "seconds"),
    [
        ([FRAME[:1000]], "binary", 1),
        ([FRAME[:999]], "binary", 6),
        ([FRAME.assign(y=None)], "binary", 6),
        ([FRAME[:3].assign(y=2.5)], "regression", 6),
        ([FRAME[:999].assign(y=0), FRAME[999:1000].assign(y=2.5)], "regression", 2),
        ([FRAME[:1].assign(y=999), FRAME[1:]], "binary", 2),
    ],
)
def test_the_job_listens_for_as_long_as_the_task_is_in_doubt(answers, task, seconds):
    listener = ScriptedListener(*answers)
    assert settle(spec(task=None), listener).task == task
    assert listener.listened == seconds


@pytest.mark.parametrize(
    ("frame", "warnings"),
    [
        (QUOTED, []),
        (FRAME[:30], ["--task binary is a guess, since few labels came (30)"]),
        (FRAME.assign(y="buy"), ["y holds words"]),
        (QUOTED[:3].assign(y=2.5), ["too few ids came", "--task regression is a guess"]),
    ],
)
def test_a_guess_is_warned_of(caplog, frame, warnings):
    settle(spec(task=None), ScriptedListener(frame))
    messages = [record.message for record in caplog.records if record.name == "fourier_beam"]
    for message, start in zip(messages, warnings, strict=True):
        assert message.startswith(start)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("ids", [FRAME, QUOTED], ids=["numbers", "quoted"])
def test_short_answers_give_the_settings_of_one_long_answer(ids, seed):
    """The first rows mislead: they have labels of zero, and some have no id."""
    rng = np.random.default_rng(seed)
    frame = ids.assign(y=np.where(FRAME.id < 30, 0, 2.5), id=ids.id.astype(object))
    frame.loc[rng.choice(10, 5), "id"] = None
    cuts = [0, *sorted(rng.choice(12, 4, replace=False) + 1), len(frame)]
    listener = ScriptedListener(*(frame[first:end] for first, end in pairwise(cuts)))
    settled = settle(spec(task=None), listener)
    assert settled == settle(spec(task=None), ScriptedListener(frame))
    assert (settled.task, settled.id_type) == ("regression", "integer")


@pytest.mark.parametrize(
    ("ids", "id_type"),
    [(FRAME.id, "integer"), (QUOTED.id, "integer"), ("a" + QUOTED.id, "text"), (None, "text")],
)
@pytest.mark.parametrize("event_count", [0, 3])
def test_labels_that_come_ahead_of_the_events_settle_the_ids(ids, id_type, event_count):
    labels = FRAME[["known", "y"]].assign(id=ids)
    listener = ScriptedListener((QUOTED[:event_count], labels))
    assert settle(spec(**JOIN), listener).id_type == id_type


def test_the_events_say_more_about_their_ids_than_the_labels_do():
    listener = ScriptedListener((FRAME[:1], FRAME[["known", "y"]][:1].assign(id="test")))
    assert settle(spec(**JOIN), listener).id_type == "integer"


@pytest.mark.parametrize("dropped", [["y"], ["ts", "y"]])
def test_the_job_keeps_no_more_than_32_mib_waiting(dropped):
    twelve_mib = FRAME[:24].drop(columns=dropped).assign(padding="x" * 2**19)
    listener = ScriptedListener(*[twelve_mib] * 5)
    assert settle(spec(task=None), listener).task == "binary"
    assert listener.listened == 3


@pytest.mark.parametrize("first", [NONE, QUOTED[:3]], ids=["no message", "in doubt"])
def test_a_stop_settles_nothing(first):
    assert settle(spec(), ScriptedListener(first, stopped_after=2)) is None


class InterruptedListener(Listener):
    """Calls `then` once it has shown its first messages, so that those come alone."""

    def __init__(self, topics, then):
        super().__init__([open_subscription(topic.subscription, False) for topic in topics])
        self._then = then

    def peek(self):
        messages = super().peek()
        if any(messages) and self._then:
            self._then()
            self._then = None
        return messages


@pytest.fixture
def listen():
    listeners = []

    def call(*topics, then=None):
        listeners.append(InterruptedListener(topics, then))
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


def test_a_brokers_short_first_answer_settles_nothing(new_topic, listen):
    topic = new_topic()
    topic.send(QUOTED[:3])
    listener = listen(topic, then=lambda: topic.send(QUOTED[3:].assign(y=12.5)))
    settled = settle(spec(task=None), listener)
    assert (settled.task, settled.id_type) == ("regression", "integer")


def test_a_few_labels_that_come_just_after_the_events_settle_the_task(new_topic, listen):
    topic, label_topic = new_topic(), new_topic()
    unlabelled, labels = split(FRAME.assign(y=12.5))
    topic.send(unlabelled)
    listener = listen(topic, label_topic, then=lambda: label_topic.send(labels[:10]))
    assert settle(spec(task=None, **JOIN), listener).task == "regression"


def test_what_was_peeked_at_is_taken_in_order_and_a_little_at_a_time(kafka, listen):
    topic = Partitions(kafka, count=1)
    topic.send(FRAME.assign(padding="x" * 30_000))
    listener = listen(topic)
    peeked = []
    offsets = []

    def has_peeked_at_most_of_them():
        (messages,) = listener.peek()
        peeked.extend(messages)
        return len(peeked) >= 900

    def has_taken_all():
        pulls = [pull for _, pull in listener.take()]
        assert sum(pull.size for pull in pulls[:-1]) < PULL_BYTES
        offsets.extend(offset for pull in pulls for offset in pull.places.offsets)
        return len(offsets) >= len(FRAME)

    until(has_peeked_at_most_of_them)
    until(has_taken_all, seconds=60)
    assert offsets == list(range(len(FRAME)))
