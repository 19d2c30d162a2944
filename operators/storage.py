"""Paths on any file system that Beam knows."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from fourier_beam.models.errors import UsageError
from fourier_beam.models.storage.folder import Folder


def is_local(path: str) -> bool:
    if FileSystems.get_scheme(path) is None:
        return True
    try:
        FileSystems.get_filesystem(path)
    except ValueError:
        raise UsageError(
            f"{path}: Beam has no file system for this; install its extra, such as apache-beam[gcp]"
        ) from None
    return False


def open_folder(path: str) -> Folder:
    return Folder(path) if is_local(path) else RemoteFolder(path)


def open_remote(path: str) -> BinaryIO:
    return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)


class RemoteFolder(Folder):
    """An object store shows an object once its upload ends, so nothing is renamed."""

    def _join(self, name: str) -> str:
        return f"{self.path.rstrip('/')}/{name}"

    def _under(self, name: str) -> list[str]:
        prefix = self._join(name).rstrip("/") + "/"
        return [found.path for found in FileSystems.match([prefix + "**"])[0].metadata_list]

    def read(self, name: str) -> bytes:
        if not FileSystems.exists(self._join(name)):
            raise FileNotFoundError(self._join(name))
        with open_remote(self._join(name)) as file:
            return file.read()

    def exists(self, name: str) -> bool:
        return bool(FileSystems.exists(self._join(name)))

    def names(self, under: str) -> list[str]:
        start = len(self._join(under).rstrip("/")) + 1
        return sorted(path[start:] for path in self._under(under) if "/" not in path[start:])

    def make(self, name: str) -> None:
        """There are no folders to make."""

    def delete(self, name: str) -> None:
        if paths := [self._join(name)] if self.exists(name) else self._under(name):
            FileSystems.delete(paths)

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        uncompressed = CompressionTypes.UNCOMPRESSED
        with FileSystems.create(self._join(name), compression_type=uncompressed) as file:
            yield file
