"""Every setting of a learner, for the library, the flags and the job file."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from fourier_beam.models.config.flags import flag, flag_text, plain_name, setting
from fourier_beam.models.cycles.holidays import names_a_file
from fourier_beam.models.errors import UsageError, nearest
from fourier_beam.models.settings import ModelSettings, Problem
from fourier_beam.operators.events.schema import Schema


@dataclass(frozen=True, kw_only=True)
class Limits(Problem):
    """How often the driver checkpoints, and how much memory it may take."""

    checkpoint_cycles: int | None = setting(
        "checkpoint every N cycles", kind=int, within=(1, 10**9), free=True, show="N"
    )
    checkpoint_interval: str = setting("and after this much real time", "60s", free=True, show="D")
    max_memory: str | None = setting(
        "the job's peak memory, as in 2GB (default: most of the machine's)", free=True, show="SIZE"
    )

    def _check(self) -> None:
        super()._check()
        if self.max_memory:
            parse_size(self.max_memory)


@dataclass(frozen=True, kw_only=True)
class GuardSettings(Schema):
    """What becomes of a micro-batch that looks wrong."""

    guard: str = setting(
        "raise alarms; hold also keeps suspect labels out of the model",
        "warn",
        choices=("off", "warn", "hold"),
        free=True,
    )
    guard_patience: str = setting(
        "an incident that lasts so long is the new normal", "6h", free=True, show="D"
    )


@dataclass(frozen=True, kw_only=True)
class Spec(Limits, ModelSettings, GuardSettings):
    """What to learn and by which clock. The fields are the flags of `fourier-beam run`.

    They are defined in groups, and each part of the product is handed `only` its own.

    >>> spec = Spec(time="ts", target="clicked", period=["1d", "7d"], micro_batch="15m",
    ...             task="binary", categorical=["site"])
    >>> spec.period
    ('1d', '7d')
    """

    def _check(self) -> None:
        if self.holidays and names_a_file(self.holidays):
            from fourier_beam.operators.formats.holiday_files import listed_in

            self._set("holidays", listed_in(self.holidays))
        # A stored model must open, whatever format it was trained with.
        if self.time_format and not self.recipes:
            from fourier_beam.operators.events.times import require_whole_reading

            require_whole_reading(self.time_format)
        super()._check()

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*_FIELDS, "labels_in_rows")}

    def given(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        values = {name: getattr(self, name) for name in _FIELDS}
        return {name: value for name, value in values.items() if value != _FIELDS[name].default}

    def continuing(self, stored: "Spec") -> "Spec":
        """These settings, with what a stored model needs to go on as it was built."""
        names = ("recipes", "as_written", "float_keys", "exact_spaces")
        return self.replace(**{name: getattr(stored, name) for name in names})

    def differences(self, other: "Spec", besides: Iterable[str] = ()) -> list[str]:
        """How `other` departs from these settings in ways that a trained model cannot follow."""
        free = {*besides, *(name for name, entry in _FIELDS.items() if entry.metadata.get("free"))}
        toggled = bool(self.holidays) != bool(other.holidays)
        if toggled and self.job_kind.holidays_are_features and "holidays" not in besides:
            free.discard("holidays")  # A model of events has inputs for them.
        if self.id_type is None:
            free.add("id_type")
        if other.joins:
            free.add("label_time")
        if other.joins and not self.joins:  # A backfill with labels in its rows goes live.
            free |= {"label_delay", "label_timeout", "missing_label"}
        elif other.labels_in_rows and self.joins:
            return ["labels came from --label-input, and now from the events' rows"]
        return [
            f"{flag(name)} was {_spell(getattr(self, name))}, now {_spell(getattr(other, name))}"
            for name in _FIELDS
            if name not in free and self._meaning(name) != other._meaning(name)
        ]

    def _meaning(self, name: str) -> Any:
        value, show = getattr(self, name), _FIELDS[name].metadata.get("show")
        if show == "D":
            return self.micros(name)
        if show == "COLS":
            names = [plain_name(column) for column in value or ()]
            return names if self.base_network and name != "keep" else sorted(names)
        if show == "COL":
            return plain_name(value or "")
        computed: Mapping[str, Any] = {
            "period": self.periods,
            "shards": self.shard_count,
            "cross": [tuple(map(plain_name, columns)) for columns in self.crosses.values()],
            "vector_length": {plain_name(name): length for name, length in self.vectors.items()},
        }
        return computed.get(name, value)


_FIELDS = {entry.name: entry for entry in dataclasses.fields(Spec) if entry.metadata}


def as_spec(settings: Spec | Mapping[str, Any]) -> Spec:
    """A mapping, as Beam YAML gives one, has the names of a job file."""
    if isinstance(settings, Spec):
        return settings
    if not isinstance(settings, Mapping):
        raise UsageError(f"spec must be a Spec or a mapping, not a {type(settings).__name__}")
    named = {str(name).replace("-", "_").lower(): value for name, value in settings.items()}
    for name in named:
        if name not in (*_FIELDS, "labels_in_rows"):
            raise UsageError(f"spec has no setting {name!r}; {nearest(name, _FIELDS)}")
    return Spec(**named)


def _spell(value: Any) -> str:
    if value is None or value == ():
        return "not set"
    return flag_text(value)


def parse_size(text: str) -> int:
    """Bytes in a size such as 2GB, 512M or 4Gi."""
    if not (match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt])(i?)b?", text.strip().lower())):
        raise UsageError(f"--max-memory: {text[:40]!r} is not a size; write it as in 2GB or 800MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** (1 + "kmgt".index(match[2])))
