"""A run on a broker's subscription, which ends only when it is stopped."""

import functools
import json
import time
from collections.abc import Iterator

import pyarrow as pa

from fourier_beam.models.cycles.clock import AFTER_ALL
from fourier_beam.models.cycles.durations import SECOND
from fourier_beam.models.errors import log
from fourier_beam.operators.learning.chunks import Chunk
from fourier_beam.operators.learning.health import Health
from fourier_beam.operators.learning.learner import warm_up
from fourier_beam.operators.learning.policy import AcknowledgingPolicy
from fourier_beam.operators.schemes import follow, open_subscription
from fourier_beam.operators.sinks.encoding import json_lines
from fourier_beam.operators.sources.files.labels import LabelFiles, LabelReader
from fourier_beam.operators.sources.live.listener import Listener
from fourier_beam.operators.sources.live.source import LiveSource, Start
from fourier_beam.operators.sources.live.watermark import Timing
from fourier_beam.operators.spec import Limits, Spec
from fourier_beam.operators.transforms.live import LearnFromSubscriptions
from fourier_beam.operators.transforms.native import native_reader
from fourier_beam.operators.transforms.reading import Destination, ReadPlan, readers
from fourier_beam.operators.transforms.resident import Training
from fourier_beam.pipelines import checks, terminal
from fourier_beam.pipelines.beam import in_process, on_dataflow, running
from fourier_beam.pipelines.conclusion import Conclusion
from fourier_beam.pipelines.first_messages import settle
from fourier_beam.pipelines.job_metrics import JobMetrics
from fourier_beam.pipelines.launch import Launch
from fourier_beam.pipelines.local import run_here
from fourier_beam.pipelines.sinks import write_reports

_QUEUED_REPORTS = 64  # So that predictions go on while a checkpoint is written.


def go_live(launch: Launch) -> None:
    job, labels = launch.job, launch.label_files()
    spec = labels.settle(launch.spec) if labels else launch.spec
    names = [*job.input, *(() if labels else job.label_input)]
    fingerprint = json.dumps([*names, labels.survey.fingerprint] if labels else names)
    if launch.stored and launch.output.job().get("fingerprint") == fingerprint:
        spelling = {name: getattr(launch.stored, name) for name in ("time_format", "decimal")}
        spec = spec.replace(**{name: launch.given.get(name, v) for name, v in spelling.items()})
    metrics = JobMetrics()
    with launch.holding(), metrics.serving(job.metrics_host, job.metrics_port):
        if not in_process(launch.options):
            spec = spec.replace(id_type=spec.id_type or "text") if spec.id else spec
            launch.claim(spec, fingerprint)
            _run_pipeline(launch, spec, names, leased=True)
        elif launch.uses_beam:
            _rehearse(launch, spec, names, fingerprint)
        else:
            _run_loop(launch, spec, names, labels, fingerprint, metrics)


def _listen(launch: Launch, spec: Spec, names: list[str]) -> tuple[Listener, bool]:
    """Also returns whether a job that died may still hold leases."""
    job, output = launch.job, launch.output
    leased = bool(output.job().get("leased", job.init_from))
    subscriptions = [
        open_subscription(name, leased, job.kafka_config, job.schema_registry) for name in names
    ]
    _warm_up(spec, bool(job.output_topic))
    output.take_leases()
    log.info("listening to %s; Ctrl-C checkpoints and stops", " and ".join(names))
    return Listener(subscriptions), leased


def _end(launch: Launch, spec: Spec | None, has_leases: bool, error: Exception | None) -> None:
    """Of a job in this process. `spec` is None if it stopped before its settings were settled."""
    output = launch.output
    if not has_leases:
        output.release_leases()
    if error:
        raise error
    if spec:
        conclusion = Conclusion.of(output, spec)
        conclusion.write(output)
        terminal.show_result(*conclusion, output.path)
    else:
        log.info("stopped before learning began, so the next job gets the same messages")


def _run_loop(
    launch: Launch,
    spec: Spec,
    names: list[str],
    labels: LabelFiles | None,
    fingerprint: str,
    metrics: JobMetrics,
) -> None:
    listener, _ = _listen(launch, spec, names)
    try:
        if settled := settle(spec, listener, launch.stored):
            terminal.show_inferred(launch.spec, settled)
            _train(launch, settled, listener, labels, launch.claim(settled, fingerprint), metrics)
    finally:
        none_left = listener.close()
    _end(launch, settled, not none_left, listener.error)


def _train(
    launch: Launch,
    spec: Spec,
    listener: Listener,
    labels: LabelFiles | None,
    number: int,
    metrics: JobMetrics,
) -> None:
    job = launch.job
    timing = Timing(*job.timing())
    event_times = [
        follow(subscription, spec, timing, start)
        for subscription, start in zip(listener.subscriptions, _starts(launch, spec), strict=False)
    ]
    source = LiveSource(spec, timing, listener, event_times, _filed(labels, spec))
    policy = AcknowledgingPolicy(spec.only(Limits))
    driver = launch.driver(spec, number, policy, job.predict == "on-arrival")
    healths = [Health(shard, policy) for shard in driver.shards]
    read = functools.partial(metrics.read, driver, healths)
    read(None)
    run_here(source, driver, launch.sinks(_QUEUED_REPORTS), [*(h.note for h in healths), read])


def _rehearse(launch: Launch, spec: Spec, names: list[str], fingerprint: str) -> None:
    """A cluster's pipeline, in this process. Any first messages are looked at, and handed back."""
    listener, leased = _listen(launch, spec, names)
    try:
        settled = settle(spec, listener, launch.stored)
    finally:
        leased = not listener.close() or leased
    if not settled:
        _end(launch, None, leased, listener.error)
        return
    terminal.show_inferred(launch.spec, settled)
    launch.claim(settled, fingerprint)
    try:
        _run_pipeline(launch, settled, names, leased)
    finally:
        if opened := readers.take(names[0]):
            opened.acknowledge_covered(at_once=True)
            opened.close()
    assert opened
    _end(launch, settled, not opened.reader.subscription.settled, opened.error)


def _run_pipeline(launch: Launch, spec: Spec, names: list[str], leased: bool) -> None:
    job, path = launch.job, launch.output.path
    plans = []
    for name, start in zip(names, _starts(launch, spec), strict=False):
        checks.check_offsets(name, job.kafka_config, start.offsets)
        destinations = {"Learn": Destination(path, spec.shard_count, start)}
        timing = Timing(*job.timing())
        plan = ReadPlan(
            spec,
            name,
            timing,
            config=job.kafka_config,
            destinations=destinations,
            leased=leased,
            registry=job.schema_registry,
        )
        plans.append(plan)
    launch.output.shards = {}  # Each trainer loads its own, and they may be large.
    training = Training(spec, cycles=None, resume=path, on_arrival=job.predict == "on-arrival")
    native = native_reader if on_dataflow(launch.options) else None
    with running(launch.options) as pipeline:
        reports = pipeline | "Live" >> LearnFromSubscriptions(training, plans, native)
        write_reports(reports, launch.sinks(_QUEUED_REPORTS if in_process(launch.options) else 2))


def _starts(launch: Launch, spec: Spec) -> list[Start]:
    """For the events, and for any labels."""
    output = launch.output
    shards = list(output.shards.values())
    return [
        Start.of(shards, spec.shard_count, of_labels, output.has_same_input)
        for of_labels in (False, True)
    ]


def _filed(files: LabelFiles | None, spec: Spec) -> Iterator[Chunk]:
    if files:
        reader = LabelReader(files, spec, int(time.time() * SECOND))
        yield from reader.rejected()
        yield from reader.before(AFTER_ALL)


def _warm_up(spec: Spec, publishes: bool) -> None:
    """So that the first message does not wait for code to load."""
    warm_up(spec)
    if publishes:
        json_lines(pa.table({"id": [0]}))
