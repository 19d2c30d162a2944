"""What a header must hold beyond its checksums, which an editor may have recomputed.

Each check raises ValueError with the end of a message.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.events import alarms

_PARTS = {"shard": int, "tensors_sha256": str, "as_written": bool, "exact_spaces": bool}
_PARTS |= dict.fromkeys(("settings", "recipes", "progress", "segments"), dict)
_TIMES = ("watermark", "runner_watermark", "newest_event", "newest_label", "expired", "stray")


def check_header(body: Mapping[str, Any]) -> None:
    for name, kind in _PARTS.items():
        if type(body.get(name)) is not kind:
            raise ValueError(f"its JSON file lacks {name}")
    json.dumps(body, ensure_ascii=False).encode()  # JSON can escape what is no character.
    for entries in body["segments"].values():
        if type(entries) is not list or not all(map(_is_entry, entries)):
            raise ValueError("its list of fragments is malformed")
    if not all(map(_is_count, body["recipes"].values())):
        raise ValueError("its list of recipes is malformed")
    blank = vars(Progress())
    for name, value in body["progress"].items():
        if name not in blank or type(value) is not type(blank[name]) or not _fits(name, value):
            raise ValueError(f"its count {name[:40]!r} is malformed")


def _is_entry(entry: Any) -> bool:
    """A name becomes part of a path, so it is nothing but a hash."""
    match entry:
        case [str(name), cursor]:
            return bool(re.fullmatch("[0-9a-f]{32}", name)) and _is_count(cursor)
    return False


def _is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**53


def _is_time(value: Any) -> bool:
    return type(value) is int and abs(value) <= AFTER_ALL * 3 // 2


def _is_list_of_times(value: Any) -> bool:
    return type(value) is list and all(map(_is_time, value))


def _fits(name: str, value: Any) -> bool:
    match name:
        case "finished":
            return True
        case "label_wait":
            return math.isfinite(value)
        case "keys" | "series":
            return set(map(type, value)) == {str}
        case "alarms":
            return all(map(alarms.is_entry, value))
        case "rejected" | "labels_came" | "labels_never" | "alarms_by_kind" | "offsets":
            return all(map(_is_count, value.values()))
        case "incident_starts":
            return all(map(_is_list_of_times, value.values()))
        case "too_old_in_input":
            return len(value) in (0, 3) and all(map(_is_time, value))
    return _is_time(value) if name in _TIMES else _is_count(value)
