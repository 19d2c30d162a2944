"""Settings as dataclass fields, each of which is also a flag and a line of a job file."""

import csv
import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Self, TypeVar

from fourier_beam.models.cycles.durations import parse_duration
from fourier_beam.models.errors import UsageError, log, nearest

Names = Sequence[str]
_Group = TypeVar("_Group", bound="Settings")


def setting(about: str, default: Any = None, **how: Any) -> Any:
    """A field that is also a flag.

    `how` may hold `kind` (the type of one value), `many` (a list of them), `choices`, `within`
    (bounds), `show` (the placeholder in --help; D marks a duration), `required`, and `free` (may
    change when a run is resumed).
    """
    return field(default=default, metadata={"about": about, "kind": str, **how})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def flag_text(value: Any) -> str:
    """A setting's value as its flag takes it. In a list, an item with a comma is quoted."""
    if not isinstance(value, tuple):
        return str(value)
    texts = map(str, value)
    return ",".join('"' + t.replace('"', '""') + '"' if {*t} & {*',"'} else t for t in texts)


def split_list(text: str) -> list[str]:
    """Undoes `flag_text`."""
    (items,) = csv.reader([" ".join(text.splitlines())], skipinitialspace=True)
    return [item.strip() for item in items if item.strip()]


def plain_name(column: str) -> str:
    """A column's name less the letter case and spacing that differ from one export to the next."""
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def coerce(entry: dataclasses.Field[Any], value: Any) -> Any:
    """A setting's value from Python, TOML or a flag, checked and in its own type."""
    if value is None:
        return entry.default
    if entry.name in ("key", "series") and isinstance(value, list | tuple):
        value = flag_text(tuple(value))
    if entry.name == "holidays" and not isinstance(value, str) and hasattr(value, "__iter__"):
        names = value if isinstance(value, Mapping) else dict.fromkeys(value, "")
        value = flag_text(tuple(f"{str(day)[:10]}={name}" for day, name in names.items())) or None
        return value
    if not entry.metadata.get("many"):
        return _coerce_one(entry, value)
    if isinstance(value, str):
        value = split_list(value)
    elif not isinstance(value, Sequence) and not hasattr(value, "__iter__"):
        value = [value]
    return tuple(_coerce_one(entry, item) for item in value)


def _coerce_one(entry: dataclasses.Field[Any], value: Any) -> Any:
    how, name = entry.metadata, flag(entry.name)
    if how["kind"] is bool:
        if str(value).lower() not in ("true", "false"):
            raise UsageError(f"{name}: {value!r} is neither true nor false")
        return str(value).lower() == "true"
    if isinstance(value, timedelta):
        value = f"{value.total_seconds():.3f}s"
    try:
        result = how["kind"](str(value))
    except ValueError:
        wanted = "a whole number" if how["kind"] is int else "a number"
        raise UsageError(f"{name}: {value!r} is not {wanted}") from None
    if "choices" in how:
        result = result.lower()
        if result not in how["choices"]:
            raise UsageError(f"{name}: {value!r} is unknown; {nearest(result, how['choices'])}")
    low, high = how.get("within", (None, None))
    if low is not None and not low <= result <= high:
        raise UsageError(f"{name}: {value!r} is out of range; give {low} to {high}")
    return result


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings. Values are brought to their own types, and then checked."""

    def __post_init__(self) -> None:
        for entry in dataclasses.fields(self):
            if entry.metadata:
                self._set(entry.name, coerce(entry, getattr(self, entry.name)))
            if entry.metadata.get("required") and not getattr(self, entry.name):
                raise UsageError(f"{flag(entry.name)} is required: {entry.metadata['about']}")
            if entry.metadata.get("show") == "D":
                self.micros(entry.name)
        self._check()

    def _check(self) -> None:
        """Raise UsageError for settings that cannot work together."""

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def micros(self, name: str) -> int:
        """A duration setting in microseconds."""
        text = getattr(self, name)
        return 0 if text is None else parse_duration(text, flag(name))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def only(self, group: type[_Group]) -> _Group:
        """One of the groups that these settings are made of, without the others."""
        return group(**{f.name: getattr(self, f.name) for f in dataclasses.fields(group)})


def warn_of_months(settings: Settings) -> None:
    """In pandas, 1M is a month."""
    for entry in dataclasses.fields(settings):
        text = flag_text(getattr(settings, entry.name)) * (entry.metadata.get("show") in ("D", "P"))
        if found := re.search(r"[\d.]+ ?M\b", text):
            log.warning(
                "%s %s is read as minutes, not months; for a month, give %s",
                flag(entry.name),
                found[0],
                "1mo" if entry.name == "period" else "30d",
            )
