"""Paths on any file system that Beam knows."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, cast

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.value_provider import RuntimeValueProvider

from fourier_beam.models.errors import UsageError
from fourier_beam.operators.checkpoints.folder import PARTIAL, Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.spec import Spec

_IN_MEMORY_BYTES = 32 << 20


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


def file_system_options() -> dict[str, Any]:
    """The Beam options that this process opens paths with, such as --s3_endpoint_url."""
    options = FileSystems._pipeline_options or RuntimeValueProvider.runtime_options or {}
    if isinstance(options, PipelineOptions):
        return dict(options.get_all_options(drop_default=True))
    return dict(options)


def absolute(path: str) -> str:
    """For workers, which have other working folders."""
    return os.path.abspath(path) if "://" not in path else path


def open_folder(path: str) -> Folder:
    return Folder(path) if is_local(path) else RemoteFolder(path)


def folder_and_name(path: str) -> tuple[Folder, str]:
    """The folder that a file is in, and its name there."""
    parent, slash, name = path.rpartition("/")
    return open_folder(parent or slash or "."), name


def open_remote(path: str) -> BinaryIO:
    return FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)


def read_file(path: str) -> bytes:
    parent, _, name = path.rpartition("/")
    return (Folder("").read(path)) if is_local(path) else RemoteFolder(parent).read(name)


def first_shard(
    spec: Spec, number: int, resume: str | None, checkpoint: int | None = None
) -> Shard:
    """From the newest checkpoint at `resume` if there is one, and else new.

    With the number of a `checkpoint`, from that one alone. Zero stands for a new shard.
    """
    shard = None
    if resume and checkpoint:
        shard = Store.at(resume, open_folder).load_exactly(number, checkpoint, spec, Shard.restored)
    elif resume and checkpoint is None and (store := Store.find(resume, open_folder)):
        shard = store.load(number, spec, Shard.restored)
    shard = shard or Shard(spec, number, read_file)
    # For a cluster's log. The command prints it at the launch, and shows no such line.
    logging.info("%s", shard.bank.device_sentence)
    return shard


class RemoteFolder(Folder):
    """An object store shows an object once its upload ends, so only a fenced writer renames."""

    read_anywhere = staticmethod(read_file)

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

    def walk(self, under: str) -> list[str]:
        start = len(self._join(""))
        return sorted(path[start:] for path in self._under(under) if not path.endswith("/"))

    def make(self, name: str) -> None:
        """There are no folders to make."""

    def prune(self, under: str) -> None:
        """There are no folders to remove."""

    def delete(self, name: str) -> None:
        self._check()
        if self.exists(name):
            FileSystems.delete([self._join(name)])

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """Uploaded once it is whole, since some stores keep what a failed writer had sent."""
        with tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as whole:
            yield cast(BinaryIO, whole)
            whole.seek(0)
            uncompressed = CompressionTypes.UNCOMPRESSED
            under, slash, last = (final := self._join(name)).rpartition("/")
            first = final if self._partial == PARTIAL else under + slash + self._partial + last
            with FileSystems.create(first, compression_type=uncompressed) as file:
                shutil.copyfileobj(whole, file)
        if first != final:
            self._check()
            FileSystems.rename([first], [final])
