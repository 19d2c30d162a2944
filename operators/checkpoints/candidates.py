"""Which files of a run's shards belong to one checkpoint."""

import functools
from collections.abc import Iterator

from fourier_beam.models.errors import log
from fourier_beam.operators.checkpoints.encoding import DamagedError
from fourier_beam.operators.checkpoints.files import CheckpointFiles


class Candidates:
    """`numbers` has each shard's checkpoints, newest first, and `lost` the shards with none."""

    def __init__(self, files: CheckpointFiles, shards: int) -> None:
        self._files, self._header = files, functools.cache(files.sound_header)
        self.numbers = {n: own for n in range(shards) if (own := files.numbers(n))}
        self.lost = [n for n in range(shards) if self.numbers and n not in self.numbers]
        self.several = len(self.numbers) > 1

    def place(self, shard: int, number: int) -> tuple[int, ...]:
        """How far in its stream a shard had come. Empty if the file is damaged."""
        body = self._header(shard, number)
        return (
            tuple(body["progress"][n] for n in ("input", "finished", "watermark")) if body else ()
        )

    def _point(self, shard: int, number: int) -> int:
        return body["progress"].get("point", 0) if (body := self._header(shard, number)) else 0

    def excuse_gaps(self) -> None:
        """Up to format 2, FourierLearn wrote nothing for a shard that had met no event."""
        (shard, own), lost, path = min(self.numbers.items()), self.lost[0], self._files.folder.path
        body = self._header(shard, own[0])
        by_operator = body and body["format_version"] < 3 and body["progress"]["reports"]
        if not by_operator or self._files.has_traces(lost):
            raise DamagedError(
                f"the checkpoint in {path} is not whole: the files of shard {lost} of "
                f"{len(self.numbers) + len(self.lost)} are missing. Restore them from a copy, or "
                "if the job has just begun, wait"
            )
        log.warning("%s has no files of shard %d, whose keys have no model", path, lost)

    def share_points(self) -> bool:
        """Whether there are several shards, which the job checkpointed at the same points."""
        shards = self._files.named[:1] if self._files.named else self.numbers
        newest = [(s, next((n for n in self.numbers[s] if self.place(s, n)), 0)) for s in shards]
        if all(self._point(*file) for file in newest):
            return self.several
        if len({self.place(*file)[:2] for file in newest}) > 1:
            log.warning("in %s, only some shards have ended the input", self._files.folder.path)
        return False

    def whole_checkpoints(self) -> Iterator[dict[int, int]]:
        """Newest first, a number for each shard such that all are of one point."""
        lead = self._files.named[0] if self._files.named else 0
        for number in self.numbers[lead]:
            # Files from before format 3 have no point, but may be of one place in the stream.
            mark = self._point if self._point(lead, number) else self.place
            chosen, wanted = {}, mark(lead, number)
            for shard, own in self.numbers.items():
                likeliest = sorted(own, key=lambda n, number=number: abs(n - number))  # type: ignore[misc]
                if found := next(
                    ([n] for n in likeliest if wanted and mark(shard, n) == wanted), None
                ):
                    chosen[shard] = found[0]
                elif self._files.named == (lead, number):
                    raise DamagedError(
                        f"checkpoint {number} is not whole: shard {shard} is damaged or missing; "
                        "name another, or restore it from a copy"
                    )
            if len(chosen) == len(self.numbers):
                yield chosen

    def up_to(self, named: tuple[int, int]) -> dict[int, list[int]]:
        """Of shards that checkpointed each on its own, the files from no later than the named."""
        limit, kept = (self.place(*named), named[1]), {}
        for shard, own in self.numbers.items():
            places = {n: place for n in own if (place := self.place(shard, n))}
            level = [n for n in places if places[n] == limit[0]][-1:]
            kept[shard] = [n for n in places if (places[n], n) <= limit or n in level]
            if not kept[shard]:
                raise DamagedError(
                    f"shard {shard} has no sound checkpoint that early; name a later"
                )
            if not level:
                log.warning(
                    "shard %d has no checkpoint at that point, so it goes back to its number %d; "
                    "give it the events since then again",
                    *(shard, kept[shard][0]),
                )
        return kept
