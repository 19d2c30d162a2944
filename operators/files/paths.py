"""Finding and opening input files."""

import glob
import os
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from apache_beam.io.filesystems import FileSystems

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.storage import is_local, open_remote

_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


class File(NamedTuple):
    path: str
    size: int
    modified: float

    def open(self) -> pa.NativeFile:
        """Decompressed, if its name says that it is compressed."""
        raw = pa.OSFile(self.path) if is_local(self.path) else open_remote(self.path)
        codec = _CODECS.get(os.path.splitext(self.path)[1].lower())
        return pa.input_stream(raw, compression=codec)


def find_files(patterns: Sequence[str], flag: str) -> list[File]:
    """A pattern is a file, a glob or a folder. A folder's hidden and _marker files are left out."""
    found: dict[str, File] = {}
    for pattern in patterns:
        files = _local(pattern) if is_local(pattern) else _remote(pattern)
        if not files:
            raise UsageError(f"{flag}: no file matches {pattern}; check the path")
        found |= {file.path: file for file in sorted(files)}
    return list(found.values())


def _is_data(path: str) -> bool:
    return not os.path.basename(path).startswith((".", "_"))


def _local(pattern: str) -> list[File]:
    pattern = os.path.expanduser(pattern)
    paths: list[str] = []
    for path in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        if os.path.isdir(path):
            paths += filter(_is_data, glob.glob(f"{glob.escape(path)}/**", recursive=True))
        elif os.path.isfile(path):
            paths.append(path)
        else:
            raise UsageError(f"{path} is not a file; input is read twice, so save it first")
    stats = {os.path.abspath(path): os.stat(path) for path in paths if os.path.isfile(path)}
    return [File(path, stat.st_size, stat.st_mtime) for path, stat in stats.items()]


def _remote(pattern: str) -> list[File]:
    found = FileSystems.match([pattern])[0].metadata_list
    if not found:
        inside = FileSystems.match([pattern.rstrip("/") + "/**"])[0].metadata_list
        found = [file for file in inside if _is_data(file.path)]
    return [File(file.path, file.size_in_bytes, file.last_updated_in_seconds) for file in found]
