"""The models of a group of keys."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fourier_beam.models.config.catalog import recipe
from fourier_beam.models.cycles.clock import EARLIEST
from fourier_beam.models.features.batch import Batch, Features
from fourier_beam.models.features.buckets import NO_TOKEN_ROWS, Buckets, TokenRows
from fourier_beam.models.features.calendar import Calendar
from fourier_beam.models.features.index import NO_LIMIT, Index
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.moment_scaler import MomentScaler
from fourier_beam.models.features.plan import Examples, StepPlan, inverse
from fourier_beam.models.features.preparation import (
    MomentPreparation,
    NoPreparation,
    Prepared,
    RobustPreparation,
)
from fourier_beam.models.features.robust_scaler import RobustScaler
from fourier_beam.models.features.table import COUNTS
from fourier_beam.models.networks.ages import Ages
from fourier_beam.models.networks.backends import place
from fourier_beam.models.networks.network import Network
from fourier_beam.models.recipes.builder import Builder, Model, Weights
from fourier_beam.models.recipes.quantiles import Spread
from fourier_beam.models.runtime.gpu_driver import may_have_gpu
from fourier_beam.models.settings import COMPANIONS, FORECAST, ModelSettings
from fourier_beam.models.state import Axis, Role, State

if TYPE_CHECKING:
    from fourier_beam.models.gpu_check import Verdict

_WITHOUT_TIME = (*COMPANIONS.values(), "online", "online-3x")


class Predicted(NamedTuple):
    """For the examples that a plan predicts, in its order."""

    values: dict[str, np.ndarray]  # By model, as the task's link gives them.
    versions: np.ndarray  # The updates that the key's model had made.


class _Member(NamedTuple):
    model: Model
    preparation: type  # Of its inputs. Models with one kind of preparation share its scalers.


class ModelBank:
    """Predicts and learns, with one set of weights for each key and each model of the settings.

    It owns the weights, their optimiser and the scalers, as arrays of `state` in which each key has
    a slot. It knows nothing of streams: a StepPlan says what to predict and learn, and in which
    order. Slot 0 is never trained, and stands for every key that has not been added.

    Any number of threads may `predict` at once, while none calls `run` or adds keys.

    `read` opens a file of first weights. It is None if a checkpoint will bring them.
    `free_memory` is called between the slices of a large micro-batch.
    With `checks_gpu`, a GPU is first tried on copies of the models.

    >>> settings = ModelSettings(period="1d", micro_batch="1h", task="binary", model="online")
    >>> bank = ModelBank(settings)
    >>> zero = np.zeros(1, np.int64)
    >>> slot = bank.keys.add(zero)
    >>> event = Features.without_tokens(slot, wall=zero, batch_start=zero, numeric=np.zeros((1, 1)))
    >>> before = bank.predict(event)
    >>> click = Examples(event=zero, slot=slot, batch_start=zero, label=np.ones(1))
    >>> bank.run(event, StepPlan.of(predict=click, learn=click), {}).versions.tolist()
    [0]
    >>> bool(bank.predict(event) > before)
    True
    """

    def __init__(
        self,
        settings: ModelSettings,
        read: Callable[[str], Weights] | None = None,
        free_memory: Callable[[], None] = lambda: None,
        checks_gpu: bool = True,
    ) -> None:
        gpu_fault = functools.partial(_gpu_fault, settings) if checks_gpu else lambda: None
        self._calendar = Calendar(settings)
        settings = self._calendar.with_holiday_settings(settings)
        self._settings = settings
        self._task = settings.objective
        self._clock = settings.clock
        self._free_memory = free_memory
        self.most_categories = NO_LIMIT  # Further ones are treated as unseen.

        self.state = State()
        self.keys = Index(self.state, "slot", "keys")  # From the hash of a key to its slot.
        self.state.declare("updates", "slot", Role.STATISTIC, np.array(0))
        self._buckets = Buckets(settings, self.state)

        preparations = {
            name: _preparation_of(name, version) for name, version in settings.versions.items()
        }
        self._preparations = {
            preparation: preparation(settings, self.state)
            for preparation in dict.fromkeys(preparations.values())
        }
        build = Builder(settings, self.state, read)
        self._members = [
            _Member(recipe(name, version)(name, build), preparations[name])
            for name, version in settings.versions.items()
        ]
        self.spreads = _spreads(build, preparations)
        self.networks = build.networks
        self.device_sentence = place(self.networks, settings, gpu_fault)
        self.series = build.series
        self._upgrades = build.upgrades
        self._table = build.table

        # What the models save of an event when they predict it, to learn from later.
        self.saved_types: dict[str, np.dtype] = {}
        for member in self._members:
            self.saved_types |= member.model.saved_outputs
        for name in self.spreads:
            self.saved_types[f"{name}/spread"] = np.dtype((float, (self._task.width,)))

        with_buckets = [network for network in self.networks if isinstance(network, Network)]
        self._uses_buckets = bool(with_buckets)
        has_schedule = any(network.rule.schedule for network in with_buckets)
        self._ages = Ages(self.state) if has_schedule else None
        # Other parts of the shard add their arrays to the same State later.
        self.array_names = frozenset(self.state.arrays())

    def restore(self, arrays: Mapping[str, np.ndarray], only_to_predict: bool = False) -> None:
        """Raises ValueError unless they fit. See `State.restore`."""
        for upgrade in self._upgrades:
            arrays = upgrade(arrays)
        self.state.restore(arrays, only_to_predict)
        if self._table:
            self._table.require_sound()

    def run(
        self, events: Features, plan: StepPlan, saved: dict[str, np.ndarray], in_turn: bool = True
    ) -> Predicted:
        """Take the steps of a plan. `saved` has a row for each event, of the `saved_types`.

        Predicting an event writes its row there, and learning it reads that. Events that are
        predicted `in_turn`, at their place in the stream, count towards their categories' volume.
        """
        events = self._calendar.with_holiday_features(events)
        unprepared = self._inputs(events, plan, saved, in_turn)
        prepared = {
            kind: preparation.apply(unprepared) for kind, preparation in self._preparations.items()
        }
        if self._table:
            self._table.most_categories = self.most_categories

        predicted_count = len(plan.updates)
        values = {}
        for member in self._members:
            inputs = prepared[member.preparation]
            for name, outputs in member.model.run(inputs.inputs).items():
                values[name] = self._values(name, outputs, inputs, predicted_count)

        versions = self.versions(events.slot[plan.event[:predicted_count]]) + plan.updates
        if plan.steps.is_update.any():
            np.add.at(self.state["updates"], plan.steps.slot, plan.steps.is_update)
        return Predicted(values, versions)

    def _values(self, name: str, outputs: np.ndarray, prepared: Prepared, count: int) -> np.ndarray:
        """From a model's outputs for all examples to its values for the first `count`."""
        if name in self.spreads:
            saved = prepared.inputs.saved_outputs[f"{name}/spread"]
            means = outputs[:, 0]
            outputs = self.spreads[name].run(prepared.inputs.raw, means, prepared.is_trained, saved)
        values = self._task.link(outputs[:count])
        if prepared.bounds:
            least, most = prepared.bounds
            values = values.clip(least[:count, None], most[:count, None])
        return values

    def predict(self, events: Features) -> np.ndarray:
        """The main model's values for each event. Changes nothing."""
        values, _ = self.predict_and_save(events)
        return values

    def predict_and_save(self, events: Features) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """As `predict`, and what the models would save of each event."""
        plan = _plan_to_predict(events)
        size = len(events.slot)
        saved = {name: np.empty(size, kind) for name, kind in self.saved_types.items()}
        values = self.run(events, plan, saved, in_turn=False).values
        return values[self._settings.model][inverse(plan.event)], saved

    def frozen(self) -> Callable[[Features], np.ndarray]:
        """`predict`, and faster on a few rows where it can be. The bank must never change again."""
        model = self.main_model
        if self.spreads or not hasattr(model, "frozen"):
            return self.predict
        by_slot, scaler = self.scaling()
        predict = model.frozen(by_slot, scaler.columns)
        if predict is None:
            return self.predict
        follows_calendar = any(period.follows_calendar for period in self._settings.periods)
        if self._calendar.holidays or follows_calendar:
            return functools.partial(_by_calendar, self._calendar, predict)
        return predict

    @property
    def main_model(self) -> Model:
        return self._members[0].model

    def scaling(self) -> tuple[Prepared, MomentScaler | RobustScaler]:
        """The main model's scales as they stand: of the labels, and of the numeric features.

        The first is one blank event of each slot, prepared to be predicted.
        """
        slot_count = self.state.sizes["slot"]
        times = np.zeros(slot_count, np.int64)
        numeric = np.zeros((slot_count, max(self._settings.numeric_width, 1)))
        blanks = Features.without_tokens(np.arange(slot_count), times, times, numeric)
        preparation = self._preparations[self._members[0].preparation]
        inputs = self._inputs(blanks, _plan_to_predict(blanks), {}, in_turn=False)
        return preparation.apply(inputs), preparation.features

    @property
    def uses_torch(self) -> bool:
        return any(
            network.device or getattr(network, "is_large", False) for network in self.networks
        )

    @property
    def counts_categories(self) -> bool:
        return self._table is not None

    def unseen(self, saved: dict[str, np.ndarray]) -> np.ndarray:
        """By event and column, whether a category had not come of late when it was predicted.

        It has no columns unless the bank `counts_categories`.
        """
        if self._table:
            return self._table.unseen(saved[COUNTS])
        return np.empty((0, 0), bool)

    def versions(self, slots: np.ndarray) -> np.ndarray:
        """The updates that the models of these slots have made."""
        return self.state["updates"][slots]

    @property
    def categories(self) -> int:
        return max(self.state.sizes["row"], self.state.sizes["category"])

    @property
    def category_bytes(self) -> int:
        """The most that one more category adds."""
        axes: list[Axis] = ["category", "factors"]
        if self._uses_buckets:
            axes.append("row")
        return sum(map(self.state.entry_bytes, axes))

    def count_new_categories(self, key_hashes: np.ndarray, events: Features) -> int:
        in_buckets = self._buckets.count_new(key_hashes, events) if self._uses_buckets else 0
        in_table = self._table.count_new(key_hashes, events) if self._table else 0
        return max(in_buckets, in_table)

    def set_aside(self) -> dict[str, np.ndarray]:
        """The wild values that were not learned: by column, of the features, labels and weights."""
        preparation = self._preparations.get(RobustPreparation)
        if preparation is None:
            return {}
        return {
            "features": preparation.features.set_aside()[: self._calendar.user_numbers],
            "labels": preparation.labels.set_aside(),
            "weights": preparation.weights.set_aside(),
        }

    def skipped_updates(self) -> int:
        """Of the main model's network that skipped most."""
        counts = [
            int(network["skipped"].sum())
            for network in self.networks
            if network.name.partition("/")[0] == self._settings.model
        ]
        return max(counts, default=0)

    def _inputs(
        self, events: Features, plan: StepPlan, saved: dict[str, np.ndarray], in_turn: bool
    ) -> ModelInputs:
        """Not scaled yet. A preparation fills in the numeric inputs and the weights."""
        clock = self._clock
        token_rows = self._token_rows(events, plan)
        cycles = clock.cycle(plan.batch_start)
        batch = Batch(
            steps=plan.steps,
            step_ticks=(plan.batch_start - EARLIEST) // clock.width,
            cycles=cycles,
            event=plan.event,
            inputs=np.empty((len(plan.event), 0), np.float32),
            target=plan.label,
            weight=np.ones(len(plan.event)),
            phase=self._calendar.phases(events),
            event_ticks=(events.batch_start - EARLIEST) // clock.width,
            offsets=events.offsets,
            rows=token_rows.rows,
            shares=token_rows.shares,
            ages=self._ages.advance(plan.steps, cycles) if self._ages else None,
            free_memory=self._free_memory,
        )
        return ModelInputs(
            raw=batch,
            scaled=batch,
            centre=0.0,
            scale=1.0,
            events=events,
            saved_outputs=saved,
            in_turn=in_turn,
        )

    def _token_rows(self, events: Features, plan: StepPlan) -> TokenRows:
        if not self._uses_buckets:
            return NO_TOKEN_ROWS
        key_hashes = self.state["keys"][events.slot]
        if plan.steps.is_update.any():
            return self._buckets.add(key_hashes, events, self.most_categories)
        return self._buckets.find(key_hashes, events)


def _by_calendar(
    calendar: Calendar, predict: Callable[..., np.ndarray], events: Features
) -> np.ndarray:
    """Compiled code knows no holidays or months, so a frozen model is given its phases."""
    events = calendar.with_holiday_features(events)
    return predict(events, phase=calendar.phases(events))


def gpu_verdict(settings: ModelSettings) -> "Verdict":
    """Whether a GPU can run the models of these settings. Asking loads torch."""
    from fourier_beam.models import gpu_check

    return gpu_check.verdict(settings, _unchecked_bank)


def _unchecked_bank(settings: ModelSettings) -> ModelBank:
    return ModelBank(settings, checks_gpu=False)


def _gpu_fault(settings: ModelSettings) -> str | None:
    if settings.device == "auto" and not may_have_gpu():
        return "there is no GPU driver here"
    verdict = gpu_verdict(settings)
    return None if verdict.is_usable else verdict.words


def _preparation_of(model: str, version: int) -> type:
    if model == FORECAST:
        return NoPreparation
    return MomentPreparation if version == 1 else RobustPreparation


def _spreads(build: Builder, preparations: dict[str, type]) -> dict[str, Spread]:
    """In a quantile task, what learns the quantiles around each model's mean and its companion's.

    A forecaster makes its own quantiles.
    """
    settings = build.settings
    if not settings.quantiles or settings.model == FORECAST:
        return {}
    owners = {COMPANIONS[model]: model for model in preparations if model in COMPANIONS}
    spreads = {}
    for name in settings.scored_models:
        basis = build.no_time if name in _WITHOUT_TIME else build.smooth_basis()
        is_robust = preparations[owners.get(name, name)] is RobustPreparation
        spreads[name] = Spread(build, f"{name}/spread", basis, is_robust)
    return spreads


def _plan_to_predict(events: Features) -> StepPlan:
    """All the events of a slot in one step. Each one's own time is in `events`."""
    size = len(events.slot)
    examples = Examples(
        event=np.arange(size),
        slot=events.slot,
        batch_start=np.zeros(size, np.int64),
        label=np.full(size, np.nan),
    )
    return StepPlan.of(examples)
