"""How far time has come for a shard, and which deliveries it has had. No Beam takes part."""

import json
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fourier_beam.models.cycles.clock import BEFORE_ALL, LATEST
from fourier_beam.models.cycles.durations import HOUR, MINUTE, SECOND
from fourier_beam.operators.events.parser import Parser
from fourier_beam.operators.events.rows import Labels
from fourier_beam.operators.learning.bulletins import MARGIN, MILLISECOND, Bulletin
from fourier_beam.operators.learning.chunks import Arrivals
from fourier_beam.operators.learning.coverage import Coverage
from fourier_beam.operators.learning.timekeeper import CONFIRM_SECONDS, Sources, Timekeeper
from fourier_beam.operators.sources.live.ledger import Ledger
from fourier_beam.operators.sources.live.subscription import Lease
from tests.helpers import events, spec
from tests.test_package import call

NOON = 1_709_553_600 * SECOND
NOW = NOON / SECOND
CLOCK = spec().clock
OURS = Sources(("events", "labels"), has_others=False)
LABEL = Arrivals(labels=Labels.of({"time": [NOON]}))


def keeper(sources=None, silence_is_a_label=False):
    return Timekeeper(CLOCK, sources or Sources(), silence_is_a_label)


def bulletin(reader, time):
    return Bulletin(reader, "life", time, time + MILLISECOND)


def test_the_rule_needs_no_beam():
    script = "import sys, fourier_beam.operators.learning.timekeeper; print(*sys.modules)"
    assert "apache_beam" not in call(sys.executable, "-c", script).split()


def test_a_micro_batch_is_complete_when_the_watermark_reaches_its_end():
    time = keeper()
    assert time.hear_rows(Arrivals(), BEFORE_ALL, NOW) == BEFORE_ALL
    assert time.next_watermark(None) is None
    assert time.next_watermark(NOON) == NOON + HOUR
    assert time.hear_watermark(NOON + HOUR - 1) == NOON
    assert time.hear_watermark(NOON + HOUR) == time.open_from == NOON + HOUR
    assert time.hear_watermark(NOON) == NOON + HOUR


def test_dataflow_s_watermark_is_taken_less_the_lateness():
    time = keeper(Sources(lateness=5 * MINUTE))
    assert time.next_watermark(NOON) == NOON + HOUR + 5 * MINUTE
    assert time.hear_watermark(NOON + HOUR + 4 * MINUTE) == NOON
    assert time.hear_watermark(NOON + HOUR + 5 * MINUTE) == NOON + HOUR


def test_on_dataflow_old_events_hold_back_a_watermark_that_has_jumped_to_the_present():
    time = keeper(Sources(lateness=MINUTE))
    old = events(50, days=1, start="2020-01-01")
    parsed = Parser(spec()).parse(pa.Table.from_pandas(old)).events
    time.hear_rows(Arrivals(parsed), BEFORE_ALL, NOW)
    assert time.hear_watermark(NOON) <= parsed.time.max()


def test_a_backlog_is_stored_under_the_keys_that_running_jobs_have():
    stored = {"limit": NOON, "oldest": NOON + HOUR, "replayed": 7, "fresh": 2}
    time = keeper(Sources(lateness=MINUTE))
    time.restore({"runner": NOON + 9 * HOUR, "replay": stored})
    assert time.to_dict()["replay"] == stored
    assert time.end_round() == NOON  # The oldest row, less the lateness, is in this micro-batch.
    assert time.to_dict()["replay"]["limit"] == NOON + HOUR - MINUTE


def test_time_never_passes_the_slowest_reader_even_in_a_drain():
    time = keeper(OURS)
    time.hear_bulletin(bulletin("events", NOON + 9 * HOUR))
    assert time.hear_watermark(LATEST) == BEFORE_ALL
    time.hear_bulletin(bulletin("labels", NOON))
    assert time.hear_watermark(LATEST) == NOON


def test_a_bulletin_that_overtook_its_events_moves_no_time():
    time = keeper(OURS)
    for reader in OURS.readers:
        time.hear_bulletin(bulletin(reader, NOON + 9 * HOUR))
    assert time.hear_rows(Arrivals(), BEFORE_ALL, NOW) == BEFORE_ALL
    assert time.hear_watermark(NOON + MINUTE) == NOON


def test_the_timer_leaps_to_the_readers_and_stays_until_it_has_fired():
    time = keeper(Sources(("events",), has_others=False))
    time.hear_bulletin(bulletin("events", NOON + 5 * HOUR))
    first = time.next_watermark(NOON)
    time.hear_bulletin(bulletin("events", NOON + 9 * HOUR))
    assert first == time.next_watermark(NOON) == NOON + 5 * HOUR + MILLISECOND
    time.hear_watermark(first)
    assert time.next_watermark(NOON) == NOON + 9 * HOUR + MILLISECOND
    time.hear_watermark(NOON + 9 * HOUR + MILLISECOND)
    assert time.next_watermark(NOON) is None


def test_where_silence_is_a_label_only_a_label_moves_time():
    time = keeper(silence_is_a_label=True)
    assert time.hear_watermark(NOON) == BEFORE_ALL
    assert time.hear_rows(Arrivals(), BEFORE_ALL, NOW) == BEFORE_ALL
    assert time.hear_rows(LABEL, BEFORE_ALL, NOW) == NOON


def test_on_dataflow_that_label_must_come_a_while_after_the_one_before():
    time = keeper(Sources(lateness=0), silence_is_a_label=True)
    time.hear_watermark(NOON)
    assert time.hear_rows(LABEL, BEFORE_ALL, NOW) == BEFORE_ALL
    assert time.hear_rows(LABEL, BEFORE_ALL, NOW + CONFIRM_SECONDS - 1) == BEFORE_ALL
    assert time.hear_rows(LABEL, BEFORE_ALL, NOW + CONFIRM_SECONDS) == NOON


@given(st.lists(st.tuples(st.sampled_from([*OURS.readers, "runner"]), st.integers(0, 600))))
def test_in_any_order_time_is_the_least_of_the_three_and_survives_being_stored(news):
    time = keeper(OURS)
    furthest = dict.fromkeys([*OURS.readers, "runner"], BEFORE_ALL)
    for name, minutes in news:
        moment = NOON + minutes * MINUTE
        furthest[name] = max(furthest[name], moment // HOUR * HOUR)
        if name == "runner":
            time.hear_watermark(moment)
        else:
            time.hear_bulletin(bulletin(name, moment))
        time.next_watermark(None)
        restored = keeper(OURS)
        restored.restore(json.loads(json.dumps(time.to_dict())))
        assert restored == time
        assert restored.hear_rows(Arrivals(), BEFORE_ALL, NOW) == min(furthest.values())


def delivered(number, newest, life="life"):
    return Bulletin("events", life, 0, 0, number, newest, leased=10 * number)


def test_a_delivery_is_safe_once_the_watermark_and_then_two_checkpoints_have_passed_it():
    coverage = Coverage()
    coverage.hear(delivered(3, NOON))
    assert coverage.needed_watermark == NOON + MARGIN
    assert coverage.receive(NOON + MARGIN - 1, ("events",)) is None
    assert (coverage.checkpoint(), coverage.checkpoint()) == ({}, {})
    assert coverage.receive(NOON + MARGIN, ("events",)).leased == 30
    assert (coverage.checkpoint(), coverage.checkpoint()) == ({}, {"life": 3})


def test_the_deliveries_of_a_reader_that_died_are_not_waited_for():
    coverage = Coverage()
    coverage.hear(delivered(3, NOON + HOUR, "old"))
    coverage.hear(delivered(1, NOON, "new"))
    coverage.receive(NOON + 2 * HOUR, ("events",))
    coverage.checkpoint()
    assert coverage.checkpoint() == {"new": 1}


@given(st.permutations(range(1, 30)), st.integers(0, 31))
def test_no_delivery_is_covered_ahead_of_the_watermark_in_any_order_of_bulletins(numbers, minutes):
    coverage = Coverage()
    for number in numbers:
        coverage.hear(delivered(number, NOON + number * MINUTE))
        coverage = Coverage.of(json.loads(json.dumps(coverage.to_dict())))
    coverage.receive(NOON + minutes * MINUTE, ("events",))
    coverage.checkpoint()
    covered = coverage.checkpoint().get("life", 0)
    if minutes > 29:
        assert covered == 29
    else:
        assert covered <= max(minutes - 1, 0)


@pytest.mark.parametrize("covered", range(4))
def test_a_ledger_acknowledges_what_is_covered_and_no_more(covered):
    ledger = Ledger()
    leases = [Lease() for _ in range(3)]
    for number, lease in enumerate(leases):
        ledger.add([lease], NOON + number * HOUR)
    for delivery in ledger.cover(covered):
        delivery.acknowledge()
    assert [lease.done for lease in leases] == [number < covered for number in range(3)]
    assert ledger.cover(covered) == []
    assert ledger.settled(NOON + 3 * HOUR) == NOON + covered * HOUR
