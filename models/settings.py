"""The groups of settings that models read. `Spec` joins them with the others."""

import dataclasses
import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fourier_beam.models.config import job_kinds
from fourier_beam.models.config.catalog import RECIPES, TASKS, task_class
from fourier_beam.models.config.flags import Names, Settings, flag, plain_name, setting
from fourier_beam.models.config.schedules import SPELLINGS, Schedule
from fourier_beam.models.cycles.holidays import holidays_of, names_a_file
from fourier_beam.models.cycles.periods import Period, parse_periods
from fourier_beam.models.cycles.zones import check_timezone, parse_origin
from fourier_beam.models.errors import UsageError

if TYPE_CHECKING:  # They need NumPy, and --help reads this file.
    from fourier_beam.models.cycles.clock import Clock
    from fourier_beam.models.tasks.base import Task

FORECAST = "forecast"  # The model that --horizon selects.
MODELS = tuple(name for name in RECIPES if name != FORECAST)
# The default model's companion: the same learner without time.
NO_TIME = "no-time"
# A forecaster's: the label a season earlier.
LAST_SEASON = "last-season"
COMPANIONS = {"default": NO_TIME, "default-1": "no-time-1", FORECAST: LAST_SEASON}
MAX_FEATURES, MAX_CLASSES, MAX_KERNEL_FEATURES = 2_000, 100, 2_048
# Of a forecaster: the micro-batches in its horizon and in its longest period, and its features.
MAX_STEPS, MAX_FORECAST_FEATURES = 20_160, 40
# Settings that a forecaster has no use for.
_FOR_EVENTS = (
    *("classes", "downsample", "learn_early", "text", "weight", "compare", "base_rate"),
    *("hidden", "optimizer", "learning_rate", "harmonic_scale", "basis", "schedule", "average"),
    *("base_network", "timezone_column", "group"),
)


@dataclass(frozen=True, kw_only=True)
class Problem(Settings):
    """What is predicted, from which features, by which models, and on which clock."""

    period: Names = setting(
        "length of a cycle, and optionally its harmonics: 1d, 7d:28, 1mo or 1y",
        (),
        many=True,
        required=True,
        show="P",
    )
    micro_batch: str = setting(
        "time between updates; divides the shortest period", "", required=True, show="D"
    )
    timezone: str = setting("wall clock of cycles, and of times with no zone", "UTC", show="ZONE")
    origin: str | None = setting("wall time at which cycles start (default: Monday 00:00)")
    task: str | None = setting("inferred from the labels if left out", choices=tuple(TASKS))
    classes: Names | None = setting("multiclass: the classes (default: all found)", many=True)
    quantiles: Sequence[float] | None = setting(
        "of a forecast or a quantile task (default .1,.5,.9)",
        many=True,
        kind=float,
        within=(0.001, 0.999),
    )
    downsample: float = setting(
        "binary: learn from this share of the negatives", 1.0, kind=float, within=(1e-4, 1)
    )
    learn_early: bool = setting(
        "with --missing-label 0: learn before the wait ends, with a correction", False, kind=bool
    )
    key: str | None = setting(
        "train one model per value of this column, or of several: shop,item", show="COL"
    )
    numeric: Names | None = setting("numeric features", many=True, show="COLS")
    categorical: Names | None = setting("categories, or lists of them", many=True, show="COLS")
    text: Names | None = setting("free text, hashed by word", many=True, show="COLS")
    weight: str | None = setting("column with each event's weight", show="COL")
    model: str = setting("the model that predicts", "default", choices=tuple(RECIPES))
    compare: Names = setting("models to train beside it", (), many=True, choices=MODELS)
    seed: int = setting("seed of the first weights", 0, kind=int, within=(0, 2**32 - 1))
    horizon: str | None = setting("forecast every lead up to this, such as 7d", show="D")
    series: str | None = setting(
        "forecast each value of this column, with weights that all share", show="COL"
    )
    holidays: str | None = setting(
        "a country such as NZ or NZ-AUK, or a file of dates", free=True, show="CODE"
    )

    def _check(self) -> None:
        if not self.width or self.cycle_length % self.width:
            raise UsageError("--micro-batch must divide the shortest --period, as 15m divides 1d")
        check_timezone(self.timezone)
        parse_origin(self.origin)
        features = [plain_name(name) for name in self.features]
        if len(features) > MAX_FEATURES:
            raise UsageError(f"{len(features)} features is over the limit of {MAX_FEATURES}")
        if len(set(features)) < len(features):
            twice = next(name for name in features if features.count(name) > 1)
            raise UsageError(f"{twice!r} is named as a feature twice; give it one role")
        if self.holidays and not names_a_file(self.holidays):
            holidays_of(self.holidays, 2000)
        if self.horizon is not None:
            self._check_forecast()
        elif self.series or self.model == FORECAST:
            name = "--series" if self.series else "--model forecast"
            raise UsageError(f"{name} is for forecasts; give --horizon, as in 7d")
        for name, task in (("classes", "multiclass"), ("quantiles", "quantile")):
            if self.horizon:
                break
            if getattr(self, name) and self.task is None:
                self._set("task", task)
            elif getattr(self, name) and self.task != task:
                raise UsageError(f"{flag(name)} needs --task {task}")
        if self.task == "quantile" or self.horizon:
            levels = tuple(sorted(set(self.quantiles or (0.1, 0.5, 0.9))))
            self._set("quantiles", levels)
        if self.classes is not None and not 2 <= len(set(self.classes)) <= MAX_CLASSES:
            raise UsageError(f"a multiclass task needs 2 to {MAX_CLASSES} classes; see --classes")
        if self.downsample < 1 and self.task not in (None, "binary"):
            raise UsageError("--downsample drops negatives, so it needs --task binary")

    def _check_forecast(self) -> None:
        for entry in dataclasses.fields(self):
            if entry.name in _FOR_EVENTS and getattr(self, entry.name) not in (entry.default, ()):
                raise UsageError(f"a forecaster has no use for {flag(entry.name)}; drop it")
        if self.model not in ("default", FORECAST):
            raise UsageError("--horizon has a model of its own; drop --model")
        if self.task in ("binary", "multiclass"):
            raise UsageError(
                f"--horizon forecasts numbers, not --task {self.task}; for a rate, give "
                "--aggregate mean"
            )
        self._set("model", FORECAST)
        self._set("task", self.task or "regression")
        lengths = [period.length for period in self.periods if not period.follows_calendar]
        if not (span := self.micros("horizon")) or any(n % self.width for n in (span, *lengths)):
            raise UsageError("--horizon and each --period must be a whole number of micro-batches")
        if max([span, *lengths]) > MAX_STEPS * self.width:
            raise UsageError(
                f"--horizon and each --period are at most {MAX_STEPS:,} micro-batches; "
                "lengthen --micro-batch"
            )
        if len(self.features) > MAX_FORECAST_FEATURES:
            raise UsageError(
                f"a forecaster takes {MAX_FORECAST_FEATURES} features at most; name those that "
                "are known in advance, or for a column to each series give --series-columns"
            )

    @property
    def job_kind(self) -> job_kinds.JobKind:
        """What differs between predicting events and forecasting series."""
        return job_kinds.FORECASTS if self.horizon else job_kinds.EVENTS

    @property
    def cycle_length(self) -> int:
        """The shortest period. The cycles of a month or a year have 30 or 365 days."""
        return self.periods[0].length // 1000 * 1000

    @functools.cached_property
    def periods(self) -> tuple[Period, ...]:
        return parse_periods(self.period)

    @functools.cached_property
    def width(self) -> int:
        return self.micros("micro_batch")

    @property
    def features(self) -> tuple[str, ...]:
        return (*(self.numeric or ()), *(self.categorical or ()), *(self.text or ()))

    @property
    def token_columns(self) -> list[str]:
        """The features that become tokens, in the order in which an event has them."""
        kinds = (self.categorical, self.text)
        return [name for names in kinds for name in sorted(names or (), key=plain_name)]

    @property
    def names_features(self) -> bool:
        """False where features are left to be inferred."""
        return any(names is not None for names in (self.numeric, self.categorical, self.text))

    @property
    def is_settled(self) -> bool:
        """Whether a model can be built without a look at the data."""
        classes_known = self.task != "multiclass" or self.classes is not None
        return self.names_features and self.task is not None and classes_known

    @property
    def trained_models(self) -> list[str]:
        return list(dict.fromkeys([self.model, *self.compare]))

    @property
    def scored_models(self) -> list[str]:
        """The main model first."""
        return self.trained_models + [COMPANIONS[n] for n in self.trained_models if n in COMPANIONS]

    @property
    def clock(self) -> "Clock":
        from fourier_beam.models.cycles.clock import Clock

        return Clock(self.cycle_length, self.width, self.timezone, parse_origin(self.origin))

    @functools.cached_property
    def objective(self) -> "Task":
        """The object for `task`. Until that is settled, only times are read, and any will do."""
        kind = task_class(self.task or "regression", bool(self.horizon))
        return kind(tuple(self.classes or ()), tuple(self.quantiles or ()), self.learn_early)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Problem):
    """How the models are built and trained."""

    base_rate: float | None = setting(
        "what to predict until labels come, such as 0.01",
        kind=float,
        within=(-1e30, 1e30),
        free=True,
    )
    hidden: Sequence[int] = setting(
        "widths of the hidden layers", (32,), many=True, kind=int, within=(1, 4096), show="N,N"
    )
    optimizer: str = setting("sgd is the paper's rule", "adagrad", choices=("adagrad", "sgd"))
    learning_rate: float | None = setting(
        "step size (default: the model's own)", kind=float, within=(1e-12, 1e6), free=True
    )
    harmonic_scale: float | None = setting(
        "amplitude of every harmonic; 1 is the paper's", kind=float, within=(1e-6, 100)
    )
    basis: str = setting("the functions of time", "fourier", choices=("fourier", "gaussian"))
    schedule: str | None = setting(f"how steps shrink: {SPELLINGS}")
    average: bool = setting("predict by the mean of all iterates", False, kind=bool)
    kernel_form: str = setting(
        "of --model kernel", "nystrom", choices=("nystrom", "random", "exact")
    )
    kernel_size: int | None = setting(
        "landmarks (128), random features (1,024) or, if exact, events (20,000)",
        kind=int,
        within=(1, 200_000),
        show="N",
    )
    kernel_width: float = setting(
        "the kernel's reach, in deviations of each feature", 1.0, kind=float, within=(1e-3, 1e3)
    )
    base_network: str | None = setting("your torch network, as module:Class", show="PATH")
    base_weights: str | None = setting("its safetensors file", show="FILE")
    xi: float = setting("its share in the output", 0.5, kind=float, within=(0, 1))
    hash_bits: int = setting("a model keeps 2^N categories at most", 18, kind=int, within=(1, 26))
    device: str = setting("where to compute", "auto", choices=("auto", "cpu", "cuda"), free=True)
    backend: str = setting(
        "auto: the kernel on a CPU", "auto", choices=("auto", "kernel", "torch"), free=True
    )
    # Set by a checkpoint: each of its models, with the version of the recipe that built it.
    recipes: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)

    def _check(self) -> None:
        super()._check()
        if not 1 <= len(self.hidden) <= 8:
            raise UsageError("--hidden takes 1 to 8 widths, as in --hidden 64,32")
        if self.backend == "kernel" and self.device == "cuda":
            raise UsageError("the kernel runs on the CPU only; drop --backend or --device")
        if self.horizon and (self.device == "cuda" or self.backend == "torch"):
            raise UsageError(
                "a forecaster runs in the kernel, on the CPU; drop --device, --backend"
            )
        if self.schedule:
            Schedule.parse(self.schedule)
        if self.kernel_form != "exact" and (self.kernel_size or 0) > MAX_KERNEL_FEATURES:
            raise UsageError(f"--kernel-size is at most {MAX_KERNEL_FEATURES:,} unless it is exact")
        if self.base_weights and not self.base_network:
            raise UsageError("--base-weights needs the --base-network that they are of")
        if self.base_network and "production" not in self.trained_models:
            if self.model != "default":
                raise UsageError("--base-network needs --model production, or that among --compare")
            self._set("model", "production")
        if self.base_rate is not None:
            self._check_base_rate(self.base_rate)
        if self.text and "production" in self.trained_models:
            raise UsageError(
                "--model production takes numeric and categorical features; drop --text"
            )

    def _check_base_rate(self, rate: float) -> None:
        if self.model != "default" or self.versions["default"] == 1:
            raise UsageError(
                "--base-rate needs version 2 of the default model, which a new run gets unless it "
                "has --model, --optimizer sgd, --schedule or --average"
            )
        if self.task == "multiclass":
            raise UsageError("--base-rate is one number, so it does not suit --task multiclass")
        low, high = self.objective.bounds
        if not low < rate < high:
            raise UsageError(f"--base-rate must lie above {low:g} and below {high:g} for this task")

    @property
    def versions(self) -> dict[str, int]:
        """Of each model's recipe: a checkpoint's, and else the newest.

        The papers' step rules ask for the papers' models, which are those of version 1.
        """
        stored, papers = (
            dict(self.recipes),
            self.optimizer == "sgd" or self.schedule or self.average,
        )
        return {n: stored.get(n, 1 if papers else len(RECIPES[n])) for n in self.trained_models}
