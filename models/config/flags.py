"""Settings as dataclass fields, each of which is also a flag and a line of a job file."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self, TypeVar

from fourier_beam.models.comma_lists import join_list, split_list
from fourier_beam.models.config.feature_names import cross_name, length_entry
from fourier_beam.models.cycles.durations import parse_duration
from fourier_beam.models.errors import UsageError, log, nearest

Names = Sequence[str]
_Group = TypeVar("_Group", bound="Settings")

# The placeholders in --help that also say how a setting is read.
_DURATION = "D"
_PERIOD = "P"


def setting(about: str, default: Any = None, **options: Any) -> Any:
    """A field that is also a flag. `about` is its help. The options become the field's metadata:

    kind      the type of one value, `str` by default
    many      whether it is a list of such values
    choices   the values that are allowed
    within    the least and the greatest value
    show      its placeholder in --help; D marks a duration, and P a period
    required  whether it must be given
    free      whether it may change when a run is resumed
    paths     whether it names files
    months    whether a duration may be whole months or years
    """
    return field(default=default, metadata={"about": about, "kind": str, **options})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def flag_text(value: Any) -> str:
    """A setting's value as its flag takes it."""
    return join_list(map(str, value)) if isinstance(value, tuple) else str(value)


def plain_name(column: str) -> str:
    """A column's name less the letter case and spacing that differ from one export to the next."""
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def coerce(entry: dataclasses.Field[Any], value: Any) -> Any:
    """A setting's value from Python, TOML or a flag, checked and in its own type."""
    if value is None:
        return entry.default
    # These settings are kept as one text, though Python may give them as collections.
    if entry.name in ("key", "series") and isinstance(value, list | tuple):
        return join_list(map(str, value))
    if entry.name == "holidays" and isinstance(value, Iterable) and not isinstance(value, str):
        return _holidays_text(value)
    # And these as a list of texts.
    if entry.name == "vector_length" and isinstance(value, Mapping):
        value = [length_entry(column, length) for column, length in value.items()]
    if entry.name == "cross" and isinstance(value, list | tuple):
        value = [_cross_text(cross) for cross in value]

    if not entry.metadata.get("many"):
        return _coerce_one(entry, value)
    if isinstance(value, str):
        items: Iterable[Any] = split_list(value)
    elif isinstance(value, Iterable):
        items = value
    else:
        items = [value]
    return tuple(_coerce_one(entry, item) for item in items)


def _holidays_text(days: Iterable[Any]) -> str | None:
    """Dates, or a mapping from dates to names, as in `2024-12-25=Christmas,2024-12-31=`."""
    names = days if isinstance(days, Mapping) else dict.fromkeys(days, "")
    date_length = len("2024-12-25")  # A timestamp goes on with its time of day.
    return join_list(f"{str(day)[:date_length]}={name}" for day, name in names.items()) or None


def _cross_text(cross: Any) -> Any:
    return cross_name(map(str, cross)) if isinstance(cross, list | tuple) else cross


def _coerce_one(entry: dataclasses.Field[Any], value: Any) -> Any:
    options = entry.metadata
    name = flag(entry.name)
    if options["kind"] is bool:
        if str(value).lower() not in ("true", "false"):
            raise UsageError(f"{name}: {value!r} is neither true nor false")
        return str(value).lower() == "true"
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():.3f}s"
    try:
        result = options["kind"](str(value))
    except ValueError:
        wanted = "a whole number" if options["kind"] is int else "a number"
        raise UsageError(f"{name}: {value!r} is not {wanted}") from None
    if "choices" in options:
        result = result.lower()
        if result not in options["choices"]:
            hint = nearest("cuda" if result == "gpu" else result, options["choices"])
            raise UsageError(f"{name}: {value!r} is unknown; {hint}")
    if "within" in options:
        low, high = options["within"]
        if not low <= result <= high:
            raise UsageError(f"{name}: {value!r} is out of range; give {low} to {high}")
    return result


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. Values are brought to their own types, and then checked."""

    def __post_init__(self) -> None:
        for entry in dataclasses.fields(self):
            if not entry.metadata:  # It is no flag.
                continue
            value = coerce(entry, getattr(self, entry.name))
            self._set(entry.name, value)
            if entry.metadata.get("required") and not value:
                raise UsageError(f"{flag(entry.name)} is required: {entry.metadata['about']}")
            if entry.metadata.get("show") == _DURATION:
                self.micros(entry.name)  # Raises if it is no duration.
        self._check()

    def _check(self) -> None:
        """Raise UsageError for settings that cannot work together, and fill in implied ones."""

    def _set(self, name: str, value: Any) -> None:
        """Change a field while the frozen settings are being made."""
        object.__setattr__(self, name, value)

    def micros(self, name: str) -> int:
        """A duration setting in microseconds, or zero if it is not set."""
        text = getattr(self, name)
        if text is None:
            return 0
        takes_months = self.__dataclass_fields__[name].metadata.get("months", False)
        return parse_duration(text, flag(name), takes_months)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def only(self, group: type[_Group]) -> _Group:
        """One of the groups that these settings are made of, without the others."""
        names = [entry.name for entry in dataclasses.fields(group)]
        return group(**{name: getattr(self, name) for name in names})


def warn_of_months(settings: Settings) -> None:
    """Warn of a duration such as 1M, which is a month in pandas and a minute here."""
    for entry in dataclasses.fields(settings):
        if entry.metadata.get("show") not in (_DURATION, _PERIOD):
            continue
        months = re.search(r"[\d.]+ ?M\b", flag_text(getattr(settings, entry.name)))
        if months:
            takes_months = entry.name == "period" or entry.metadata.get("months")
            log.warning(
                "%s %s is read as minutes, not months; for a month, give %s",
                flag(entry.name),
                months[0],
                "1mo" if takes_months else "30d",
            )
