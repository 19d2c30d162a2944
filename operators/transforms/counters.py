"""A driver's counts and health as Beam's metrics."""

from collections.abc import Iterable, Iterator

from apache_beam.metrics import Metrics

from fourier_beam.operators.events.alarm_log import BackfillLog, log_live
from fourier_beam.operators.learning.chunks import Chunk, Report
from fourier_beam.operators.learning.driver import ShardDriver

NAMESPACE = "fourier_beam"


def _counts(driver: ShardDriver) -> dict[str, int]:
    shard = driver.shards[0]
    progress = shard.progress
    return progress.counts() | {
        "labels_joined": progress.joined,
        # The first shard has a receipt for every message, but only for its own rows.
        "redelivered": progress.redelivered if driver.row_receipts or not shard.number else 0,
        "other_labels": progress.other_labels,
        "skipped_updates": shard.bank.skipped_updates(),
        "checkpoints": progress.checkpoints,
        "withheld": progress.withheld,
        "alarms": sum(progress.alarms_by_kind.values()),
        "incidents": progress.incidents,
    }


def counted(
    driver: ShardDriver, chunks: Iterable[Chunk], is_live: bool = False
) -> Iterator[Report]:
    """The reports of a driver of one shard. Unless it `is_live`, the chunks are its whole input."""
    log_alarms = log_live if is_live else BackfillLog().write
    counts = _counts(driver)
    for report in driver.run(chunks):
        counts = _add_to_counters(driver, counts)
        if report.alarms:
            log_alarms(report.alarms)
        yield report
    _add_to_counters(driver, counts)


def _add_to_counters(driver: ShardDriver, counts_before: dict[str, int]) -> dict[str, int]:
    """Returns the counts that Beam has now been told of."""
    counts = _counts(driver)
    for name, count in counts.items():
        Metrics.counter(NAMESPACE, name).inc(count - counts_before[name])
    return counts


def report_health(shard: int, figures: dict[str, int]) -> None:
    """Dataflow exports distributions to Cloud Monitoring, and no gauges."""
    for name, value in figures.items():
        Metrics.gauge(NAMESPACE, f"{name}_shard_{shard}").set(value)
        Metrics.distribution(NAMESPACE, name).update(value)
