"""The files of the checkpoints in a folder: their names, and writing and thinning them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from typing import Any, Self

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.covered import write_covered
from fourier_beam.operators.checkpoints.encoding import Checkpoint, DamagedError, read_header
from fourier_beam.operators.checkpoints.folder import Folder, final_name

KEEP_NEWEST = 3

_NAME = re.compile(r"(?P<number>\d{8,})-shard-(?P<shard>\d{3})\.(?P<kind>json|safetensors)")
_FRAGMENT = re.compile(r"[0-9a-f]{32}\.arrow")
_FRAGMENTS = "segments"  # The stored name of their folder.
# Every file that a run writes under checkpoints/.
CHECKPOINT_FILE = re.compile(rf"{_NAME.pattern}|{_FRAGMENTS}/shard-\d{{3}}/{_FRAGMENT.pattern}")


def is_kept(number: int, newest: int) -> bool:
    """The newest few, and then about one for each doubling of age."""
    age = newest - number
    return age < KEEP_NEWEST or number % (1 << (age.bit_length() - 1)) == 0


class CheckpointFiles:
    """Checkpoints under `prefix` in a folder. Each has files for every shard.

    `named` is the shard and the number of one file, which stands for the whole checkpoint that it
    is part of. Later ones are then passed over.
    """

    def __init__(
        self, folder: Folder, prefix: str = "checkpoints/", named: tuple[int, int] | None = None
    ) -> None:
        self.folder, self._prefix, self.named = folder, prefix, named

    @classmethod
    def at(cls, path: str, open_folder: Callable[[str], Folder] = Folder) -> Self:
        """From a run's folder, its checkpoints/, or one file in there."""
        if not (store := cls.find(path, open_folder)):
            raise UsageError(
                f"no checkpoint at {path}; give the output folder of a run, "
                "or a JSON file in its checkpoints/"
            )
        return store

    @classmethod
    def find(cls, path: str, open_folder: Callable[[str], Folder]) -> Self | None:
        parent, _, last = path.rstrip("/").rpartition("/")
        if match := _NAME.fullmatch(last):
            store = cls(open_folder(parent or "."), "", (int(match["shard"]), int(match["number"])))
            found = int(match["number"]) in store.numbers(int(match["shard"]))
        else:
            store = cls(open_folder(path))
            store = store if store.numbers() else cls(store.folder, "")
            found = bool(store.numbers())
        return store if found else None

    def _stem(self, shard: int, number: int) -> str:
        return f"{self._prefix}{number:08}-shard-{shard:03}"

    def _fragment_folder(self, shard: int) -> str:
        return f"{self._prefix}{_FRAGMENTS}/shard-{shard:03}/"

    def _fragment(self, shard: int, name: str) -> str:
        return f"{self._fragment_folder(shard)}{name}.arrow"

    def _files(self, shard: int | None) -> list[re.Match[str]]:
        matches = map(_NAME.fullmatch, self.folder.names(self._prefix))
        return [match for match in matches if match and shard in (None, int(match["shard"]))]

    def numbers(self, shard: int | None = None) -> list[int]:
        """Newest first."""
        return self._numbers_among(self._files(shard), shard)

    def numbers_by_shard(self) -> dict[int, list[int]]:
        """The `numbers` of each shard that has files, from one listing of the folder."""
        files = defaultdict(list)
        for match in self._files(None):
            files[int(match["shard"])].append(match)
        return {shard: self._numbers_among(files[shard], shard) for shard in files}

    def _numbers_among(self, files: list[re.Match[str]], shard: int | None) -> list[int]:
        numbers = {int(match["number"]) for match in files if match["kind"] == "json"}
        if self.named and shard == self.named[0]:
            numbers = {number for number in numbers if number <= self.named[1]}
        return sorted(numbers, reverse=True)

    def write(self, checkpoint: Checkpoint) -> None:
        """The JSON file goes last: it is the commit, also where a rename is not atomic."""
        shard, stem = checkpoint.shard, self._stem(checkpoint.shard, checkpoint.number)
        for fragment in checkpoint.fragments:
            if not self.folder.exists(name := self._fragment(shard, fragment.name)):
                self.folder.write(name, fragment.to_bytes())
                fragment.page_out()
        self.folder.write(f"{stem}.safetensors", checkpoint.tensors)
        self.folder.write(f"{stem}.json", checkpoint.header)
        if (newest := self.numbers(shard)[0]) > checkpoint.number:
            log.warning(
                "%s is saved, but %s has later checkpoints, and loading takes those. "
                "If they are of another run, save this one to a folder of its own",
                stem,
                self.folder.path,
            )
        self.tidy(shard, newest, spared=(checkpoint.number, checkpoint.spared))
        if checkpoint.covers:
            write_covered(self.folder, shard, checkpoint.covers)

    def tidy(self, shard: int, newest: int, spared: Collection[int] = ()) -> None:
        """Delete the checkpoints after `newest`, thin those before it and drop unused fragments."""
        for match in self._files(shard):
            number = int(match["number"])
            if number > newest or not (number in spared or is_kept(number, newest)):
                self.folder.delete(self._prefix + match[0])
        self._drop_unused_fragments(shard)

    def _drop_unused_fragments(self, shard: int) -> None:
        """Delete those that no sound checkpoint names, and any that were left half written."""
        used = set()
        for number in self.numbers(shard):
            if header := self.sound_header(shard, number):
                for entries in header["segments"].values():
                    used |= {f"{name}.arrow" for name, _ in entries}
        under = self._fragment_folder(shard)
        for name in self.folder.names(under):
            if name not in used and _FRAGMENT.fullmatch(final_name(name)):
                self.folder.delete(under + name)

    def remove_partial(self, shard: int) -> None:
        """Delete what another writer has begun of a shard's checkpoint."""
        for name in self.folder.names(self._prefix):
            match = _NAME.fullmatch(final_name(name))
            if match and match[0] != name and int(match["shard"]) == shard:
                self.folder.delete(self._prefix + name)

    def shards(self) -> list[int]:
        return sorted(
            {int(match["shard"]) for match in self._files(None) if match["kind"] == "json"}
        )

    def has_traces(self, shard: int) -> bool:
        """Whether a shard without a JSON file once had one, as all that the command runs do."""
        fragments = self.folder.names(self._fragment_folder(shard))
        job = "job.json" if self._prefix else "../job.json"
        return bool(fragments or self._files(shard) or self.folder.exists(job))

    def read_header(self, shard: int, number: int) -> dict[str, Any]:
        return read_header(self.folder.read(f"{self._stem(shard, number)}.json"))

    def sound_header(self, shard: int, number: int) -> dict[str, Any] | None:
        try:
            return self.read_header(shard, number)
        except (DamagedError, FileNotFoundError):
            return None
