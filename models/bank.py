"""The models of a group of keys."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fourier_beam.models.config.catalog import recipe
from fourier_beam.models.cycles.calendar import as_on_sunday, days_at, phases
from fourier_beam.models.cycles.clock import EARLIEST
from fourier_beam.models.cycles.durations import WEEK
from fourier_beam.models.features.batch import Batch, Features, Steps
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.features.plan import Examples, StepPlan, inverse
from fourier_beam.models.features.preparation import NoScaling, RobustScaling, Scaling
from fourier_beam.models.features.table import COUNTS
from fourier_beam.models.networks.ages import Ages
from fourier_beam.models.networks.network import Network
from fourier_beam.models.recipes.builder import Builder, Weights
from fourier_beam.models.recipes.quantiles import Spread
from fourier_beam.models.settings import COMPANIONS, ModelSettings
from fourier_beam.models.state import Axis, Role, State

# The numeric features that --holidays adds for a model of events, after the user's own.
HOLIDAY_FEATURES = ("\0holiday", "\0eve", "\0after")


class Predicted(NamedTuple):
    """For the examples that a plan predicts, in its order."""

    values: dict[str, np.ndarray]  # By model, as the task's link gives them.
    versions: np.ndarray  # The updates that the key's model had made.


class ModelBank:
    """Predicts and learns, with one set of weights for each key and each model of the settings.

    It owns the weights, their optimiser and the scalers, as arrays of `state` in which each key has
    a slot. It knows nothing of streams: a StepPlan says what to predict and learn, and in which
    order. Slot 0 is never trained, and stands for every key that has not been added.

    Any number of threads may `predict` at once, while none calls `run` or adds keys.

    `read` opens a file of first weights. It is None if a checkpoint will bring them.
    `free_memory` is called between the slices of a large micro-batch.

    >>> settings = ModelSettings(period="1d", micro_batch="1h", task="binary", model="online")
    >>> bank = ModelBank(settings)
    >>> zero = np.zeros(1, np.int64)
    >>> slot = bank.keys.add(zero)
    >>> event = Features.without_tokens(slot, wall=zero, batch_start=zero, numeric=np.zeros((1, 1)))
    >>> before, click = bank.predict(event), Examples(zero, slot, zero, np.ones(1))
    >>> bank.run(event, StepPlan.of(click, click), {}).versions.tolist()
    [0]
    >>> bool(bank.predict(event) > before)
    True
    """

    def __init__(
        self,
        settings: ModelSettings,
        read: Callable[[str], Weights] | None = None,
        free_memory: Callable[[], None] = lambda: None,
    ) -> None:
        self._holidays, self._numbers = None, len(settings.numeric or ())
        if settings.holidays and settings.job_kind.holidays_are_features:
            self._holidays = settings.holidays
            settings = settings.replace(numeric=(*(settings.numeric or ()), *HOLIDAY_FEATURES))
        self._settings, self._free_memory = settings, free_memory
        self._task, self._clock = settings.objective, settings.clock
        self.state = state = State()
        self.keys = Index(state, "slot", "keys")  # From the hash of a key to its slot.
        state.declare("updates", "slot", Role.STATISTIC, np.array(0))
        self._rows = Index(state, "row", "categories", hashed=True)
        self.most_categories = 2**62  # Further ones are treated as unseen.
        build, versions = Builder(settings, state, read), settings.versions
        kinds: dict[str, Any] = {
            name: NoScaling if settings.horizon else Scaling if n == 1 else RobustScaling
            for name, n in versions.items()
        }
        self._scalings = {kind: kind(settings, state) for kind in dict.fromkeys(kinds.values())}
        self._models = [(recipe(name, n)(name, build), kinds[name]) for name, n in versions.items()]
        # What models save of an event when they predict it, to learn from later.
        self.saved_types = {
            n: t for model, _ in self._models for n, t in model.saved_outputs.items()
        }
        self._spreads: dict[str, Spread] = {}
        for name in settings.scored_models if settings.quantiles and not settings.horizon else ():
            periodic = name not in (*COMPANIONS.values(), "online", "online-3x")
            basis = build.smooth_basis() if periodic else build.no_time
            owner = next((own for own in versions if COMPANIONS.get(own) == name), name)
            robust = kinds[owner] is RobustScaling
            self._spreads[name] = Spread(build, f"{name}/spread", basis, robust)
            self.saved_types[f"{name}/spread"] = np.dtype((float, (self._task.width,)))
        self.networks, self._table, self.series = build.networks, build.table, build.series
        self._has_rows = any(isinstance(network, Network) for network in self.networks)
        scheduled = any(isinstance(n, Network) and n.rule.schedule for n in self.networks)
        self._ages = Ages(state) if scheduled else None

    def restore(self, arrays: Mapping[str, np.ndarray], only_to_predict: bool = False) -> None:
        """Raises ValueError unless they fit. See `State.restore`."""
        self.state.restore(arrays, only_to_predict)
        if self._table:
            self._table.require_sound()

    def run(
        self, events: Features, plan: StepPlan, saved: dict[str, np.ndarray], in_turn: bool = True
    ) -> Predicted:
        """Take the steps of a plan. `saved` has a row for each event, of the `saved_types`.

        Predicting an event writes its row there, and learning it reads that. Events that are
        predicted `in_turn` count towards their categories' volume.
        """
        if self._holidays:
            flags = days_at(self._holidays, events.wall)[: len(HOLIDAY_FEATURES)]
            numeric = np.column_stack([events.numeric[:, : self._numbers], *flags])
            events = events._replace(numeric=numeric)
        batch, size, values = self._batch(events, plan), len(plan.updates), {}
        given = ModelInputs(batch, batch, 0.0, 1.0, events, saved, in_turn)
        scaled = {kind: scaling.apply(given) for kind, scaling in self._scalings.items()}
        if self._table:
            self._table.most = self.most_categories
        for model, kind in self._models:
            inputs, is_trained, bounds = scaled[kind]
            for name, outputs in model.run(inputs).items():
                if spread := self._spreads.get(name):
                    own = saved[f"{name}/spread"]
                    outputs = spread.run(inputs.raw, outputs[:, 0], is_trained, own)
                values[name] = self._task.link(outputs[:size])
                if bounds:
                    values[name] = values[name].clip(*(limit[:size, None] for limit in bounds))
        versions = self.versions(events.slot[plan.event[:size]]) + plan.updates
        if plan.steps.is_update.any():
            np.add.at(self.state["updates"], plan.steps.slot, plan.steps.is_update)
        return Predicted(values, versions)

    def predict(self, events: Features) -> np.ndarray:
        """The main model's values for each event. Changes nothing."""
        size = len(events.slot)
        plan = StepPlan.of(
            Examples(np.arange(size), events.slot, np.zeros(size, int), np.full(size, np.nan))
        )
        saved = {name: np.empty(size, kind) for name, kind in self.saved_types.items()}
        values = self.run(events, plan, saved, in_turn=False).values
        return values[self._settings.model][inverse(plan.event)]

    def frozen(self) -> Callable[[Features], np.ndarray]:
        """`predict`, and faster on a few rows where it can be. The bank must never change again."""
        return self.predict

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
        return self.state["updates"][slots]

    @property
    def categories(self) -> int:
        return max(self.state.sizes["row"], self.state.sizes["category"])

    @property
    def category_bytes(self) -> int:
        """The most that one more category adds."""
        axes: list[Axis] = ["row"] if self._has_rows else []
        axes += ["category", "factors"]
        return sum(map(self.state.entry_bytes, axes))

    def count_new_categories(self, key_hashes: np.ndarray, events: Features) -> int:
        rows = self._rows.count_new(self._buckets(key_hashes, events)) if self._has_rows else 0
        return max(rows, self._table.count_new(key_hashes, events) if self._table else 0)

    def set_aside(self) -> dict[str, np.ndarray]:
        """The wild values that were not learned: by column, of the features, labels and weights."""
        own = self._scalings.get(RobustScaling)
        names = ("features", "labels", "weights") if own else ()
        found = {name: getattr(own, name).set_aside() for name in names}
        return found | ({"features": found["features"][: self._numbers]} if own else {})

    def skipped_updates(self) -> int:
        """Of the network of the main model that skipped most."""
        own = (n for n in self.networks if n.name.partition("/")[0] == self._settings.model)
        return int(max((network["skipped"].sum() for network in own), default=0))

    def _batch(self, events: Features, plan: StepPlan) -> Batch:
        """A scaling fills in the inputs and the weights."""
        steps, clock = plan.steps, self._clock
        rows, shares = self._hashed_rows(events, steps)
        cycles = clock.cycle(plan.batch_start)
        return Batch(
            steps=steps,
            step_index=(plan.batch_start - EARLIEST) // clock.width,
            cycles=cycles,
            event=plan.event,
            inputs=np.empty((len(plan.event), 0), np.float32),
            target=plan.label,
            weight=np.ones(len(plan.event)),
            phase=self._phases(events),
            batch_index=(events.batch_start - EARLIEST) // clock.width,
            offsets=events.offsets,
            rows=rows,
            shares=shares,
            ages=self._ages.advance(steps, cycles) if self._ages else None,
            free_memory=self._free_memory,
        )

    def _phases(self, events: Features) -> np.ndarray:
        """A holiday has Sunday's place in the week, and its features tell it from a Sunday."""
        lengths, origin = tuple(p.length for p in self._settings.periods), self._clock.origin
        found = phases(events.wall, origin, lengths)
        if self._holidays and WEEK in lengths:
            rests = events.numeric[:, self._numbers] > 0
            sunday = phases(as_on_sunday(events.wall[rests]), origin, (WEEK,))
            found[rests, lengths.index(WEEK)] = sunday[:, 0]
        return found

    def _hashed_rows(self, events: Features, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
        """Each token's row and share, for the networks that have a table of their own."""
        if not self._has_rows:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        buckets = self._buckets(self.state["keys"][events.slot], events)
        shares = events.shares.copy()
        if not steps.is_update.any():
            return self._rows.find(buckets), shares
        rows = self._rows.add(buckets, self.most_categories)
        if self.state.sizes["row"] >= self.most_categories:
            shares[rows == 0] = 0
        return rows, shares

    def _buckets(self, key_hashes: np.ndarray, events: Features) -> np.ndarray:
        """Each key has up to 2^hash_bits rows, and holds only those that it has met."""
        buckets = events.hashes & (2**self._settings.hash_bits - 1)
        if self._settings.key:
            return combine(np.repeat(key_hashes, np.diff(events.offsets)), buckets)
        return buckets
