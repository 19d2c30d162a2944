"""How time follows a subscription, against a broker that delivers in any order."""

import numpy as np
import pyarrow as pa
import pytest

from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.cycles.durations import HOUR, MINUTE, SECOND
from fourier_beam.operators.events.messages import Message
from fourier_beam.operators.events.rows import Events, Receipts
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.sources.live.subscription import Lease, Pull
from fourier_beam.operators.sources.live.watermark import Timing, Watermark
from tests.helpers import spec

NOW, PAST = 480_000 * HOUR, 380_000 * HOUR


class Reader:
    """Pulls twice a second from NOW on, and counts the events that come behind the watermark."""

    def __init__(self, lateness=MINUTE, hidden=0, newest=BEFORE_ALL, idle=5):
        timing = Timing(lateness, idle * SECOND, HOUR)
        self.mark = Watermark(spec(), timing, newest)
        self.seconds, self.late, self._hidden = 0.0, 0, hidden

    @property
    def now(self):
        return NOW + int(self.seconds * SECOND)

    def pull(self, times=(), published=None):
        return self.hear([self.answer(times, published)])

    def answer(self, times=(), published=None):
        """The next pull, and the times of its events."""
        self.seconds += 0.5
        times = np.array(times, np.int64)
        published = np.full(len(times), self.now) if published is None else published
        messages = [Message("", b"", int(at)) for at in published]
        return Pull(messages, Lease(), self.now, self.seconds, self._hidden), times

    def hear(self, answers):
        pulls = [pull for pull, _ in answers]
        times = np.concatenate([times for _, times in answers])
        published = np.array([sent.published for pull in pulls for sent in pull.messages], np.int64)
        self.late += int((times < self.mark.time).sum())
        numbers = np.arange(len(times))
        rows = pa.table({"time": times, "rank": numbers, "row": numbers, "message": numbers})
        chunk = Arrivals(
            Events(rows), messages=Receipts(pa.table({"published": published, "message": numbers}))
        )
        self.mark.hear(pulls, chunk)
        return self.mark.time

    def drop(self):
        self._hidden = self.seconds + 11

    def wait(self, seconds):
        return [self.pull() for _ in range(int(2 * seconds))][-1]


def test_time_is_the_newest_event_less_the_lateness_and_idling_closes_only_what_is_open():
    reader = Reader(lateness=2 * HOUR, idle=8)
    reader.pull([PAST + 5 * HOUR + 1, PAST])
    assert reader.wait(6) == PAST + 3 * HOUR
    assert reader.wait(3) == reader.wait(1000) == PAST + 6 * HOUR


def test_a_micro_batch_that_real_time_is_still_in_stays_open_however_idle():
    reader = Reader()
    reader.pull([NOW])
    assert reader.wait(3600) <= NOW
    assert reader.wait(62) == reader.wait(7200) == NOW + HOUR


def test_a_clock_that_runs_fast_makes_no_other_event_late():
    reader = Reader(lateness=0)
    reader.seconds = 1800
    reader.pull([NOW + 80 * MINUTE])
    assert reader.wait(60) == NOW


@pytest.mark.parametrize("seed", range(3))
def test_a_backlog_in_random_order_with_ever_longer_silences_has_no_late_event(seed):
    reader, order = Reader(idle=1), np.random.default_rng(seed).permutation(50_000)
    for number, part in enumerate(np.split(order, 500)):
        reader.pull(PAST + part * MINUTE, NOW - HOUR + part)
        if number % 100 == 0:
            reader.wait(4 * 1.3 ** (number // 100))
    assert reader.late == 0
    assert reader.wait(20) == PAST + 834 * HOUR


def test_pulls_that_are_heard_together_make_no_silence_of_the_time_before_them():
    reader = Reader()
    reader.wait(20)
    first = reader.answer([PAST + 3 * HOUR])
    straggler = reader.answer([PAST], [reader.now - SECOND])
    reader.hear([first, straggler])
    assert reader.wait(6) == PAST + 4 * HOUR


def test_what_a_dropped_stream_lost_is_waited_for_and_many_drops_do_not_stop_time():
    reader, lost = Reader(), {}
    for step in range(600):
        times, published = [PAST + step * HOUR], [reader.now]
        if step % 10 == 9:
            reader.drop()
            lost[step + 20], times, published = (times, published), [], []
        again = lost.pop(step, ([], []))
        watermark = reader.pull(times + again[0], np.array(published + again[1], np.int64))
    assert reader.late == 0
    assert watermark > PAST + 450 * HOUR


def test_a_job_that_stays_behind_still_makes_progress():
    reader, rng = Reader(), np.random.default_rng(0)
    order = np.argsort(np.arange(400_000) + rng.integers(0, 20_000, 400_000))
    for part in np.split(order, 400):
        watermark = reader.pull(PAST + part * MINUTE, NOW - HOUR + part)
    assert reader.late == 0
    assert watermark > PAST + 300_000 * MINUTE


def test_a_job_that_stays_behind_a_broker_with_no_order_at_all_makes_progress_too():
    reader, rng, backlog = Reader(), np.random.default_rng(0), np.empty(0, np.int64)
    for _ in range(1200):
        backlog = rng.permutation(np.append(backlog, reader.now - rng.integers(0, 500_000, 110)))
        taken, backlog = backlog[:100], backlog[100:]
        watermark = reader.pull(PAST + (taken - NOW) * 3600, taken)
    assert watermark > PAST + 200 * HOUR
    assert reader.late < 120


def test_after_a_crash_time_waits_for_the_dead_job_s_leases():
    reader = Reader(hidden=11, newest=PAST)
    reader.pull([PAST + 100 * HOUR])
    assert reader.wait(9) == BEFORE_ALL
    reader.pull([PAST + HOUR], np.array([NOW - MINUTE]))
    assert reader.wait(6) == PAST + 101 * HOUR
    assert Reader(newest=PAST).wait(6) == PAST + HOUR
