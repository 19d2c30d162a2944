"""The fused counts and scalers give what their plain forms define."""

from collections import deque
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.special import expit

from fourier_beam.models.features import definition
from fourier_beam.models.features.batch import Batch, Features, Steps
from fourier_beam.models.features.counts_definition import KeyCounts
from fourier_beam.models.features.counts_fused import look_up
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.moment_scaler import CLIP, MomentScaler
from fourier_beam.models.features.robust_scaler import RobustScaler
from fourier_beam.models.features.scalers_definition import MomentColumn, RobustColumn
from fourier_beam.models.features.table import CategoryTable
from fourier_beam.models.settings import ModelSettings
from fourier_beam.models.state import State

SLOTS = (1, 2)
FIRST_TICK = 5_000_000
PRIOR_LOGIT = -0.5


def tensors(arrays):
    return type(arrays)(*map(torch.from_numpy, arrays))


def one_step(slot, size, is_update):
    return Steps(*np.array([[slot], [0], [size], [is_update]], np.int64))


def random_events(random, slot, size, drift=0):
    """Events with an item, which is new as `drift` grows, and a list of up to four tags."""
    lengths = 1 + random.integers(0, 5, size)
    columns = np.concatenate([[0] + [1] * (length - 1) for length in lengths])
    values = np.where(columns == 0, drift, 0) + random.zipf(1.5, len(columns))
    zeros = np.zeros(size, np.int64)
    return Features.without_tokens(zeros + slot, zeros, zeros, np.empty((size, 0)))._replace(
        offsets=np.append(0, lengths.cumsum()),
        hashes=combine(columns, values),
        shares=np.ones(len(columns), np.float32),
        columns=columns.astype(np.uint16),
    )


class MicroBatch(NamedTuple):
    """One key's events, with the codes that are saved when they are predicted."""

    events: Features
    labels: np.ndarray
    weights: np.ndarray
    saved: np.ndarray


class FusedTable:
    """A CategoryTable with two keys, which takes one step at a time."""

    def __init__(self, task="binary", hash_bits=18):
        settings = ModelSettings(
            period="1d",
            micro_batch="1h",
            task=task,
            key="shop",
            categorical="item,tags",
            hash_bits=hash_bits,
        )
        self.task = task
        self.state = State()
        Index(self.state, "slot", "keys").add(combine(7, np.array(SLOTS)))
        self.table = CategoryTable(settings, self.state)

    def micro_batch(self, random, slot, size, drift=0):
        labels = (
            random.normal(0, 5, size) if self.task == "regression" else random.random(size) < 0.4
        )
        return MicroBatch(
            events=random_events(random, slot, size, drift),
            labels=labels.astype(float),
            weights=random.uniform(0.5, 2, size),
            saved=np.zeros(size, self.table.saved_type),
        )

    def step(self, micro_batch, tick, is_update=False, in_turn=True):
        events = micro_batch.events
        size = len(events.slot)
        batch = Batch(
            steps=one_step(events.slot[0], size, is_update),
            step_ticks=np.array([tick]),
            cycles=np.zeros(1, np.int64),
            event=np.arange(size),
            inputs=np.empty((size, 0), np.float32),
            target=micro_batch.labels,
            weight=micro_batch.weights,
            phase=np.empty((size, 0)),
            event_ticks=np.full(size, tick),
            offsets=events.offsets,
            rows=np.empty(0, np.int64),
            shares=events.shares,
        )
        prior = np.full((size, 1), PRIOR_LOGIT)
        (piece,) = self.table.pieces(batch, events, prior, micro_batch.saved, in_turn, lambda: None)
        return piece

    def defined_inputs(self, events, tick):
        looked_up = self.table.looked_up(events)
        inputs = definition.count_inputs(
            self.table.rules,
            tensors(looked_up.counts),
            torch.from_numpy(looked_up.examples),
            torch.from_numpy(looked_up.columns),
            tensors(looked_up.keys),
            torch.full((len(events.slot),), tick),
            torch.from_numpy(looked_up.means),
        )
        return inputs.numpy()


def trained_table(task, ticks=60):
    random = np.random.default_rng(0)
    fused = FusedTable(task)
    for tick in range(ticks):
        for slot in SLOTS:
            micro_batch = fused.micro_batch(random, slot, 30, drift=tick // 4)
            fused.step(micro_batch, FIRST_TICK + tick)
            fused.step(micro_batch, FIRST_TICK + tick, is_update=True)
    return fused


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_scoring_gives_the_defined_count_inputs_and_changes_nothing(task):
    fused = trained_table(task)
    random = np.random.default_rng(1)
    before = {name: array.copy() for name, array in fused.state.arrays().items()}
    # Slot 0 is an unknown key. The ticks are in the past, the newest, the next and far ahead.
    for slot in (0, *SLOTS):
        for tick in FIRST_TICK + np.array([-9, 30, 59, 60, 75, 5000]):
            micro_batch = fused.micro_batch(random, slot, 50, drift=12)
            events = micro_batch.events
            piece = fused.step(micro_batch, tick, in_turn=False)
            np.testing.assert_array_equal(piece.counts, fused.defined_inputs(events, tick))

            counted = look_up(
                fused.table.for_scoring(),
                piece.examples.steps,
                events.slot,
                piece.examples.event_ticks,
                events.offsets,
                events.hashes,
                events.columns,
            )
            np.testing.assert_array_equal(counted.inputs, piece.counts)
            for other in (counted, fused.table.looked_up(events)):
                np.testing.assert_array_equal(other.entries, piece.entries)
                np.testing.assert_array_equal(other.rows, piece.examples.rows)
    np.testing.assert_equal(fused.state.arrays(), before)


def test_a_prediction_in_turn_does_not_count_its_own_micro_batch():
    fused = trained_table("binary", ticks=20)
    micro_batch = fused.micro_batch(np.random.default_rng(1), SLOTS[0], 200, drift=5)
    expected = fused.defined_inputs(micro_batch.events, FIRST_TICK + 22)
    np.testing.assert_array_equal(fused.step(micro_batch, FIRST_TICK + 22).counts, expected)


def tokens_by_event(events):
    return [hashes.tolist() for hashes in np.split(events.hashes, events.offsets[1:-1])]


def count_labels(plain, micro_batch, tick, task):
    base_rate = expit(PRIOR_LOGIT) if task == "binary" else 1
    for event, tokens in enumerate(tokens_by_event(micro_batch.events)):
        weight = micro_batch.weights[event]
        observed = weight * micro_batch.labels[event]
        plain.count_label(tick, tokens, observed, weight * base_rate, micro_batch.saved[event])


def assert_same_counts(fused, slot, plain):
    counts = fused.table.for_scoring().counts
    places = np.flatnonzero(counts.entries["slot"] == slot)
    tokens = fused.state["table/hashes"][places] ^ fused.state["keys"][slot]
    assert sorted(tokens) == sorted(plain.categories)

    entries = counts.entries[places]
    categories = [plain.categories[token] for token in tokens]
    for field in ("first_seen", "last_seen", "last_labelled", "pending", "labels"):
        assert entries[field].tolist() == [getattr(category, field) for category in categories]
    for field in ("volume", "observed", "expected"):
        sums = [getattr(category, field) for category in categories]
        np.testing.assert_allclose(entries[field], sums, rtol=1e-5, atol=1e-4, err_msg=field)
    has_factors = [category.has_factors for category in categories]
    assert (entries["row"] > 0).tolist() == has_factors

    key = counts.keys[slot]
    for field in ("clock", "first_tick", "newest_tick", "examples"):
        assert key[field] == getattr(plain, field)
    assert key["with_row"] == sum(has_factors)
    assert key["without_row"] == len(categories) - sum(has_factors)
    np.testing.assert_allclose(counts.means[slot], plain.means, atol=1e-3)


@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize(("hash_bits", "delay"), [(18, 0), (4, 0), (4, 5)])
def test_counts_move_and_are_evicted_as_defined(task, hash_bits, delay):
    """Labels come `delay` micro-batches late, by when some of their categories have gone."""
    random = np.random.default_rng(2)
    fused = FusedTable(task, hash_bits)
    plain = {slot: KeyCounts(fused.table.rules) for slot in SLOTS}
    waiting = {slot: deque() for slot in SLOTS}
    tick = FIRST_TICK
    for number in range(120):
        tick += int(random.choice([0, 1, 4, 5000], p=[0.08, 0.8, 0.1, 0.02]))
        slot = random.choice(SLOTS)
        micro_batch = fused.micro_batch(random, slot, 12, drift=number // 3)
        fused.step(micro_batch, tick)
        plain[slot].open_micro_batch(tick)
        for tokens in tokens_by_event(micro_batch.events):
            plain[slot].count_event(tokens)

        waiting[slot].append(micro_batch)
        if len(waiting[slot]) > delay:
            labelled = waiting[slot].popleft()
            piece = fused.step(labelled, tick, is_update=True)
            count_labels(plain[slot], labelled, tick, task)
            last_inputs = labelled.saved[-1] - plain[slot].means
            np.testing.assert_allclose(piece.counts[-1], last_inputs, atol=1e-3)
        assert_same_counts(fused, slot, plain[slot])

    rows = fused.table.for_scoring().counts.entries["row"]
    assert sorted(rows[rows > 0]) == list(range(1, fused.state.sizes["factors"]))
    assert (fused.state.sizes["category"] < 150) == (hash_bits == 4)


def test_a_category_keeps_its_factors_through_evictions():
    random = np.random.default_rng(3)
    fused = FusedTable(hash_bits=4)
    factors_by_token = {}
    for number in range(40):
        micro_batch = fused.micro_batch(random, SLOTS[0], 20, drift=number)
        fused.step(micro_batch, FIRST_TICK + number)
        rows = fused.step(micro_batch, FIRST_TICK + number, is_update=True).examples.rows
        for token, row in zip(micro_batch.events.hashes[rows > 0], rows[rows > 0], strict=True):
            factors = fused.state["table/factors"][row].tolist()
            assert factors_by_token.setdefault(token, factors) == factors
    assert len(factors_by_token) > 2 * fused.state.sizes["factors"]


def awkward_numbers(random, cycle, size):
    """[size, 6] Columns that between them meet every rule of the scalers, over 40 cycles."""
    noise = random.normal(size=(6, size))
    error_code = np.where(random.random(size) < 0.1, 1e9, noise[0]) if cycle % 9 == 5 else noise[0]
    jump = noise[1] + (500 if cycle >= 12 else 0)
    wrong_unit = (10 + noise[2]) * (1e6 if cycle in (0, 20) else 1)
    constant = np.full(size, 3.0 if cycle < 25 else 70.0)
    late_start = noise[4] * (0 if cycle < 14 else 1e4 if cycle == 14 else 1)
    sparse = np.where(random.random(size) < 0.8, np.nan, random.standard_cauchy(size))
    return np.column_stack([error_code, jump, wrong_unit, constant, late_start, sparse])


def test_the_robust_scaler_gives_the_defined_inputs():
    random = np.random.default_rng(0)
    scaler = RobustScaler(State(), "features", 6)
    slots = np.zeros(20, np.int64)
    for cycle in np.arange(40).repeat(2):
        numeric = awkward_numbers(random, cycle, 20)
        for is_update in (False, True):
            steps = one_step(0, 20, is_update)
            inputs = scaler.inputs(steps, np.array([cycle]), np.arange(20), numeric)
            scales = tensors(scaler.looked_up(slots))
            defined = definition.scaled_numbers(scales, torch.from_numpy(numeric))
            np.testing.assert_array_equal(inputs, defined.numpy())


def assert_same_fields(record, fields):
    assert set(record.dtype.names) == set(fields)
    for name, value in fields.items():
        if isinstance(value, dict):
            assert_same_fields(record[name], value)
        else:
            assert record[name] == pytest.approx(value, rel=1e-9, abs=1e-12), name


def awkward_updates(seed):
    """Cycles and their values. Some cycles have several updates, and some too few values."""
    random = np.random.default_rng(seed)
    for cycle in range(40):
        for _ in range(random.integers(1, 4)):
            yield cycle, awkward_numbers(random, cycle, random.integers(1, 30))


@pytest.mark.parametrize("seed", range(4))
def test_the_robust_scaler_takes_in_values_as_defined(seed):
    features = RobustScaler(State(), "features", 6)
    labels = RobustScaler(State(), "labels")
    plain = [RobustColumn() for _ in range(6)]
    for cycle, numeric in awkward_updates(seed):
        steps = one_step(0, len(numeric), is_update=True)
        features.inputs(steps, np.array([cycle]), np.arange(len(numeric)), numeric)
        for record, column, values in zip(features.columns[0], plain, numeric.T, strict=True):
            column.update(cycle, values)
            assert_same_fields(record, asdict(column))

        values = numeric[:, 0].copy()
        scales = labels.scales(steps, np.array([cycle]), values)
        low, high = plain[0].bounds()
        assert scales.is_wild.tolist() == ((values < low) | (values > high)).tolist()
        overall = asdict(plain[0].overall)
        assert scales.deviation**2 == pytest.approx(overall.pop("variance"))
        for field, value in overall.items():
            assert getattr(scales, field) == pytest.approx(value)
    assert features.set_aside().tolist() == [column.set_aside for column in plain]


def test_the_scaler_of_version_1_takes_in_values_and_scales_them_as_defined():
    features = MomentScaler(State(), "features", 6)
    labels = MomentScaler(State(), "labels")
    plain = [MomentColumn() for _ in range(6)]
    for _, numeric in awkward_updates(seed=0):
        steps = one_step(0, len(numeric), is_update=True)
        inputs = features.inputs(steps, np.arange(len(numeric)), numeric)
        assert (inputs[:, 0] == 1).all()
        np.testing.assert_array_equal(inputs[:, 2::2], np.isnan(numeric))
        for feature, column in enumerate(plain):
            column.update(numeric[:, feature])
            assert_same_fields(features.columns[0, feature], asdict(column))
            scores = (numeric[:, feature] - column.mean) / (column.variance**0.5 or np.inf)
            expected = np.nan_to_num(scores).clip(-CLIP, CLIP)
            np.testing.assert_allclose(inputs[:, 1 + 2 * feature], expected, atol=1e-6)

        moments = labels.moments(steps, numeric[:, 0].copy())
        assert moments.count == pytest.approx(plain[0].count)
        assert moments.mean == pytest.approx(plain[0].mean)
        assert moments.deviation**2 == pytest.approx(plain[0].variance)
