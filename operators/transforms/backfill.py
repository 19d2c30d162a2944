"""Files on a cluster: workers parse them side by side, and then one call walks them for each shard.

A stateful DoFn would be given all its input in no order, and would have to hold it. The walk has no
Beam state. A retry goes on from the shard's checkpoint, and since those fall on cycles alone, it
writes the same parts under the same names.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from fourier_beam.operators.learning.chunks import Report
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.policy import CheckpointPolicy
from fourier_beam.operators.sources import stopping
from fourier_beam.operators.sources.ahead import ahead
from fourier_beam.operators.sources.files import staging
from fourier_beam.operators.sources.files.source import FileSource
from fourier_beam.operators.sources.files.staging import Staged, StagedFile, StagedLabels
from fourier_beam.operators.spec import Limits
from fourier_beam.operators.storage import first_shard, open_folder
from fourier_beam.operators.transforms.counters import counted


class LearnFromFiles(beam.PTransform):
    """Reports, for a sink that writes them to `output`."""

    def __init__(self, source: FileSource, output: str, input_number: int) -> None:
        """`input_number` counts the inputs of the run."""
        super().__init__()
        self._source, self._output, self._input = source, output, input_number

    def expand(self, start: Any) -> beam.PCollection:
        survey, arguments = self._source.survey, (self._source, self._output)
        # For a single shard, a single file is parsed sooner beside the learning than before it.
        is_alone = len(survey.readers) == survey.spec.shard_count == 1
        files = range(0 if is_alone else len(survey.readers))
        parsed = start | "Files" >> beam.Create(files) | "Parse" >> beam.Map(_stage, *arguments)
        staged = beam.pvalue.AsDict(parsed)
        once = start | "Once" >> beam.Impulse()
        labels = beam.pvalue.AsList(once | "Labels" >> beam.FlatMap(_route, *arguments, staged))
        shards = start | "Shards" >> beam.Create(range(survey.spec.shard_count))
        return shards | "Learn" >> beam.FlatMap(_walk, *arguments, self._input, staged, labels)


def _stage(file: int, source: FileSource, output: str) -> tuple[int, StagedFile]:
    parsed = ahead(source.parse(file), 1)
    blocks = itertools.takewhile(lambda _: not stopping.requested.is_set(), parsed)
    folder = open_folder(output)
    return file, staging.stage_events(folder, source.survey.spec, source.cycles, file, blocks)


def _in_order(files: dict[int, StagedFile]) -> list[StagedFile]:
    return [files[number] for number in range(len(files))]


def _route(
    _: bytes, source: FileSource, output: str, files: dict[int, StagedFile]
) -> Iterator[StagedLabels]:
    if files and (reader := source.label_reader()):
        yield staging.stage_labels(
            open_folder(output), source.survey.spec, _in_order(files), reader
        )


def _walk(
    shard: int,
    source: FileSource,
    output: str,
    input_number: int,
    files: dict[int, StagedFile],
    labels: list[StagedLabels],
) -> Iterator[Report]:
    staged = Staged(open_folder(output), shard, _in_order(files), next(iter(labels), None))
    spec = source.survey.spec
    sparing = spec.shard_count == 1
    policy = CheckpointPolicy(spec.only(Limits), source.cycles, timed=False, sparing=sparing)
    driver = ShardDriver([first_shard(spec, shard, output)], policy, shares_points=True)
    driver.begin(input_number)
    yield from counted(driver, ahead(source.chunks(staged if files else None), 2))
