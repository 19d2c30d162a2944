"""A job in this process, which needs no runner: one loop from a source to the sinks."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from fourier_beam.operators.events.alarm_log import log_live
from fourier_beam.operators.learning.chunks import Chunk, Report
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.sinks import Sink
from fourier_beam.operators.sources import Source
from fourier_beam.operators.sources.ahead import ahead


def run_here(
    source: Source,
    driver: ShardDriver,
    makers: dict[str, Callable[..., Sink]],
    observers: Sequence[Callable[[Chunk], object]] = (),
    watch: Callable[[Report], None] = lambda _: None,
    log_alarms: Callable[[pa.Table], None] = log_live,
) -> None:
    """Reading, learning and writing each have a thread.

    `observers` are shown each chunk once it is taken, and `watch` each report.

    `makers` make the sinks, and the last of those is the output folder's.
    """
    *others, last = makers.values()
    folder = last(written=lambda report: source.acknowledge(report.safe))
    sinks = [*(make() for make in others), folder]

    def chunks() -> Iterator[Chunk]:
        for chunk in ahead(source.chunks(), 2):
            yield chunk
            for observe in observers:
                observe(chunk)
            for sink in sinks:
                sink.write(None)

    try:
        for report in driver.run(chunks()):
            watch(report)
            if report.alarms:
                log_alarms(report.alarms)
            for sink in sinks:
                sink.write(report)
    finally:
        folder.flush()  # Also after an error, so that a checkpoint is finished.
