"""Which files of a run's shards belong to one checkpoint."""

import functools
from collections.abc import Iterator

from fourier_beam.models.errors import log
from fourier_beam.operators.checkpoints.encoding import DamagedError
from fourier_beam.operators.checkpoints.files import CheckpointFiles


class Candidates:
    """`numbers` has each shard's checkpoints, newest first, and `lost` the shards with none."""

    def __init__(self, files: CheckpointFiles, shards: int) -> None:
        self._files = files
        self._header = functools.cache(files.sound_header)
        listed = {shard: files.numbers(shard) for shard in range(shards)}
        self.numbers = {shard: numbers for shard, numbers in listed.items() if numbers}
        self.lost = [shard for shard in listed if not listed[shard]] if self.numbers else []
        self.several = len(self.numbers) > 1

    def place(self, shard: int, number: int) -> tuple[int, ...]:
        """How far in its stream a shard had come. Empty if the file is damaged."""
        header = self._header(shard, number)
        if not header:
            return ()
        progress = header["progress"]
        return progress["input"], progress["finished"], progress["watermark"]

    def _point(self, shard: int, number: int) -> int:
        header = self._header(shard, number)
        return header["progress"].get("point", 0) if header else 0

    def _newest_sound(self, shard: int) -> int:
        return next((number for number in self.numbers[shard] if self.place(shard, number)), 0)

    def excuse_gaps(self) -> None:
        """Up to format 2, FourierLearn wrote nothing for a shard that had met no event."""
        path = self._files.folder.path
        lost = self.lost[0]
        first_shard = min(self.numbers)
        header = self._header(first_shard, self.numbers[first_shard][0])
        by_operator = header and header["format_version"] < 3 and header["progress"]["reports"]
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
        newest = {shard: self._newest_sound(shard) for shard in shards}
        if all(self._point(shard, number) for shard, number in newest.items()):
            return self.several
        inputs_and_ends = {self.place(shard, number)[:2] for shard, number in newest.items()}
        if len(inputs_and_ends) > 1:
            log.warning("in %s, only some shards have ended the input", self._files.folder.path)
        return False

    def whole_checkpoints(self) -> Iterator[dict[int, int]]:
        """Newest first, a number for each shard such that all are of one point."""
        lead = self._files.named[0] if self._files.named else 0
        for lead_number in self.numbers[lead]:
            chosen = {}
            for shard in self.numbers:
                number = self._at_point_of(lead, lead_number, shard)
                if number is not None:
                    chosen[shard] = number
                elif self._files.named == (lead, lead_number):
                    raise DamagedError(
                        f"checkpoint {lead_number} is not whole: shard {shard} is damaged or "
                        "missing; name another, or restore it from a copy"
                    )
            if len(chosen) == len(self.numbers):
                yield chosen

    def _at_point_of(self, lead: int, lead_number: int, shard: int) -> int | None:
        """The number of this shard's checkpoint at the point of the lead shard's, if it has one."""
        # Files from before format 3 have no point, but may be of one place in the stream.
        mark_of = self._point if self._point(lead, lead_number) else self.place
        wanted = mark_of(lead, lead_number)
        if not wanted:
            return None
        nearest_first = sorted(self.numbers[shard], key=lambda number: abs(number - lead_number))
        return next((number for number in nearest_first if mark_of(shard, number) == wanted), None)

    def up_to(self, named: tuple[int, int]) -> dict[int, list[int]]:
        """Of shards that checkpointed each on its own, the files from no later than the named."""
        named_shard, named_number = named
        named_place = self.place(named_shard, named_number)
        kept = {}
        for shard, numbers in self.numbers.items():
            places = {number: self.place(shard, number) for number in numbers}
            sound = [number for number in numbers if places[number]]
            at_named_place = [number for number in sound if places[number] == named_place]
            oldest_at_named_place = min(at_named_place, default=None)
            kept[shard] = [
                number
                for number in sound
                if (places[number], number) <= (named_place, named_number)
                or number == oldest_at_named_place
            ]
            if not kept[shard]:
                raise DamagedError(
                    f"shard {shard} has no sound checkpoint that early; name a later"
                )
            if not at_named_place:
                log.warning(
                    "shard %d has no checkpoint at that point, so it goes back to its number %d; "
                    "give it the events since then again",
                    shard,
                    kept[shard][0],
                )
        return kept
