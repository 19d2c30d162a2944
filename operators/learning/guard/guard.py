"""The Guard: which checks a shard has, and what becomes of their alarms."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fourier_beam.models.config.flags import plain_name
from fourier_beam.models.cycles.clock import EARLIEST, to_wall
from fourier_beam.models.cycles.durations import DAY
from fourier_beam.models.features.plan import StepPlan
from fourier_beam.models.state import Role, State
from fourier_beam.operators.events.alarms import SCHEMA
from fourier_beam.operators.events.tokens import blank_hash
from fourier_beam.operators.learning.batches import MicroBatches
from fourier_beam.operators.learning.guard import checks, measures
from fourier_beam.operators.learning.guard.checks import COUNT, MEAN, SHARE
from fourier_beam.operators.spec import GuardSettings

_BINS, _CYCLES = 24, 7  # Of a cycle, and of a week.
# In standard deviations. Many keys make many checks.
_THRESHOLD, _KEYED_THRESHOLD = 5.0, 6.0


class _Check(NamedTuple):
    kind: str
    column: str | None
    family: int
    effect: float
    rise: float = 0.0
    week: int = -1


def _label_checks(settings: GuardSettings) -> list[_Check]:
    target = settings.target
    if settings.classes:
        names = settings.classes[1:] if len(settings.classes) == 2 else settings.classes
        return [_Check("label_rate", f"{target}={name}", SHARE, np.log(2.5)) for name in names]
    if not settings.objective.scales_labels:
        return [_Check("label_rate", target, SHARE, np.log(2), week=2)]
    return [
        _Check("label_mean", target, MEAN, 1.0, week=2),
        _Check("label_zeros", target, SHARE, np.log(4), rise=0.5),
        _Check("label_range", target, SHARE, np.log(4), rise=0.01),
    ]


class Guard:
    """Checks each key's micro-batches against what is usual at their phase of the cycle.

    Call `before` with micro-batches that are about to be learned, and `after` once they have been
    predicted. Labels are judged in the first, so that suspect ones can be kept out of the model.
    Like the models, it knows a label only once it is due, and its alarms do not depend on how the
    stream is cut into calls. It owns the arrays `guard/` of `state`.

    Unseen categories are checked only if the models count categories: `counts_categories`.
    """

    def __init__(self, settings: GuardSettings, state: State, counts_categories: bool) -> None:
        self._settings, self._state, self._clock = settings, state, settings.clock
        self._numeric = sorted(settings.numeric or (), key=plain_name)
        others = settings.token_columns
        self._blanks = np.array([blank_hash(name) for name in others], np.int64)
        self._checks = [
            _Check("event_volume", None, COUNT, np.log(3), week=0),
            _Check("label_volume", settings.target, COUNT, np.log(3), week=1),
            _Check("loss", settings.target, MEAN, 0.5, rise=0.5),
            *(_Check("missing", name, SHARE, np.log(4), 0.2) for name in self._numeric + others),
            *(_Check("unseen", name, SHARE, np.log(4), 0.6) for name in others * counts_categories),
        ]
        first_label, width = len(self._checks), settings.width
        self._checks += _label_checks(settings)
        # A week is seven days, and a stream with no day in it has seven of its own cycles.
        shortest = settings.cycle_length
        self._cycle = DAY if shortest % DAY == 0 and DAY % width == 0 else shortest
        self._bins = min(_BINS, self._cycle // width)
        self._terms = measures.Terms(
            np.array([check[2:] for check in self._checks], float),
            first_label,
            0 if settings.objective.scales_labels else max(settings.objective.outputs, 2),
            -(-settings.micros("guard_patience") // width),
            self._cycle // width,
            _KEYED_THRESHOLD if settings.key else _THRESHOLD,
        )
        count = len(self._checks)
        blanks = measures.Arrays(
            checks=np.zeros((count, checks.COLUMNS)),
            days=np.zeros((count, self._bins, 2), np.float32),
            weeks=np.zeros((3, self._bins * _CYCLES, 2), np.float32),
            scales=np.zeros((2, measures.SCALE)),
            open=np.zeros(first_label),
            clocks=np.zeros(3, np.int64),
        )
        for name, blank in blanks._asdict().items():
            state.declare(f"guard/{name}", "slot", Role.STREAM, blank, optional=True)
        self.array_names = frozenset(f"guard/{name}" for name in blanks._fields)

    def before(self, batches: MicroBatches, keys: list[str]) -> tuple[StepPlan, pa.Table | None]:
        """The plan that the models are to run, and the alarms about labels. `keys` are by slot."""
        plan, holds = batches.plan, self._settings.guard == "hold"
        found, suspect = measures.judge_labels(*self._arguments(plan), plan.label)
        plan = plan.without(suspect) if holds and suspect.any() else plan
        return plan, self._table(found, keys, holds)

    def after(self, batches: MicroBatches, unseen: np.ndarray, keys: list[str]) -> pa.Table | None:
        """The other alarms. `unseen` says which categories of the pool's events were unseen."""
        plan, pool, first = batches.plan, batches.pool, len(batches.events)
        values = batches.saved[f"{self._settings.model}/values"][plan.event[first:]]
        losses = np.full(len(plan.event), np.nan)
        with np.errstate(all="ignore"):
            losses[first:] = self._settings.objective.losses(values, plan.label[first:])
        # An event that waited in an older checkpoint has no saved prediction.
        losses[first:][~values.any(axis=1) | np.isinf(losses[first:])] = np.nan
        blank = batches.categories == self._blanks
        flags = [np.isnan(pool.numeric[:, : len(self._numeric)]), blank]
        flags += [unseen & ~blank] if unseen.size else []
        found = measures.judge_events(*self._arguments(plan), plan.event, np.hstack(flags), losses)
        return self._table(found, keys, False)

    def open_incidents(self) -> dict[str, int]:
        """By kind, the incidents that have neither ended nor outlasted the patience."""
        counts = (self._state["guard/checks"][:, :, checks.MODE] == checks.ALARMED).sum(axis=0)
        found = dict.fromkeys((check.kind for check in self._checks), 0)
        for check, count in zip(self._checks, counts.tolist(), strict=True):
            found[check.kind] += count
        return found

    def _arguments(self, plan: StepPlan) -> tuple[object, ...]:
        arrays = measures.Arrays(*(self._state[f"guard/{n}"] for n in measures.Arrays._fields))
        width, wall = self._clock.width, to_wall(self._clock.zone, plan.batch_start)
        bins = (wall - EARLIEST) // width * self._bins // (self._cycle // width)
        return arrays, self._terms, plan.steps, (plan.batch_start - EARLIEST) // width, bins

    def _table(self, found: np.ndarray, keys: list[str], held: bool) -> pa.Table | None:
        rows, width = [], self._clock.width
        for slot, place, number, *figures in found.tolist():
            check = self._checks[int(place)]
            if check.kind == "label_rate" and (kept := self._settings.downsample) < 1:
                figures = [rate * kept / (rate * kept + 1 - rate) for rate in figures]
            start = self._clock.bounds(EARLIEST + (int(number) + 1) * width - 1)[0]
            row = (start, keys[int(slot)], check.kind, check.column, *figures, held)
            rows.append(dict(zip(SCHEMA.names, row, strict=True)))
        return pa.Table.from_pylist(rows, SCHEMA) if rows else None
