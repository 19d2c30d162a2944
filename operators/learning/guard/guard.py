"""The Guard: which checks a shard has, and what becomes of their alarms."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.cycles.clock import to_wall
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.hashing import combine
from fourier_beam.models.features.plan import StepPlan
from fourier_beam.models.state import State
from fourier_beam.operators.events.alarms import SCHEMA
from fourier_beam.operators.events.features import missing_numbers
from fourier_beam.operators.events.tokens import blank_hash
from fourier_beam.operators.learning.batches import MicroBatches, prediction_name
from fourier_beam.operators.learning.guard.checklist import RULE, Alarm, Checklist
from fourier_beam.operators.learning.guard.events import Rows, judge_events
from fourier_beam.operators.learning.guard.families import COUNT, MEAN, SHARE
from fourier_beam.operators.learning.guard.groupings import FIRST_COLUMN, Bursts, find_bursts
from fourier_beam.operators.learning.guard.labels import judge_labels
from fourier_beam.operators.learning.guard.records import (
    ALARMED,
    EVENT_VOLUME_WEEK,
    LABEL_VOLUME_WEEK,
    LABEL_WEEK,
    Arrays,
    declare_arrays,
    streaks_of,
)
from fourier_beam.operators.learning.guard.rules import Rule, Tolerance
from fourier_beam.operators.learning.guard.streaks import Values, judge_streaks
from fourier_beam.operators.learning.metrics.groups import NO_GROUP
from fourier_beam.operators.spec import GuardSettings

_MOST_BINS = 24  # Of a cycle.
# In standard deviations. Many keys make many checks, and so more chances of a false alarm.
_THRESHOLD = 5.0
_KEYED_THRESHOLD = 6.0
_STREAK_MULTIPLE = 2
_KEYED_STREAK_MULTIPLE = 4

_EVENT_VOLUME_RULE = Rule(COUNT, least_effect=np.log(3), week=EVENT_VOLUME_WEEK)
_LABEL_VOLUME_RULE = Rule(COUNT, least_effect=np.log(3), week=LABEL_VOLUME_WEEK)
_MISSING_RULE = Rule(SHARE, least_effect=np.log(4), least_rise=0.2)
_UNSEEN_RULE = Rule(SHARE, least_effect=np.log(4), least_rise=0.6)

# Bad labels harm the model, so the checks that can find them are slow to raise their bar.
_label_rule = partial(Rule, free_calls=10.0)
_LOSS_RULE = _label_rule(MEAN, least_effect=0.5, least_rise=0.5)
_BINARY_RATE_RULE = _label_rule(SHARE, least_effect=np.log(2), week=LABEL_WEEK)
_CLASS_RATE_RULE = _label_rule(SHARE, least_effect=np.log(2.5))
_LABEL_MEAN_RULE = _label_rule(MEAN, least_effect=1.0, week=LABEL_WEEK)
_LABEL_ZEROS_RULE = _label_rule(SHARE, least_effect=np.log(4), least_rise=0.5)
_LABEL_RANGE_RULE = _label_rule(SHARE, least_effect=np.log(4), least_rise=0.01)


class _Check(NamedTuple):
    """A rule, with the `kind` and the `column` that its alarms show."""

    kind: str
    column: str | None
    rule: Rule | None = None  # A check of streaks has none.


class _Begun(NamedTuple):
    """What `Guard.before` has worked out, and `Guard.after` needs again."""

    ticks: np.ndarray
    bins: np.ndarray
    identities: np.ndarray
    bursts: Bursts


def _event_checks(settings: GuardSettings, counts_categories: bool) -> list[_Check]:
    """In the order in which checklist.py numbers them."""
    checks = [
        _Check("event_volume", None, _EVENT_VOLUME_RULE),
        _Check("label_volume", settings.target, _LABEL_VOLUME_RULE),
        _Check("loss", settings.target, _LOSS_RULE),
    ]
    features = [*settings.numeric_places, *settings.token_columns]
    checks += [_Check("missing", name, _MISSING_RULE) for name in features]
    if counts_categories:
        checks += [_Check("unseen", name, _UNSEEN_RULE) for name in settings.token_columns]
    return checks


def _label_checks(settings: GuardSettings) -> list[_Check]:
    """In the order in which labels.py numbers them."""
    target = settings.target
    if settings.classes:
        names = settings.classes[1:] if len(settings.classes) == 2 else settings.classes
        return [_Check("label_rate", f"{target}={name}", _CLASS_RATE_RULE) for name in names]
    if not settings.objective.scales_labels:
        return [_Check("label_rate", target, _BINARY_RATE_RULE)]
    return [
        _Check("label_mean", target, _LABEL_MEAN_RULE),
        _Check("label_zeros", target, _LABEL_ZEROS_RULE),
        _Check("label_range", target, _LABEL_RANGE_RULE),
    ]


def _streak_checks(settings: GuardSettings) -> list[_Check]:
    """In the order in which streaks.py numbers them."""
    of_columns = [_Check("stuck", name) for name in settings.token_columns]
    return [_Check("label_stuck", settings.target), *of_columns]


def _tolerance(settings: GuardSettings) -> Tolerance:
    # A period of whole days, such as a week, is checked day by day.
    cycle_length = settings.cycle_length
    if cycle_length % DAY == 0 and DAY % settings.width == 0:
        cycle_length = DAY
    return Tolerance(
        patience=-(-settings.micros("guard_patience") // settings.width),  # Rounded up.
        cycle=cycle_length // settings.width,
        threshold=_KEYED_THRESHOLD if settings.key else _THRESHOLD,
        streak_multiple=_KEYED_STREAK_MULTIPLE if settings.key else _STREAK_MULTIPLE,
    )


def _before_downsampling(rate: float, kept_share: float) -> float:
    """The rate of positives in the stream, from that among the labels that were kept."""
    return rate * kept_share / (rate * kept_share + 1 - rate)


class Guard:
    """Checks each key's micro-batches against what is usual at their phase of the cycle.

    Call `before` with micro-batches that are about to be learned, and `after` with the same ones
    once they have been predicted. Labels are judged in the first, so that suspect ones can be kept
    out of the model.

    Like the models, the guard knows a label only once it is due, and its alarms do not depend on
    how the stream is cut into calls.

    It keeps all that it has seen in the arrays of `state` that `array_names` lists. Unseen
    categories are checked only if the models count categories, which `counts_categories` says.
    """

    def __init__(self, settings: GuardSettings, state: State, counts_categories: bool) -> None:
        self._settings = settings
        self._state = state
        self._clock = settings.clock
        self._blank_hashes = np.array(list(map(blank_hash, settings.token_columns)), np.int64)

        event_checks = _event_checks(settings, counts_categories)
        self._checks = event_checks + _label_checks(settings) + _streak_checks(settings)
        rules = [tuple(check.rule) for check in self._checks if check.rule]
        task = settings.objective
        self._checklist = Checklist(
            rules=np.array(rules, RULE),
            first_unseen_check=sum(check.kind != "unseen" for check in event_checks),
            first_label_check=len(event_checks),
            classes=0 if task.scales_labels else max(task.outputs, 2),
            tolerance=_tolerance(settings),
        )
        self._bins_in_cycle = min(_MOST_BINS, self._checklist.tolerance.cycle)
        self.array_names = declare_arrays(
            state,
            checks=len(rules),
            event_checks=len(event_checks),
            columns=len(settings.token_columns),
            bins=self._bins_in_cycle,
        )
        self._begun: _Begun | None = None

    def before(self, batches: MicroBatches, keys: list[str]) -> tuple[StepPlan, pa.Table | None]:
        """The plan that the models are to run, and the alarms about its updates.

        `keys` are by slot.
        """
        plan = batches.plan
        ticks, bins = self._ticks_and_bins(plan)
        arrays = Arrays.of(self._state)
        categories = self._single_categories(batches)
        identities = self._identities(batches, categories)
        has_group = bool(self._settings.group)
        bursts = find_bursts(arrays, plan.steps, ticks, bins, plan.event, identities, has_group)
        self._begun = _Begun(ticks, bins, identities, bursts)

        alarms, is_suspect = judge_labels(
            arrays, self._checklist, plan.steps, ticks, bins, plan.label, bursts.of_labels
        )
        label_bits = (plan.label.astype(np.float64) + 0.0).view(np.int64)  # The sum turns -0 to 0.
        values = Values(label_bits, plan.event, categories)
        streak_alarms = judge_streaks(
            streaks_of(self._state), self._checklist, plan.steps, ticks, values, is_suspect
        )

        withholds = self._settings.guard == "hold"
        if withholds and is_suspect.any():
            plan = plan.without(is_suspect)
        all_alarms = np.concatenate([alarms, streak_alarms])
        return plan, self._table(all_alarms, keys, is_withheld=withholds)

    def after(self, batches: MicroBatches, unseen: np.ndarray, keys: list[str]) -> pa.Table | None:
        """The other alarms. `unseen` [B, C] says which categories of the pool's events were new."""
        plan = batches.plan
        begun = self._begun
        assert begun is not None
        self._begun = None
        alarms = judge_events(
            Arrays.of(self._state),
            self._checklist,
            plan.steps,
            begun.ticks,
            begun.bins,
            plan.event,
            Rows(self._feature_flags(batches, unseen), begun.identities),
            self._losses(batches),
            begun.bursts,
        )
        return self._table(alarms, keys, is_withheld=False)

    def open_incidents(self) -> dict[str, int]:
        """By kind, the checks in alarm that have neither recovered nor outlasted the patience."""
        modes = [Arrays.of(self._state).checks["mode"], streaks_of(self._state)["mode"]]
        is_alarmed = np.hstack(modes) == ALARMED
        by_kind = dict.fromkeys((check.kind for check in self._checks), 0)
        for check, count in zip(self._checks, is_alarmed.sum(axis=0).tolist(), strict=True):
            by_kind[check.kind] += count
        return by_kind

    def _ticks_and_bins(self, plan: StepPlan) -> tuple[np.ndarray, np.ndarray]:
        """For each step. Ticks follow real time, and bins follow the wall clock."""
        clock = self._clock
        ticks = clock.number(plan.batch_start)
        wall_ticks = clock.number(to_wall(clock.zone, plan.batch_start))
        return ticks, wall_ticks * self._bins_in_cycle // self._checklist.tolerance.cycle

    def _single_categories(self, batches: MicroBatches) -> np.ndarray:
        """[pool, token columns]: a hash, or 0 for a cell that is blank or has several tokens."""
        return np.where(batches.categories == self._blank_hashes, 0, batches.categories)

    def _identities(self, batches: MicroBatches, categories: np.ndarray) -> np.ndarray:
        """[pool, groupings]: each event's request, and then its `_single_categories`.

        The request stands in where there is no single category.
        """
        pool = batches.pool
        requests = combine(pool.time, 0)
        if self._settings.group and pool.has("group"):
            # An event that waits from before --group was given has none.
            groups = pool.table["group"].fill_null(NO_GROUP).to_numpy()
            requests = np.where(groups == NO_GROUP, requests, groups)

        identities = np.repeat(requests[:, None], FIRST_COLUMN + categories.shape[1], axis=1)
        np.copyto(identities[:, FIRST_COLUMN:], categories, where=categories != 0)
        return identities

    def _feature_flags(self, batches: MicroBatches, unseen: np.ndarray) -> np.ndarray:
        """For each event of the pool, a column for each check of a feature."""
        is_blank = batches.categories == self._blank_hashes
        flags = [missing_numbers(self._settings, batches.pool.numeric), is_blank]
        if unseen.size:
            flags.append(unseen & ~is_blank)
        return np.hstack(flags)

    def _losses(self, batches: MicroBatches) -> np.ndarray:
        """For each example of the plan that is learned, the loss of its earlier prediction."""
        plan = batches.plan
        learned = slice(len(batches.events), None)  # The examples to predict come first.
        values = batches.saved[prediction_name(self._settings.model)][plan.event[learned]]
        with np.errstate(all="ignore"):
            learned_losses = self._settings.objective.losses(values, plan.label[learned])
        # An event that waited in an older checkpoint has zeros in place of a saved prediction.
        is_usable = values.any(axis=1) & ~np.isinf(learned_losses)
        losses = np.full(len(plan.event), np.nan)
        losses[learned] = np.where(is_usable, learned_losses, np.nan)
        return losses

    def _table(self, records: np.ndarray, keys: list[str], is_withheld: bool) -> pa.Table | None:
        rows = [self._row(Alarm(*fields), keys, is_withheld) for fields in records.tolist()]
        return pa.Table.from_pylist(rows, SCHEMA) if rows else None

    def _row(self, alarm: Alarm, keys: list[str], is_withheld: bool) -> dict[str, Any]:
        check = self._checks[alarm.check]
        observed = alarm.observed
        expected = alarm.expected
        if check.kind == "label_rate" and self._settings.downsample < 1:
            observed = _before_downsampling(observed, self._settings.downsample)
            expected = _before_downsampling(expected, self._settings.downsample)
        return {
            "start": self._clock.start_of_number(alarm.tick),
            "key": keys[alarm.slot],
            "kind": check.kind,
            "column": check.column,
            "observed": observed,
            "expected": expected,
            # A stuck category casts no doubt on the labels, so its updates go ahead.
            "held": is_withheld and check.kind != "stuck",
        }
