"""`definition.predict` in one compiled call, for a model whose weights no longer change.

It calls the same fused forms as training does, and gives the same bits. What it saves is the Python
between them, which for one row costs ten times the arithmetic.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.typed import List

from fourier_beam.models.cycles.clock import EARLIEST
from fourier_beam.models.features.batch import Features, Steps
from fourier_beam.models.features.counts_fused import Counted, ScoringTable
from fourier_beam.models.features.counts_shared import TokensToFind, look_up_once
from fourier_beam.models.features.preparation import Prepared
from fourier_beam.models.features.robust_scaler import scaled_features
from fourier_beam.models.mixing import params as mixer_params
from fourier_beam.models.mixing.fused import arguments as mixing
from fourier_beam.models.mixing.fused.steps import run_steps as run_mixer
from fourier_beam.models.mixing.mixer import Mixer
from fourier_beam.models.mixing.params import LEVELS, SAVED_LEVELS
from fourier_beam.models.networks.factors import params as network_params
from fourier_beam.models.networks.factors.fused import arguments as network
from fourier_beam.models.networks.factors.fused.steps import run_steps as run_network
from fourier_beam.models.recipes.default.parts import LabelScales, Mixers, Parts
from fourier_beam.models.recipes.default.tuning import FIRST_TIMELESS_HEAD
from fourier_beam.models.runtime.jit import compiled
from fourier_beam.models.settings import ModelSettings

_NO_PHASE = np.empty((0, 0))


class _FrozenClock(NamedTuple):
    """In microseconds."""

    origin: int
    micro_batch: int
    periods: np.ndarray


class _FrozenMixer(NamedTuple):
    constants: mixing.Constants
    arrays: mixer_params.Arrays

    @classmethod
    def of(cls, mixer: Mixer) -> "_FrozenMixer":
        return cls(mixer.constants, mixer.arrays())


class _FrozenModel(NamedTuple):
    clock: _FrozenClock
    scales: np.ndarray  # Of the numeric features, as `scaled_features` takes them.
    table: ScoringTable
    network_constants: network.Constants
    network_arrays: network_params.Arrays
    mixers: Mixers[_FrozenMixer]
    labels: LabelScales  # By slot.


class _FrozenEvents(NamedTuple):
    """The fields of `Features` that a prediction reads."""

    slot: np.ndarray
    wall: np.ndarray
    batch_start: np.ndarray
    numeric: np.ndarray
    offsets: np.ndarray
    hashes: np.ndarray
    shares: np.ndarray
    columns: np.ndarray
    phase: np.ndarray  # It has no rows unless it was given.


class FrozenDefault:
    """`by_slot` is the scaling of one example of each slot."""

    def __init__(
        self, settings: ModelSettings, parts: Parts, by_slot: Prepared, scales: np.ndarray
    ) -> None:
        self._task = settings.objective
        self._bounds = by_slot.bounds
        labels = LabelScales.of(by_slot.inputs, parts.network.loss)
        periods = np.array([period.length for period in settings.periods])
        self._model = _FrozenModel(
            clock=_FrozenClock(settings.clock.origin, settings.clock.width, periods),
            scales=scales,
            table=parts.table.for_scoring(),
            network_constants=network.constants_of(parts.network),
            network_arrays=parts.network.arrays(),
            mixers=Mixers(*map(_FrozenMixer.of, parts.mixers)),
            labels=LabelScales(*map(np.ascontiguousarray, labels)),
        )
        self._boxed_model = _boxed(self._model)

    def __getstate__(self) -> dict[str, Any]:
        """For `copy.deepcopy`, which cannot copy the box."""
        return {name: value for name, value in vars(self).items() if name != "_boxed_model"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._boxed_model = _boxed(self._model)

    def predict(self, events: Features, phase: np.ndarray | None = None) -> np.ndarray:
        """As `ModelBank.predict`. The arrays must be contiguous and writable.

        `phase` [B, periods] is needed only where the times alone do not give it.
        """
        fields = _FrozenEvents(
            slot=events.slot,
            wall=events.wall,
            batch_start=events.batch_start,
            numeric=events.numeric,
            offsets=events.offsets,
            hashes=events.hashes,
            shares=events.shares,
            columns=events.columns,
            phase=_NO_PHASE if phase is None else np.ascontiguousarray(phase),
        )
        values = self._task.link(_predict(self._boxed_model, fields))
        if self._bounds:
            least, most = self._bounds
            values = np.maximum(values, least[events.slot, None])
            values = np.minimum(values, most[events.slot, None])
        return values


@compiled
def _boxed(model: _FrozenModel) -> List:
    """A list of the one model, which Numba takes as a pointer.

    Given the tuple itself, it would inspect and convert some sixty arrays in every call.
    """
    box = List()
    box.append(model)
    return box


@compiled
def _predict(boxed_model: List, events: _FrozenEvents) -> np.ndarray:
    """[B, K], as `definition.Prediction.output`."""
    model = boxed_model[0]
    steps = _steps_by_slot(events.slot)
    ticks, phase = _times(model.clock, events)
    tokens = TokensToFind(events.offsets, events.hashes, events.columns)
    counted = look_up_once(model.table, steps, events.slot, ticks, tokens)
    experts = _experts(model, events, steps, phase, counted)
    outputs = _blended(model.mixers, steps, _examples_to_mix(events, ticks, counted), experts)
    for example, k in np.ndindex(outputs.shape):
        slot = events.slot[example]
        outputs[example, k] *= model.labels.scale[slot, 0]
        outputs[example, k] += model.labels.centre[slot, 0]
    return outputs


@compiled
def _experts(
    model: _FrozenModel, events: _FrozenEvents, steps: Steps, phase: np.ndarray, counted: Counted
) -> np.ndarray:
    """[H, B, K]: the heads with the base rate added."""
    each = np.arange(len(events.slot))
    no_labels = np.zeros(len(events.slot))
    labels = model.labels
    prior = _rows_of(labels.prior, events.slot)
    examples = network.Examples(
        event=each,
        phase=phase,
        inputs=scaled_features(steps, each, each, events.numeric, model.scales),
        counts=counted.inputs,
        prior=prior,
        target=no_labels,
        weight=no_labels,
    )
    tokens = network.Tokens(
        offsets=events.offsets,
        columns=events.columns,
        shares=events.shares,
        entries=counted.entries,
        rows=counted.rows,
    )
    no_entries = np.zeros(0, np.int32)
    experts = run_network(
        model.network_constants, model.network_arrays, steps, examples, tokens, no_entries
    )
    for head, example, k in np.ndindex(experts.shape):
        slot = events.slot[example]
        if not labels.is_trained[slot, 0]:
            experts[head, example, k] = prior[example, k]
        experts[head, example, k] += labels.shift[slot, 0]
    return experts


@compiled
def _examples_to_mix(events: _FrozenEvents, ticks: np.ndarray, counted: Counted) -> mixing.Examples:
    """Only a category that has a row has levels."""
    each = np.arange(len(events.slot))
    no_labels = np.zeros(len(events.slot))
    shares = np.empty_like(events.shares)
    for t in range(len(shares)):
        shares[t] = events.shares[t] * (counted.rows[t] != 0)  # A branch here is hard to foresee.
    return mixing.Examples(
        event=each,
        bag=each,
        target=no_labels,
        weight=no_labels,
        ticks=ticks,
        offsets=events.offsets,
        rows=counted.rows,
        shares=shares,
    )


@compiled
def _blended(
    mixers: Mixers[_FrozenMixer], steps: Steps, examples: mixing.Examples, experts: np.ndarray
) -> np.ndarray:
    """[B, K]: both mixers, and the blend between them."""
    _, size, classes = experts.shape
    both = np.zeros((2, size, classes))
    periodic = both[0]
    timeless = both[1]
    blended = np.zeros((size, classes))
    _mix(mixers.periodic, steps, examples, experts, periodic)
    _mix(mixers.timeless, steps, examples, experts[FIRST_TIMELESS_HEAD:], timeless)
    _mix(mixers.blend, steps, examples, both, blended)
    for example, k in np.ndindex(blended.shape):
        least = min(periodic[example, k], timeless[example, k])
        most = max(periodic[example, k], timeless[example, k])
        blended[example, k] = min(max(blended[example, k], least), most)
    return blended


@compiled
def _steps_by_slot(slot: np.ndarray) -> Steps:
    """A prediction for each run of events that have one slot."""
    starts = np.empty(len(slot), np.int64)
    ends = np.empty(len(slot), np.int64)
    slots = np.empty(len(slot), np.int64)
    count = 0
    for event in range(len(slot)):
        if event == 0 or slot[event] != slot[event - 1]:
            slots[count] = slot[event]
            starts[count] = event
            count += 1
        ends[count - 1] = event + 1
    return Steps(slots[:count], starts[:count], ends[:count], np.zeros(count, np.int64))


@compiled
def _times(clock: _FrozenClock, events: _FrozenEvents) -> tuple[np.ndarray, np.ndarray]:
    """Each event's tick, and its phase in each period."""
    ticks = np.empty(len(events.slot), np.int64)
    for event in range(len(events.slot)):
        ticks[event] = (events.batch_start[event] - EARLIEST) // clock.micro_batch
    if len(events.phase):
        return ticks, events.phase
    phase = np.empty((len(events.slot), len(clock.periods)))
    for event in range(len(events.slot)):
        for period, length in enumerate(clock.periods):
            phase[event, period] = (events.wall[event] - clock.origin) % length / length
    return ticks, phase


@compiled
def _rows_of(by_slot: np.ndarray, slot: np.ndarray) -> np.ndarray:
    """by_slot[slot], which in that spelling takes Numba seconds to compile."""
    rows = np.empty((len(slot), by_slot.shape[1]))
    for event, k in np.ndindex(rows.shape):
        rows[event, k] = by_slot[slot[event], k]
    return rows


@compiled
def _mix(
    mixer: _FrozenMixer,
    steps: Steps,
    examples: mixing.Examples,
    experts: np.ndarray,
    outputs: np.ndarray,
) -> None:
    unused_saved = np.empty((*outputs.shape, SAVED_LEVELS + LEVELS), np.float32)
    no_sums = np.zeros(0)
    run_mixer(
        mixer.constants, mixer.arrays, steps, examples, experts, unused_saved, no_sums, outputs
    )
