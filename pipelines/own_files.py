"""Which files in an output folder the product wrote. It removes and replaces no others."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.checkpoints.covered import COVERED, WRITERS
from fourier_beam.operators.checkpoints.files import CHECKPOINT_FILE
from fourier_beam.operators.checkpoints.folder import PARTIAL, Folder, final_name
from fourier_beam.operators.scoring.export import MODEL_FILE, OUR_ONNX
from fourier_beam.operators.sinks.fence import EPOCH, LAST_EXPORT
from fourier_beam.operators.sinks.heartbeat import HEARTBEAT_FILE
from fourier_beam.operators.sinks.job_file import JOB_FILE, SUMMARY_FILE
from fourier_beam.operators.sinks.parts import DATA_SETS, PART, read_our_part
from fourier_beam.operators.sources.files.staging import PARSED
from fourier_beam.operators.spec import Spec

REPORT_FILE, LOCK_FILE = "report.html", ".lock"
# A file at the top is known by what it says, since users have files of these names too.
_CONTENTS = {
    SUMMARY_FILE: rb'\{\s*"events": \d+,\s*"predicted": \d+,\s*"learned": ',
    REPORT_FILE: rb"(?s)<!doctype html>.*: fourier-beam report</title>",
    JOB_FILE: rb'(?s)\{.*"(owner": "[0-9a-f]{32}"|leased": (true|false))',
    LOCK_FILE: rb"\Z",
    HEARTBEAT_FILE: rb'\{"alive_at": ',
}
# A run writes this one only if it is asked to, so otherwise a user's file may have its name.
_OPTIONAL_CONTENTS = {MODEL_FILE: OUR_ONNX.pattern}
_MERGE_NOTE = rf"merg(ed|ing)-\d{{3}}-({'|'.join(DATA_SETS)})"
_NAMES = dict.fromkeys(DATA_SETS, PART.pattern) | {
    "checkpoints": CHECKPOINT_FILE.pattern,
    PARSED: r"\d{6,}-\d{6,}(-\d{3,})?",
    WRITERS: "|".join([EPOCH.pattern, COVERED.pattern, _MERGE_NOTE, LAST_EXPORT]),
}
FOLDERS = tuple(_NAMES)


def folders_of(spec: Spec) -> list[str]:
    """Those that a run with these settings may write."""
    has = {"labels": spec.joins, "forecasts": spec.job_kind.writes_forecasts}
    return [under for under in FOLDERS if has.get(under, True)]


class OwnFiles:
    """Tells a run's files from the user's: by their names, and where that is weak, by content."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def wrote(self, name: str) -> bool:
        """For summary.json and the other files at the top."""
        pattern = (_CONTENTS | _OPTIONAL_CONTENTS)[name]
        try:
            return bool(re.match(pattern, self._folder.read(name)))
        except OSError:
            return False

    def inside(self, under: str, ours: bool = True) -> Iterator[str]:
        """The run's files in one of its folders or, if not `ours`, the others."""
        for name in self._folder.walk(under):
            if self._is_ours(under, name) == ours:
                yield name

    def _is_ours(self, under: str, name: str) -> bool:
        if not re.fullmatch(_NAMES[under], final_name(name.removeprefix(f"{under}/"))):
            return False
        if under not in DATA_SETS or PARTIAL in name:  # A partial file has no columns to read.
            return True
        return read_our_part(self._folder, under, name) is not None

    def remove(self, folders: Iterable[str], files: Iterable[str] = ()) -> None:
        for under in folders:
            for name in list(self.inside(under)):
                self._folder.delete(name)
            self._folder.prune(under)
        for name in filter(self.wrote, files):
            self._folder.delete(name)

    def remove_partial(self, name: str) -> None:
        """What a writer that was killed has left of a file at the top."""
        for present in self._folder.names(""):
            if present != name and final_name(present) == name:
                self._folder.delete(present)

    def require_no_clash(self, folders: Iterable[str], files: Iterable[str] = _CONTENTS) -> None:
        """Refuse to write over a user's file, or to mix a run's files in with the user's."""
        others = [name for name in files if self._folder.exists(name) and not self.wrote(name)]
        for under in folders:
            # Readers pass over hidden files, such as those that a file manager leaves.
            others += [name for name in self.inside(under, ours=False) if "/." not in name]
        if others:
            raise UsageError(
                f"{self._folder.path} has {others[0]}, which fourier-beam did not write and "
                "will not remove or replace; move it, or give another --output"
            )

    def require_apart(self, inputs: Sequence[str], folders: Iterable[str] = ("",)) -> None:
        """Refuse input files that lie in the output folder, or only in these of its folders."""
        places = tuple(_resolved(f"{self._folder.path}/{under}") + "/" for under in folders)
        if inside := [path for path in inputs if _resolved(path).startswith(places)]:
            raise UsageError(
                f"--output {self._folder.path} holds the input {inside[0]}; "
                "give a folder of its own, outside the input"
            )


def _resolved(path: str) -> str:
    return (path if "://" in path else os.path.realpath(path)).rstrip("/")
