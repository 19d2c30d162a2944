"""The groups of settings that models read. `Spec` joins them with the others."""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fourier_beam.models.config import job_kinds
from fourier_beam.models.config.catalog import RECIPES, TASKS, task_class
from fourier_beam.models.config.feature_names import column_and_length, cross_name, crossed_columns
from fourier_beam.models.config.flags import Names, Settings, flag, plain_name, setting
from fourier_beam.models.config.schedules import SPELLINGS, Schedule
from fourier_beam.models.cycles.durations import (
    DAY,
    MILLISECOND,
    MONTHS_A_YEAR,
    WEEK,
    YEAR,
    months_in,
)
from fourier_beam.models.cycles.holidays import holidays_of, names_a_file
from fourier_beam.models.cycles.periods import Period, parse_periods
from fourier_beam.models.cycles.zones import check_timezone, parse_origin, starts_a_month
from fourier_beam.models.errors import UsageError

if TYPE_CHECKING:  # They need NumPy, and --help reads this file.
    from fourier_beam.models.cycles.clock import Clock
    from fourier_beam.models.tasks.base import Task

FORECAST = "forecast"  # The model that --horizon selects.
MODELS = tuple(name for name in RECIPES if name != FORECAST)
# A companion is a baseline that a model brings with it, and that is scored beside it.
NO_TIME = "no-time"  # The default model's: the same learner without time.
LAST_SEASON = "last-season"  # A forecaster's: the label a season earlier.
COMPANIONS = {"default": NO_TIME, "default-1": "no-time-1", FORECAST: LAST_SEASON}

MAX_FEATURES = 2_000  # Each number of a vector counts.
MAX_CLASSES = 100
_MAX_KERNEL_FEATURES = 2_048
_MAX_HIDDEN_LAYERS = 8
_DEFAULT_QUANTILES = (0.1, 0.5, 0.9)
# The settings that belong to one task, and so imply it.
_TASK_OF_SETTING = {"classes": "multiclass", "quantiles": "quantile"}

_WEEKS_A_YEAR = 52
_MAX_FORECAST_FEATURES = 40
_MAX_FORECAST_TICKS = 20_160  # The micro-batches in a horizon, and in the longest period.
# The settings, of any group, that a forecaster has no use for.
_FOR_EVENTS = (
    "average",
    "base_network",
    "base_rate",
    "basis",
    "classes",
    "compare",
    "downsample",
    "group",
    "harmonic_scale",
    "hidden",
    "learn_early",
    "learning_rate",
    "optimizer",
    "schedule",
    "text",
    "timezone_column",
    "weight",
)


def _repeated(names: Iterable[str]) -> str | None:
    """The first name that comes more than once."""
    return next((name for name, count in Counter(names).items() if count > 1), None)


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
        "time between updates; divides the shortest period. A forecaster's may be 1mo or 3mo",
        "",
        required=True,
        show="D",
        months=True,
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
    numeric: Names | None = setting("numbers, or vectors of them", many=True, show="COLS")
    vector_length: Names = setting(
        "of each vector among --numeric, as in embedding=64 (default: as the data has it)",
        (),
        many=True,
        show="COL=N",
    )
    categorical: Names | None = setting("categories, or lists of them", many=True, show="COLS")
    text: Names | None = setting("free text, hashed by word", many=True, show="COLS")
    cross: Names = setting(
        "columns whose pair is one more category, as in user:item", (), many=True, show="A:B"
    )
    weight: str | None = setting("column with each event's weight", show="COL")
    model: str = setting("the model that predicts", "default", choices=tuple(RECIPES))
    compare: Names = setting("models to train beside it", (), many=True, choices=MODELS)
    seed: int = setting("seed of the first weights", 0, kind=int, within=(0, 2**32 - 1))
    horizon: str | None = setting(
        "forecast every lead up to this, such as 7d, 12mo or 1y", show="D", months=True
    )
    series: str | None = setting(
        "forecast each value of this column, with weights that all share", show="COL"
    )
    holidays: str | None = setting(
        "a country such as NZ or NZ-AUK, or a file of dates", free=True, show="CODE"
    )
    # Whether an event that gets no label is a negative, as in a log of conversions. Schema sets it.
    silence_is_negative: bool = field(default=False, compare=False, repr=False)

    def _check(self) -> None:
        self._check_clock()
        self._check_features()
        if self.job_kind is job_kinds.FORECASTS:
            self._check_forecast_job()
        else:
            self._check_event_job()
        self._check_task()

    def _check_clock(self) -> None:
        check_timezone(self.timezone)
        parse_origin(self.origin)
        if self.months:
            self._check_months()
        elif not self.width or self.cycle_length % self.width:
            message = "--micro-batch must divide the shortest --period, as 15m divides 1d"
            if self.width and self.width % WEEK == 0 and self.periods[0].follows_calendar:
                message += "; weeks go only with --period 1y and a --horizon, or --period 52w"
            raise UsageError(message)

    def _check_months(self) -> None:
        if self.job_kind is not job_kinds.FORECASTS:
            raise UsageError("a --micro-batch of months is for forecasts; give --horizon, as in 1y")
        if MONTHS_A_YEAR % self.months:
            raise UsageError("--micro-batch must divide the year, as 1mo and 3mo do")
        if [period.length for period in self.periods] != [YEAR]:
            raise UsageError("a --micro-batch of months goes with --period 1y, and no other")
        if self.origin and not starts_a_month(self.origin):
            raise UsageError(
                "with a --micro-batch of months, --origin must be midnight on the first of a month"
            )

    def _check_features(self) -> None:
        self._check_crosses()
        names = (*(self.numeric or ()), *(self.categorical or ()), *(self.text or ()), *self.cross)
        if twice := _repeated(map(plain_name, names)):
            raise UsageError(f"{twice!r} is named as a feature twice; give it one role")
        self._check_vectors()
        if self.feature_count > MAX_FEATURES:
            counting = ", in which each number of a vector counts" if self.vectors else ""
            raise UsageError(
                f"{self.feature_count} features is over the limit of {MAX_FEATURES}{counting}"
            )
        if self.holidays and not names_a_file(self.holidays):
            holidays_of(self.holidays, year=2000)  # Any year shows whether they can be read.

    def _check_crosses(self) -> None:
        self._set("cross", tuple(cross_name(crossed_columns(name)) for name in self.cross))
        name_by_columns: dict[frozenset[str], str] = {}
        for name in self.cross:
            columns = [plain_name(column) for column in crossed_columns(name)]
            if _repeated(columns):
                raise UsageError(f"--cross: {name!r} has one column twice")
            if other := name_by_columns.get(frozenset(columns)):
                raise UsageError(f"--cross: {other!r} and {name!r} are the same; drop one")
            name_by_columns[frozenset(columns)] = name

    def _check_vectors(self) -> None:
        columns = [column_and_length(entry)[0] for entry in self.vector_length]
        if twice := _repeated(map(plain_name, columns)):
            raise UsageError(f"--vector-length: {twice!r} is given twice")
        numeric = set(map(plain_name, self.numeric or ()))
        crossed = set(map(plain_name, self.crossed_columns))
        for column in columns:
            if plain_name(column) not in numeric:
                raise UsageError(f"--vector-length: {column!r} is not among --numeric; add it")
            if plain_name(column) in crossed:
                raise UsageError(f"--cross takes categories, and {column!r} is a vector")

    def _check_event_job(self) -> None:
        if self.series or self.model == FORECAST:
            name = "--series" if self.series else "--model forecast"
            raise UsageError(f"{name} is for forecasts; give --horizon, as in 7d")
        for name, task in _TASK_OF_SETTING.items():
            if not getattr(self, name):
                continue
            if self.task not in (None, task):
                raise UsageError(f"{flag(name)} needs --task {task}")
            self._set("task", task)
        if self.task == "quantile":
            self._settle_quantiles()

    def _check_forecast_job(self) -> None:
        """All that --horizon asks of the other settings, and all that it implies.

        It covers the settings of the groups that extend this one too, where they are present.
        """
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

        periods = [period.length for period in self.periods if not period.follows_calendar]
        if not self.horizon_ticks or any(period % self.width for period in periods):
            example = ", as in --horizon 12mo" if self.months else ""
            raise UsageError(
                f"--horizon and each --period must be a whole number of micro-batches{example}"
            )
        if max([self.horizon_ticks * self.width, *periods]) > _MAX_FORECAST_TICKS * self.width:
            raise UsageError(
                f"--horizon and each --period are at most {_MAX_FORECAST_TICKS:,} micro-batches; "
                "lengthen --micro-batch"
            )
        if self.feature_count > _MAX_FORECAST_FEATURES:
            raise UsageError(
                f"a forecaster takes {_MAX_FORECAST_FEATURES} features at most; name those that "
                "are known in advance, or for a column to each series give --series-columns"
            )
        if getattr(self, "device", None) == "cuda" or getattr(self, "backend", None) == "torch":
            raise UsageError(
                "a forecaster runs as compiled code on the CPU; drop --device, --backend"
            )

        self._set("model", FORECAST)
        self._set("task", self.task or "regression")
        self._settle_quantiles()

    def _settle_quantiles(self) -> None:
        self._set("quantiles", tuple(sorted(set(self.quantiles or _DEFAULT_QUANTILES))))

    def _check_task(self) -> None:
        if self.classes is not None and not 2 <= len(set(self.classes)) <= MAX_CLASSES:
            raise UsageError(f"a multiclass task needs 2 to {MAX_CLASSES} classes; see --classes")
        if self.downsample < 1 and self.task not in (None, "binary"):
            raise UsageError("--downsample drops negatives, so it needs --task binary")

    @property
    def job_kind(self) -> job_kinds.JobKind:
        """What differs between predicting events and forecasting series."""
        return job_kinds.FORECASTS if self.horizon else job_kinds.EVENTS

    @property
    def cycle_length(self) -> int:
        """The shortest period. The cycles of a month or a year have 30 or 365 days.

        A year that is cut into weeks has 52 of those, and one of months has 12 MEAN_MONTHs.
        """
        if self.ticks_a_year:
            return self.ticks_a_year * self.width
        # This drops the odd microsecond that marks those two.
        return self.periods[0].length // MILLISECOND * MILLISECOND

    @functools.cached_property
    def periods(self) -> tuple[Period, ...]:
        """Shortest first."""
        return parse_periods(self.period)

    @functools.cached_property
    def width(self) -> int:
        """The length of a micro-batch, in microseconds."""
        return self.micros("micro_batch")

    @property
    def months(self) -> int:
        """The months in a micro-batch. Zero unless it follows the calendar."""
        return months_in(self.width)

    @functools.cached_property
    def ticks_a_year(self) -> int:
        """The micro-batches of a forecaster's year of weeks or months. Zero for any other job."""
        if not (self.horizon and self.width and self.periods[0].length == YEAR):
            return 0
        if self.months:
            return MONTHS_A_YEAR // self.months
        if self.width % WEEK == 0 and _WEEKS_A_YEAR * WEEK % self.width == 0:
            return _WEEKS_A_YEAR * WEEK // self.width
        return 0

    @property
    def horizon_ticks(self) -> int:
        """The micro-batches in the horizon."""
        return self.ticks_in(self.micros("horizon"))

    def ticks_in(self, span: int) -> int:
        """The micro-batches in a duration, or zero if they are no whole number.

        Months vary in length. So three months are 92 days, or 13 weeks, and a year is 365 or 52.
        """
        months = months_in(span)
        if months and not self.months:
            days = math.ceil(months * 365 / MONTHS_A_YEAR)
            return round(days * DAY / self.width)
        return 0 if span % self.width else span // self.width

    @property
    def features(self) -> tuple[str, ...]:
        """The columns of the input that the features are made from, each once."""
        return tuple(self.feature_kinds)

    @functools.cached_property
    def feature_kinds(self) -> dict[str, str]:
        """For each of `features`: numeric, vector, categorical or text."""
        kinds = dict.fromkeys(self.numeric or (), "numeric")
        kinds |= dict.fromkeys(self.vectors, "vector")
        kinds |= dict.fromkeys(self.categorical or (), "categorical")
        kinds |= dict.fromkeys(self.text or (), "text")
        named = set(map(plain_name, kinds))
        only_crossed = [name for name in self.crossed_columns if plain_name(name) not in named]
        return kinds | dict.fromkeys(only_crossed, "categorical")

    @functools.cached_property
    def vectors(self) -> dict[str, int]:
        """The length of each column of `numeric` that holds vectors."""
        entries = map(column_and_length, self.vector_length)
        lengths = {plain_name(column): length for column, length in entries}
        names = [name for name in self.numeric or () if plain_name(name) in lengths]
        return {name: lengths[plain_name(name)] for name in names}

    @functools.cached_property
    def numeric_places(self) -> dict[str, slice]:
        """Where each numeric column is among an event's numbers. They go by their names."""
        places = {}
        start = 0
        for name in sorted(self.numeric or (), key=plain_name):
            places[name] = slice(start, start + self.vectors.get(name, 1))
            start = places[name].stop
        return places

    @functools.cached_property
    def numeric_width(self) -> int:
        """The numbers of an event: one for a numeric column, or as many as its vectors have."""
        return sum(self.vectors.get(name, 1) for name in self.numeric or ())

    @functools.cached_property
    def crosses(self) -> dict[str, tuple[str, ...]]:
        """The columns of each cross, in the order of `token_columns`."""
        return {name: crossed_columns(name) for name in sorted(self.cross, key=plain_name)}

    @property
    def crossed_columns(self) -> list[str]:
        """The columns that are in any cross, each once."""
        by_plain_name: dict[str, str] = {}
        for column in itertools.chain.from_iterable(self.crosses.values()):
            by_plain_name.setdefault(plain_name(column), column)
        return list(by_plain_name.values())

    @property
    def feature_count(self) -> int:
        """The numbers and the token columns that a model takes."""
        return self.numeric_width + len(self.token_columns)

    @property
    def token_columns(self) -> list[str]:
        """The features that become tokens, in the order in which an event has them."""
        categorical = sorted(self.categorical or (), key=plain_name)
        text = sorted(self.text or (), key=plain_name)
        return [*categorical, *self.crosses, *text]

    @property
    def names_features(self) -> bool:
        """False where features are left to be inferred. A cross leaves them so."""
        return any(names is not None for names in (self.numeric, self.categorical, self.text))

    @property
    def is_settled(self) -> bool:
        """Whether a model can be built without a look at the data."""
        classes_known = self.task != "multiclass" or self.classes is not None
        return self.names_features and self.task is not None and classes_known

    @property
    def trained_models(self) -> list[str]:
        """The main model, and then those of --compare, each once."""
        return list(dict.fromkeys([self.model, *self.compare]))

    @property
    def scored_models(self) -> list[str]:
        """The trained models, with the main one first, and then their companions."""
        trained = self.trained_models
        return trained + [COMPANIONS[name] for name in trained if name in COMPANIONS]

    @property
    def clock(self) -> "Clock":
        from fourier_beam.models.cycles.clock import Clock, MonthClock

        origin = parse_origin(self.origin)
        clock_type = MonthClock if self.months else Clock
        return clock_type(
            period=self.cycle_length, width=self.width, zone=self.timezone, origin=origin
        )

    @functools.cached_property
    def objective(self) -> "Task":
        """The object for `task`. Until that is settled, only times are read, and any will do."""
        task_type = task_class(self.task or "regression", self.job_kind.writes_forecasts)
        return task_type(
            classes=tuple(self.classes or ()),
            quantiles=tuple(self.quantiles or ()),
            learn_early=self.learn_early,
        )


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Problem):
    """How the models are built and trained."""

    base_rate: float | None = setting(
        "what to predict until labels come, such as 0.003",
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
        "kernel is compiled code, which auto takes for a small network on a CPU",
        "auto",
        choices=("auto", "kernel", "torch"),
        free=True,
    )
    # Set by a checkpoint: each of its models, with the version of the recipe that built it.
    recipes: tuple[tuple[str, int], ...] = field(default=(), compare=False, repr=False)

    def _check(self) -> None:
        super()._check()
        if not 1 <= len(self.hidden) <= _MAX_HIDDEN_LAYERS:
            raise UsageError(
                f"--hidden takes 1 to {_MAX_HIDDEN_LAYERS} widths, as in --hidden 64,32"
            )
        if self.backend == "kernel" and self.device == "cuda":
            raise UsageError("--backend kernel runs on the CPU only; drop --backend or --device")
        if self.schedule:
            Schedule.parse(self.schedule)
        if self.kernel_form != "exact" and (self.kernel_size or 0) > _MAX_KERNEL_FEATURES:
            raise UsageError(
                f"--kernel-size is at most {_MAX_KERNEL_FEATURES:,} unless it is exact"
            )
        self._check_base_network()
        if self.base_rate is not None:
            self._check_base_rate(self.base_rate)
        if self.text and "production" in self.trained_models:
            raise UsageError(
                "--model production takes numeric and categorical features; drop --text"
            )

    def _check_base_network(self) -> None:
        """--base-network implies --model production, unless that is among --compare."""
        if self.base_weights and not self.base_network:
            raise UsageError("--base-weights needs the --base-network that they are of")
        if self.base_network and "production" not in self.trained_models:
            if self.model != "default":
                raise UsageError("--base-network needs --model production, or that among --compare")
            self._set("model", "production")

    def _check_base_rate(self, rate: float) -> None:
        if self.model != "default" or self.versions["default"] == 1:
            raise UsageError(
                "--base-rate needs version 2 of the default model or a later one, which a new run "
                "gets unless it has --model, --optimizer sgd, --schedule or --average"
            )
        if self.task == "multiclass":
            raise UsageError("--base-rate is one number, so it does not suit --task multiclass")
        low, high = self.objective.bounds
        if not low < rate < high:
            raise UsageError(f"--base-rate must lie above {low:g} and below {high:g} for this task")

    @property
    def versions(self) -> dict[str, int]:
        """The version of each model's recipe: that of a checkpoint, and else the newest.

        The papers' rules of learning ask for the papers' models, which are those of version 1.
        """
        follows_papers = self.optimizer == "sgd" or self.schedule or self.average
        stored = dict(self.recipes)
        versions = {}
        for name in self.trained_models:
            for_new_run = 1 if follows_papers else len(RECIPES[name])
            versions[name] = stored.get(name, for_new_run)
        return versions
