"""--horizon: the forecaster, with last season's label as its companion."""

import numpy as np

from fourier_beam.models.cycles.zones import parse_origin
from fourier_beam.models.features.index import Index
from fourier_beam.models.features.inputs import ModelInputs
from fourier_beam.models.forecasting import effects, errors, fused, history, terms
from fourier_beam.models.forecasting.layout import Layout, Tuning
from fourier_beam.models.recipes.builder import Builder
from fourier_beam.models.runtime.jit import read_only
from fourier_beam.models.settings import FORECAST, LAST_SEASON
from fourier_beam.models.state import Axis, Role

_RECORDS = {"slots": history.SLOT, "origins": history.ORIGIN, "pool": history.POOL}
_SAVED = "forecast/made"
_TRACED_SEASONS, _MOST_TRACED = 2, 700


def stored_name(field: str) -> str:
    """In the State, of one of the `fused.Arrays`."""
    return f"{'scores' if field.endswith(('scores', 'trace')) else FORECAST}/{field}"


class Forecaster:
    """Forecasts each series from its own history, by weights that a key's series share.

    It owns the arrays `forecast/`, and keeps its scores by lead and by series, since only it can
    make the forecasts of the shorter leads. It scales labels itself. `build.series` gives a series
    its entry, and an unknown one has entry 0, which never gets a label.
    """

    def __init__(self, _: str, build: Builder, tuning: Tuning | None = None) -> None:
        self._settings = settings = build.settings
        self._state, n, tuning = build.state, Layout.of(settings), tuning or Tuning()
        self._series = build.series = Index(build.state, "series", "series/hashes")
        codes = np.arange(256).astype(np.int8) / history.YEAR_UNIT
        self._constants = history.Constants(
            n, tuning, n.rates, n.leads, np.sinh(codes) / history.YEAR_UNIT
        )
        numbers = len(settings.numeric or ())
        tokens = min(effects.PER_COLUMN * len(settings.categorical or ()), effects.MOST_TOKENS)
        waves = (terms.contexts(settings, n, np.zeros(1, int)).shape[1] - terms.CALENDAR) // 2
        weights, days = terms.priors(n, tuning, waves)
        self._fixed = fused.Fixed(
            np.array(settings.quantiles),
            days,
            effects.penalties(tuning, numbers, tokens),
            errors.prior(),
        )
        axis: Axis = "series"
        for field, blank in _blanks(n, weights, numbers, tokens)._asdict().items():
            axis = "slot" if field == "pool" else axis
            role = Role.STREAM if field.endswith(("scores", "trace")) else Role.STATISTIC
            build.state.declare(stored_name(field), axis, role, blank)
        self.saved_outputs = {_SAVED: np.dtype((float, (settings.objective.width + 1,)))}

    def run(self, inputs: ModelInputs) -> dict[str, np.ndarray]:
        settings, events, batch = self._settings, inputs.events, inputs.raw
        assert events.series is not None
        assert events.label is not None
        step = (events.wall - parse_origin(settings.origin)) // settings.width
        steps, context = np.unique(step, return_inverse=True)
        rows = (self._series.find(events.series), events.series, step, context, events.label)
        given = (events.numeric, events.offsets, events.hashes, events.shares)
        arrays = {field: self._state[stored_name(field)] for field in fused.Arrays._fields}
        arrays |= {field: arrays[field].view(kind)[..., 0] for field, kind in _RECORDS.items()}
        fused.run_steps(
            self._constants,
            own := fused.Arrays(**arrays),
            self._fixed,
            fused.new_work(own, len(self._fixed.levels)),
            batch.steps,
            (read_only(batch.event), read_only(batch.target)),
            fused.Rows(*map(read_only, rows)),
            terms.contexts(settings, self._constants.layout, steps),
            effects.Inputs(*map(read_only, given)),
            saved := np.asarray(inputs.saved_outputs[_SAVED]),
            inputs.in_turn,
        )
        made = saved[batch.event]
        naive = np.repeat(made[:, -1:], made.shape[1] - 1, axis=1)
        naive[:, -1] = -1.0 * (made[:, -2] != 0)
        return {FORECAST: made[:, :-1], LAST_SEASON: naive}


def _blanks(n: Layout, weights: np.ndarray, numbers: int, tokens: int) -> fused.Arrays:
    def ring(length: int, record: np.dtype) -> np.ndarray:
        return np.zeros((length, record.itemsize // 4), np.float32)

    def by_version(first: np.ndarray) -> np.ndarray:
        return np.repeat(first[None], n.versions, axis=0)

    (leads, size), features = weights.shape, numbers * effects.PER_NUMBER + tokens
    usual = np.zeros((effects.phase_count(n) * bool(features), features + effects.USUAL_COLUMNS))
    usual[:, :features] = np.nan
    shares = np.append(0, errors.prior().cumsum()) / errors.prior().sum()
    traced = min(max(_TRACED_SEASONS * n.season, 56), _MOST_TRACED)
    return fused.Arrays(
        slots=ring(n.slots, history.SLOT),
        origins=ring(n.origins, history.ORIGIN),
        year=np.zeros(n.year, np.int8),
        span=np.full(2, history.NEVER),
        usual_features=usual.astype(np.float32),
        series_scores=np.zeros(fused.SCORES),
        rank=np.array(0),
        pool=ring(n.slots, history.POOL),
        pool_span=np.full(2, history.NEVER),
        counts=np.zeros(fused.COUNTS),
        sums=np.zeros((leads, size, size + 1)),
        size_sums=np.zeros((leads, terms.SIZES, terms.SIZES + 1)),
        histograms=np.zeros((leads, errors.KINDS, errors.BINS)),
        lead_scores=np.zeros((leads, fused.SCORES)),
        trace=np.full((fused.TRACED, traced, 5), np.nan),
        scales=np.zeros((numbers, effects.SCALE_COLUMNS)),
        samples=np.zeros((numbers, effects.SAMPLES)),
        tokens=np.zeros(tokens, np.int64),
        effect_sums=np.zeros((features, features + 1)),
        effect_means=np.zeros((2, features)),
        tags=np.full(n.versions, history.NEVER),
        mean_weights=by_version(weights),
        size_weights=by_version(np.tile(terms.SIZE_PRIOR, (leads, 1))),
        shares=by_version(np.tile(shares, (leads, errors.KINDS, 1))).astype(np.float32),
        effect_weights=by_version(np.zeros((2, features))),
        is_shift=np.zeros(n.versions, np.int8),
    )
