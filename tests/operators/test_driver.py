"""The driver as a live source meets it."""

import gc
import weakref

import pyarrow as pa
import pytest

from fourier_beam import Learner, Spec
from fourier_beam.models.cycles.clock import LATEST
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Receipts
from fourier_beam.operators.learning import policy
from fourier_beam.operators.learning.chunks import Advance, Arrivals, End, Stop
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.policy import AcknowledgingPolicy
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Limits
from fourier_beam.pipelines import conclusion
from tests.helpers import assert_same, events, spec, split
from tests.panels import FORECASTING, panel

FRAME = events(300)
SPEC = spec(id_type="integer")


def parsed(frame):
    return Parser(SPEC).parse(pa.Table.from_pandas(frame)).events


def test_a_stream_goes_on_after_a_drain_has_ended_it():
    chunks = [Arrivals(parsed(FRAME[:100])), End(), Arrivals(parsed(FRAME[100:])), Advance(LATEST)]
    reports = ShardDriver([Shard(SPEC)]).run(chunks)
    assert sum(len(report.predictions or ()) for report in reports) == 300


def test_a_message_is_safe_only_once_two_checkpoints_cover_it(monkeypatch):
    monkeypatch.setattr(policy, "_MOST_UNACKNOWLEDGED", 1)
    driver = ShardDriver([Shard(SPEC)], AcknowledgingPolicy(SPEC.only(Limits)))
    messages = [pa.table({"message": [n], "published": [n], "data": [b""]}) for n in range(3)]
    chunks = [Arrivals(messages=Receipts(message)) for message in messages]
    reports = driver.run([*chunks, Stop()])
    assert [report.safe for report in reports if report.checkpoint] == [0, 1, 2, 3, 3]


def test_the_library_covers_no_parts_that_it_did_not_write(run):
    """Or the next run would take the parts of one that crashed for committed."""
    first = run(FRAME[:100])
    learner = Learner.load(first.folder)
    second = run(FRAME[100:200], "--resume", output=first.folder).predictions
    for start in range(100, 200, 10):
        learner.learn(FRAME[start : start + 10])
    learner.save(first.folder)
    third = run(FRAME[200:], "--resume", output=first.folder).predictions
    assert_same(third[third.id < 200], second[second.id < 100])


@pytest.fixture
def alive(monkeypatch):
    """Turns the garbage collector off. Gives the shards and States that are made and not freed."""
    objects = weakref.WeakSet()
    initialise = Shard.__init__

    def initialise_and_watch(shard, *arguments, **keywords):
        initialise(shard, *arguments, **keywords)
        objects.update([shard, shard.state])

    monkeypatch.setattr(Shard, "__init__", initialise_and_watch)
    gc.disable()
    yield objects
    gc.enable()


IN_TORCH = ("default", "fmlp", "production")


@pytest.mark.parametrize("job", ["delayed labels", "joined labels", "forecast", *IN_TORCH])
def test_a_dropped_learner_is_freed_without_the_garbage_collector(alive, job):
    if job == "delayed labels":
        learner = Learner(spec(key="shop", label_delay="3h"))
        learner.learn(FRAME)
    elif job == "joined labels":
        learner = Learner(spec(label_time="known", label_timeout="6h"))
        learner.learn(*split(FRAME))
    elif job in IN_TORCH:
        learner = Learner(spec(model=job, backend="torch"))
        learner.learn(FRAME[:50])
    else:
        learner = Learner(Spec(**FORECASTING))
        learner.learn(panel(5))
        learner.forecast()
    assert alive
    del learner
    assert not alive


@pytest.mark.parametrize("flags", [(), ("--runner", "DirectRunner")])
def test_a_run_frees_its_shards_before_it_loads_them_for_the_report(alive, run, monkeypatch, flags):
    """Otherwise a large model would be in memory twice."""
    load_shards = conclusion.load_shards
    alive_when_loading = []

    def count_and_load(*arguments):
        alive_when_loading.append(len(alive))
        return load_shards(*arguments)

    monkeypatch.setattr(conclusion, "load_shards", count_and_load)
    run(FRAME, *flags)
    assert alive_when_loading == [0]
