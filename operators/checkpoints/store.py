"""Finding the newest checkpoint that is sound, and has every shard at one point of the stream."""

import functools
import hashlib
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import pyarrow as pa

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.candidates import Candidates
from fourier_beam.operators.checkpoints.encoding import (
    DamagedError,
    LazyArrays,
    Snapshot,
    checked_fragment,
    checksum,
    read_header,
    restore,
    stored_spec,
)
from fourier_beam.operators.checkpoints.files import CheckpointFiles
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.events.keys import spelt_as_floats
from fourier_beam.operators.spec import Spec

_Found = TypeVar("_Found")
_Header = dict[str, Any]
_ID_DIGITS = 16


class Loaded(NamedTuple, Generic[_Found]):
    """What `Store.load_to_predict` gives."""

    shards: dict[int, _Found]  # By number, those that have files.
    headers: dict[int, _Header]  # Of the very files that `shards` were built from.

    @property
    def model_id(self) -> str:
        """Differs between any two checkpoints, and is the same wherever one is loaded or copied.

        A header has the checksums of its shard's arrays, so the headers stand for the whole model.
        """
        checksums = {str(shard): checksum(header) for shard, header in self.headers.items()}
        if len(checksums) == 1:
            (only,) = checksums.values()
            return only[:_ID_DIGITS]
        return checksum(checksums)[:_ID_DIGITS]


class Store(CheckpointFiles):
    """Reads checkpoints. The caller says what to `build` of each shard's Snapshot."""

    has_met_damage = False  # Whether any read has passed over a checkpoint that it could not use.

    def fingerprint(self) -> Hashable:
        """Changes when any shard's newest checkpoint does, or gets the file of its arrays.

        It has the JSON files' contents, since a run that replaces another in its folder may reach
        the same numbers. A `named` checkpoint does not change with those that come after it.
        """
        files = self._files(None)
        newest: dict[int, int] = {}  # By shard.
        if self.named:
            shard, number = self.named
            newest[shard] = number
        else:
            for file in files:
                if file["kind"] == "json":
                    shard = int(file["shard"])
                    newest[shard] = max(newest.get(shard, 0), int(file["number"]))

        digest = hashlib.sha256()
        for file in files:
            if newest.get(int(file["shard"])) != int(file["number"]):
                continue
            digest.update(file[0].encode())
            if file["kind"] == "json":
                with suppress(FileNotFoundError):
                    digest.update(self.folder.read(self._prefix + file[0]))
        return digest.digest()

    def spec(self) -> Spec:
        """The settings of the newest checkpoint."""

        def header(shard: int) -> _Header:
            return self._first_sound(shard, self.numbers(shard), self.read_header, warn=False)

        if not (shards := self.shards()):
            raise UsageError(f"{self.folder.path} has no checkpoint yet")
        spec = stored_spec(header(self.named[0] if self.named else shards[0]))
        if not (spec.key and spec.as_written):
            return spec
        keys = [key for shard in shards for key in header(shard)["progress"]["keys"]]
        return spec.replace(float_keys=spelt_as_floats(keys))

    def load(self, shard: int, spec: Spec, build: Callable[[Snapshot], _Found]) -> _Found | None:
        """One shard, for the worker that trains it. None if it has no files."""
        if self.named or not (numbers := self.numbers(shard)):
            return self.load_all(spec, build).get(shard) if self.named else None
        return self._first_sound(shard, numbers, functools.partial(self._read, spec, build, True))

    def load_exactly(
        self, shard: int, number: int, spec: Spec, build: Callable[[Snapshot], _Found]
    ) -> _Found:
        """One shard of one checkpoint. Raises DamagedError if that is gone or damaged."""
        try:
            return self._read(spec, build, True, shard, number)
        except (DamagedError, FileNotFoundError) as error:
            raise DamagedError(
                f"the job began from {self._stem(shard, number)} in {self.folder.path}, and needs "
                f"it again, but cannot read it: {error}. Restore it, or start the job anew"
            ) from None

    def load_all(
        self,
        spec: Spec,
        build: Callable[[Snapshot], _Found],
        whole: bool = True,
        gaps: bool = False,
        lazily: bool = False,
    ) -> dict[int, _Found]:
        """By number, the shards that have files; if not `whole`, without their waiting events.

        They are of the newest point that all have. Where there is none, as while some shards of a
        cluster's backfill run ahead, each is at its own newest. With `gaps`, some may lack files.
        `lazily` reads only the arrays that `build` looks up, where the format and the disk allow.
        """
        read = functools.partial(self._read, spec, build, whole, lazily=lazily)
        return self._read_all(spec, read, gaps)

    def load_to_predict(
        self, spec: Spec, build: Callable[[Snapshot], _Found], whole: bool = False
    ) -> Loaded[_Found]:
        """As `load_all`, lazily and by default without the waiting events, with the model's id."""

        def read(shard: int, number: int) -> tuple[_Found, _Header]:
            stem = self._stem(shard, number)
            header = self.folder.read(f"{stem}.json")
            read_fragment = functools.partial(self._read_fragment, shard) if whole else None
            built = self._restore(stem, header, spec, build, read_fragment, lazily=True)
            return built, read_header(header)

        pairs = self._read_all(spec, read, gaps=False)
        return Loaded(
            shards={shard: built for shard, (built, _) in pairs.items()},
            headers={shard: header for shard, (_, header) in pairs.items()},
        )

    def _read_all(
        self, spec: Spec, read: Callable[[int, int], _Found], gaps: bool
    ) -> dict[int, _Found]:
        """`read` takes the number of a shard and that of a checkpoint."""
        files = Candidates(self, spec.shard_count)
        if files.lost and not gaps:
            files.excuse_gaps()
        if not files.lost and files.share_points():
            shards = self._read_one_point(files, read)
            if shards is not None:
                return shards
            log.warning(
                "the shards in %s share no point, so each is at its own newest", self.folder.path
            )
        numbers = files.up_to(self.named) if self.named and files.several else files.numbers
        return {shard: self._first_sound(shard, numbers[shard], read) for shard in numbers}

    def _read_one_point(
        self, files: Candidates, read: Callable[[int, int], _Found]
    ) -> dict[int, _Found] | None:
        """Every shard at the newest point where all are sound, if there is one."""
        problem = None
        for chosen in files.whole_checkpoints():
            try:
                shards = {
                    shard: self._first_sound(shard, [number], read)
                    for shard, number in chosen.items()
                }
            except DamagedError as error:
                problem = problem or str(error).partition(", and no older")[0]
                continue
            is_newest = all(files.numbers[shard][0] == chosen[shard] for shard in chosen)
            if not self.named and not is_newest:
                problem = problem or "a later checkpoint lacks the files of some shards"
            if problem:
                log.warning("%s; using checkpoint %d for every shard", problem, chosen[0])
            return shards
        return None

    def read_queue(self, header: _Header, queue: str) -> list[pa.Table]:
        """The rows of one queue of the checkpoint that has this header."""
        parts = []
        for name, used in header["segments"].get(queue, ()):
            data = self.folder.read(self._fragment(header["shard"], name))
            parts.append(checked_fragment(name, data, used).table[used:])
        return parts

    def _read(
        self,
        spec: Spec,
        build: Callable[[Snapshot], _Found],
        whole: bool,
        shard: int,
        number: int,
        lazily: bool = False,
    ) -> _Found:
        read_fragment = functools.partial(self._read_fragment, shard) if whole else None
        stem = self._stem(shard, number)
        header = self.folder.read(f"{stem}.json")
        return self._restore(stem, header, spec, build, read_fragment, lazily)

    def _read_fragment(self, shard: int, name: str) -> bytes:
        return self.folder.read(self._fragment(shard, name))

    def _restore(
        self,
        stem: str,
        header: bytes,
        spec: Spec,
        build: Callable[[Snapshot], _Found],
        read_fragment: Callable[[str], bytes] | None,
        lazily: bool,
    ) -> _Found:
        if lazily and type(self.folder) is Folder:
            body = read_header(header)
            if "arrays_crc32" in body:
                path = Path(self.folder.path, f"{stem}.safetensors")
                with LazyArrays.opened(body, path) as arrays:
                    return restore(header, arrays, read_fragment, build, spec)
        tensors = self.folder.read(f"{stem}.safetensors")
        return restore(header, tensors, read_fragment, build, spec)

    def _first_sound(
        self, shard: int, numbers: list[int], read: Callable[[int, int], _Found], warn: bool = True
    ) -> _Found:
        problems = []
        for number in numbers:
            try:
                found = read(shard, number)
            except (DamagedError, FileNotFoundError) as error:
                cause = error if isinstance(error, DamagedError) else "one of its files is missing"
                problems.append(f"checkpoint {self._stem(shard, number)} is damaged: {cause}")
                self.has_met_damage = True
                continue
            if problems and warn:
                log.warning("%s; using %s", problems[0], self._stem(shard, number))
            return found
        raise DamagedError(f"{problems[0]}, and no older one is sound; restore it from a copy")
