"""An output folder of `run` or `predict`, and whether two of them can be compared."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from fourier_beam.models.config.flags import flag, flag_text, plain_name
from fourier_beam.models.cycles.clock import BEFORE_ALL
from fourier_beam.models.errors import UsageError
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.progress import Progress
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events.rows import Events
from fourier_beam.operators.sinks.job_file import SUMMARY_FILE
from fourier_beam.operators.sinks.parts import PART
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.storage import is_local, open_folder, open_remote


class JoinProgress(NamedTuple):
    """How far one shard had come with joining labels, at its newest checkpoint."""

    last_part: int = 0  # The number of the last part that the checkpoint covers.
    expired: int = BEFORE_ALL  # Waits that end before this micro-batch are over.
    labels: int = 0  # The rows of labels/.
    # How many of the last predictions waited for a label. Any earlier ones are of a backfill that
    # had its labels in its rows.
    waiting_rows: int = 0
    held_ids: np.ndarray = np.empty(0, np.int64)  # Of events that have yet to look for a label.


class PartFile(NamedTuple):
    name: str
    shard: int


@dataclass(frozen=True)
class Run:
    path: str  # As the user gave it.
    folder: Folder
    spec: Spec
    # By shard. It is None unless an event that gets no joined label counts as --missing-label.
    progress: dict[int, JoinProgress] | None
    # Whether `predict` left labels blank that the model's own run would take for --missing-label.
    ignores_silence: bool = False

    @classmethod
    def open(cls, path: str) -> "Run":
        folder = open_folder(path)
        if not any(map(PART.fullmatch, folder.names("predictions"))):
            raise UsageError(f"{path} has no predictions; give the --output of a run or of predict")
        store = Store(folder)
        if not store.numbers():
            spec = _settings_in_summary(folder)
            ignores_silence = spec.missing_label is not None
            return cls(path, folder, spec, progress=None, ignores_silence=ignores_silence)
        spec = store.spec()
        progress = None
        if spec.joins and spec.missing_label is not None:
            progress = {shard: _join_progress(store, shard) for shard in store.shards()}
        return cls(path, folder, spec, progress=progress)

    @property
    def has_ids(self) -> bool:
        """False where the ids are hashes, which depend on the run's features."""
        return bool(self.spec.id and not self.spec.aggregate)

    def parts(self, data_set: str) -> Iterator[PartFile]:
        """Newest first within a shard. With a `progress`, only those that it covers."""
        matches = filter(None, map(PART.fullmatch, self.folder.names(data_set)))
        numbered = [(int(match[2]), int(match[1]), match[0]) for match in matches]
        for number, shard, name in sorted(numbered, reverse=True):
            if self.progress is None or number <= self.progress_of(shard).last_part:
                yield PartFile(f"{data_set}/{name}", shard)

    def progress_of(self, shard: int) -> JoinProgress:
        return (self.progress or {}).get(shard, JoinProgress())

    def open_part(self, part: PartFile) -> BinaryIO:
        if is_local(self.path):
            return Path(self.path, part.name).open("rb")
        return open_remote(f"{self.path.rstrip('/')}/{part.name}")


def _settings_in_summary(folder: Folder) -> Spec:
    """For a folder of `predict`, which has no checkpoint."""
    try:
        summary = json.loads(folder.read(SUMMARY_FILE))
        spec = Spec(**summary["settings"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise UsageError(
            f"{folder.path} has no checkpoint, and no {SUMMARY_FILE} with its settings; "
            "if it is from predict, run that again"
        ) from None
    if "labels" in summary:
        raise UsageError(f"{folder.path} joined its labels, so it needs its checkpoints/ too")
    return spec


def _join_progress(store: Store, shard: int) -> JoinProgress:
    headers = (store.sound_header(shard, number) for number in store.numbers(shard))
    header = next(filter(None, headers), None)
    if header is None:
        raise UsageError(f"{store.folder.path} has no sound checkpoint of shard {shard}")
    progress = Progress(**header["progress"])
    held = [Events(table) for table in store.read_queue(header, "held")]
    served_ids = [events.id_hash[events.is_served] for events in held]
    held_ids = np.concatenate([np.empty(0, np.int64), *served_ids])
    return JoinProgress(
        last_part=progress.reports,
        expired=progress.expired,
        labels=progress.joined,
        waiting_rows=progress.awaited + len(held_ids) + progress.withdrawn,
        held_ids=held_ids,
    )


def require_comparable(first: Run, second: Run) -> None:
    """Both must predict the same thing, and be scored by the same loss."""
    silence_counts = any(run.spec.missing_label is not None for run in (first, second))
    meanings = [_what_is_predicted(run.spec, silence_counts) for run in (first, second)]
    for name, meaning in meanings[0].items():
        if meaning != meanings[1].get(name, meaning):
            shown = [_shown(getattr(run.spec, name)) for run in (first, second)]
            raise UsageError(
                f"the runs cannot be compared: {flag(name)} is {shown[0]} in {first.path}, "
                f"and {shown[1]} in {second.path}"
            )


def _what_is_predicted(spec: Spec, silence_counts: bool) -> dict[str, Any]:
    """By the name of a setting. One that is absent agrees with any value."""
    meaning: dict[str, Any] = {
        "target": plain_name(spec.target),
        "horizon": spec.horizon_ticks * spec.width,
        "aggregate": spec.aggregate,
    }
    if not spec.horizon:  # A forecaster of counts has the loss of any other.
        meaning["task"] = spec.task
    meaning["classes"] = {name.lower() for name in spec.classes or ()}
    meaning["quantiles"] = spec.quantiles
    if spec.aggregate:
        meaning["micro_batch"] = spec.width
    if silence_counts and spec.label_timeout:  # A conversion within a day is not one within a week.
        meaning["label_timeout"] = spec.micros("label_timeout")
    return meaning


def _shown(value: Any) -> str:
    return "not set" if value is None else flag_text(value)


def share(first: Run, second: Run, setting: str) -> bool:
    """Whether both runs name the same column in a setting."""
    names = [plain_name(getattr(run.spec, setting) or "") for run in (first, second)]
    return bool(names[0]) and names[0] == names[1]
