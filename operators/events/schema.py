"""The settings that say what an input's columns mean, and when its labels are known."""

from dataclasses import dataclass, field

from fourier_beam.models.config.flags import Names, flag, plain_name, setting
from fourier_beam.models.errors import UsageError
from fourier_beam.models.settings import Problem
from fourier_beam.operators.events.invisible import plain_text
from fourier_beam.operators.events.words import means_false

LABEL_TIMEOUT = "1d"
OUTPUT_COLUMNS = ("id", "time", "key", "prediction", "label", "model_version", "is_late")
_DEFAULT_SHARDS = 4

_WAIT_SETTINGS = ("label_time", "label_timeout", "missing_label")
# The settings that only a forecast takes, each with those that it does not go with.
_FORECAST_CLASHES = {
    "aggregate": (*_WAIT_SETTINGS, "keep", "numeric", "categorical", "cross", "baseline"),
    "series_columns": (*_WAIT_SETTINGS, "id", "baseline"),
}


@dataclass(frozen=True, kw_only=True)
class Schema(Problem):
    """All the settings that the parser and the buffer read.

    A label comes in one of three ways:

    - In its event's row. It is known after --label-delay, or at the time in --label-time.
    - In a record of its own, which is joined to its event by id within --label-timeout. Then
      `joins` is true.
    - In its event's row, but on the terms of a join: a label that is later than --label-timeout
      does not count, and --missing-label stands in for it. Then `labels_in_rows` is true.
    """

    time: str = setting(
        "column with the event's time; date+hour joins two", "", required=True, show="COL"
    )
    target: str = setting("column with the label", "", required=True, show="COL")
    id: str | None = setting("column that identifies an event", show="COL")
    id_type: str | None = setting("type of the output's id", choices=("integer", "text"))
    keep: Names = setting("columns to copy into the predictions", (), many=True, show="COLS")
    group: str | None = setting(
        "binary: column of a request's id, for AUC within a request", free=True, show="COL"
    )
    baseline: str | None = setting(
        "column with your present predictions, to score beside the model's", free=True, show="COL"
    )
    timezone_column: str | None = setting("column with each row's own zone", show="COL")
    label_delay: str = setting("how long after its event a label is known", "0s", show="D")
    label_time: str | None = setting("column with the time a label is known", show="COL")
    label_timeout: str | None = setting(
        "how long an event waits for its label (default 1d)", show="D"
    )
    missing_label: str | None = setting("the label of an event whose wait ends", show="VALUE")
    dedup_window: str = setting("how long ids are remembered and late events taken", "1d", show="D")
    time_format: str | None = setting(
        "day-first, month-first, epoch-s (-ms, -us, -ns), spreadsheet, or a strptime format",
        free=True,
        show="FORMAT",
    )
    decimal: str | None = setting("decimal mark in text", choices=("point", "comma"), free=True)
    missing: Names = setting("further values that mean missing", (), many=True, free=True)
    shards: int | None = setting("groups of keys (default 4)", kind=int, within=(1, 1000))
    aggregate: str | None = setting(
        "forecast one value of each micro-batch's events", choices=("count", "sum", "mean")
    )
    series_columns: Names = setting(
        "columns that are each a series, or all", (), many=True, free=True, show="COLS"
    )
    restate: bool = setting(
        "forecasts: a row replaces the value that its series already has for that time",
        False,
        kind=bool,
        free=True,
    )
    # With a `label_timeout`, whether labels are in the events' own rows and so are not joined.
    labels_in_rows: bool = False
    # A checkpoint from before format 3 took 101 and 101.0 for two different values, and sets these
    # two fields so that its model goes on. With `as_written`, ids in text and large categories keep
    # their spelling. `float_keys` has its keys such as 101.0, and 101 too where it has both.
    as_written: bool = field(default=False, compare=False, repr=False)
    float_keys: tuple[str, ...] = field(default=(), compare=False, repr=False)
    # Set by a checkpoint whose model has taken no-break spaces and the like as they were written.
    exact_spaces: bool = field(default=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        # The columns that the parser makes itself need no name from the user.
        if self.series_columns and self.horizon:
            self._set("series", self.series or "series")
        if not self.target:
            if self.series_columns:
                self._set("target", "value")
            elif str(self.aggregate).lower() == "count":
                self._set("target", "count")
        super().__post_init__()

    @property
    def has_open_id_type(self) -> bool:
        """Whether events have ids, whose type is left to be inferred."""
        return bool(self.id and not self.id_type)

    @property
    def joins(self) -> bool:
        """Whether labels come apart from their events."""
        return self.label_timeout is not None and not self.labels_in_rows

    @property
    def tie_breakers(self) -> list[str]:
        """The fields of Events that order the examples of one step, whatever the input's order.

        Rows that these leave tied are alike in all that is learned, so their order changes no bit.
        """
        fields = ["time"]
        if self.job_kind.has_series:
            fields.append("series_hash")
        if self.id:
            fields.append("id_hash")
        fields.append("content")
        return fields

    @property
    def shard_count(self) -> int:
        if not self.key:
            return 1
        return self.shards or _DEFAULT_SHARDS

    @property
    def takes_all_columns(self) -> bool:
        """Whether --series-columns is still `all`, and not yet the names."""
        return [name.lower() for name in self.series_columns] == ["all"]

    def _check(self) -> None:
        super()._check()
        if not self.exact_spaces:
            self._set("missing", tuple(map(plain_text, self.missing)))
        self._check_series()
        self._check_restate()
        if self.label_time and self.micros("label_delay"):
            raise UsageError("give --label-delay or --label-time, not both")
        self._settle_labels_in_rows()
        self._check_waits()
        if self.group and self.task not in (None, "binary"):
            raise UsageError("--group gives an AUC, so it needs --task binary")
        if self.baseline and plain_name(self.baseline) == plain_name(self.target):
            raise UsageError("--baseline names the --target; give the column of your predictions")
        self._check_label_is_no_feature()
        self._set("silence_is_negative", means_false(self.missing_label or ""))

    def _check_series(self) -> None:
        for name, clashes in _FORECAST_CLASHES.items():
            if not getattr(self, name):
                continue
            if not self.horizon:
                raise UsageError(f"{flag(name)} is for forecasts; give --horizon, as in 7d")
            for other in clashes:
                if getattr(self, other):
                    raise UsageError(f"{flag(name)} does not go with {flag(other)}; drop one")
            # An empty list, unlike None, keeps features from being inferred.
            self._set("numeric", self.numeric or ())
        if self.aggregate and self.micros("label_delay"):
            raise UsageError("--aggregate does not go with --label-delay; drop one")
        if self.aggregate == "count" and self.series_columns:
            raise UsageError("--series-columns hold values, so give --aggregate sum or mean")

    def _check_restate(self) -> None:
        if not self.restate:
            return
        if not self.horizon:
            raise UsageError("--restate is for forecasts, which have a --horizon")
        if self.aggregate:
            raise UsageError(
                "--restate does not go with --aggregate, whose rows are events and not values; "
                "run again on all the rows, with --overwrite"
            )
        if self.micros("label_delay") or self.label_time or self.label_timeout:
            raise UsageError(
                "--restate needs labels that are known with their rows, and these wait; "
                "run again on all the rows, with --overwrite"
            )

    @property
    def _needs_timeout(self) -> bool:
        return self.missing_label is not None or self.learn_early

    def _settle_labels_in_rows(self) -> None:
        """Set `labels_in_rows` where the settings ask for a timeout and rule out a join."""
        if not self.label_time:
            return
        cannot_join = bool(self.label_timeout) and not self.id
        implies_timeout = not self.label_timeout and self._needs_timeout
        if cannot_join or implies_timeout:
            self._set("labels_in_rows", True)
            self._set("label_timeout", self.label_timeout or LABEL_TIMEOUT)

    def _check_waits(self) -> None:
        if self.label_timeout is None:
            if self._needs_timeout:
                raise UsageError(
                    "--missing-label and --learn-early need --label-input or --label-time"
                )
            return
        if not self.micros("label_timeout"):
            raise UsageError("--label-timeout must be longer than zero, as in 48h")
        if self.joins and not self.id:
            raise UsageError("labels are joined to events by id; give --id")
        if self.micros("label_delay"):
            raise UsageError("a joined label brings its own time; drop --label-delay")
        if self.learn_early and (self.missing_label is None or self.task not in (None, "binary")):
            raise UsageError("--learn-early needs --task binary and --missing-label 0")

    def _check_label_is_no_feature(self) -> None:
        features = [plain_name(name) for name in self.features]
        for role in ("target", "label_time", "baseline"):
            name = getattr(self, role)
            if name and plain_name(name) in features:
                message = f"{name!r} is the {flag(role)} and cannot also be a feature"
                if role == "baseline":  # It may have come with a checkpoint.
                    message += "; to learn from it, give --baseline ''"
                raise UsageError(message)
