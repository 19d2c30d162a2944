"""A job's sinks: perhaps a topic, and then the output folder."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import apache_beam as beam

from fourier_beam.operators.schemes import open_topic
from fourier_beam.operators.sinks import Sink
from fourier_beam.operators.sinks.files import FolderSink
from fourier_beam.operators.sinks.topic import TopicSink
from fourier_beam.operators.sources import stopping
from fourier_beam.operators.transforms.write import WriteTo
from fourier_beam.pipelines.output import Output

Makers = dict[str, Callable[..., Sink]]  # By the name of the sink's transform.


class Publishing(NamedTuple):
    topic: str
    rows: int  # To a message.
    config: str  # The path of the client's properties.


def sink_makers(
    output: Output, publishing: Publishing | None, is_live: bool, beats: bool, queued: int = 2
) -> Makers:
    """So many reports may be `queued` for the disk. A job that holds no lock `beats` instead."""
    makers: Makers = {}
    if publishing:
        makers["Publish"] = functools.partial(_topic_sink, publishing)
    makers["Write"] = functools.partial(
        FolderSink,
        output.path,
        output.owner,
        queued=queued,
        beats=beats,
        merges=is_live,
        exports_onnx=output.exports_onnx,
    )
    return makers


def write_reports(reports: beam.PCollection, makers: Makers) -> beam.PCollection:
    """Returns an empty collection, which is complete once all is written."""
    for name, make in makers.items():
        reports |= name >> beam.ParDo(WriteTo(make, passes_on=name != "Write"))
    return reports


def _topic_sink(publishing: Publishing) -> Sink:
    def is_patient(_: float) -> bool:
        return not stopping.requested.is_set()

    return TopicSink(open_topic(publishing.topic, is_patient, publishing.config), publishing.rows)
