"""FourierLearn: online learning on any PCollection."""

import os
from collections.abc import Mapping
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows, TimestampCombiner

from fourier_beam.models.config.flags import flag_text, warn_of_months
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.encoding import Checkpoint, require_fit
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events.schema import LABEL_TIMEOUT
from fourier_beam.operators.learning.shard import Shard, past_of
from fourier_beam.operators.learning.timekeeper import Sources
from fourier_beam.operators.sinks.job_file import died_early
from fourier_beam.operators.sources.live.source import Start
from fourier_beam.operators.spec import Spec, as_spec
from fourier_beam.operators.storage import absolute, open_folder
from fourier_beam.operators.transforms import native, results
from fourier_beam.operators.transforms.bounded import Walk, learn_bounded
from fourier_beam.operators.transforms.elements import ParseElements
from fourier_beam.operators.transforms.feeds import Upstream, sources_of
from fourier_beam.operators.transforms.gather import gathered
from fourier_beam.operators.transforms.reading import Destination
from fourier_beam.operators.transforms.resident import Training
from fourier_beam.operators.transforms.results import Learning, LearnResult  # noqa: F401
from fourier_beam.operators.transforms.routing import addressed, for_shards, routed
from fourier_beam.operators.transforms.runners import Runner, is_template, named_runner
from fourier_beam.operators.transforms.trainer import Keyed, StatefulTrainer

# Holds the watermark at the first event while a bounded input is gathered.
_EARLIEST = TimestampCombiner.OUTPUT_AT_EARLIEST


class FourierLearn(beam.PTransform):
    """Predicts each event, then learns from it, with one model per key.

    The input holds dicts, Beam rows, JSON text, JSON Lines or Arrow batches. If it is unbounded,
    its watermark must follow the `time` column, as that of ReadEvents does. Outputs are in the
    global window, and a prediction's timestamp is its event's time.

    Args:
        spec: The settings, or a mapping of them. They must name the task and the features.
        labels: Labels that come apart from their events, in the same forms. A record has the `id`,
            the `target` and a time: its `label_time`, else its element's timestamp. An event waits
            for one for `label_timeout`, which is a day unless the spec says otherwise.
        resume: A run's folder or a checkpoint to go on from. If the folder has no checkpoint yet,
            the models start afresh.
        batches: Give predictions, metrics, alarms and rejected rows as Arrow tables, which is much
            faster than a dict for each. A table of predictions has its first event's timestamp.
        on_arrival: Predict each event of an unbounded input at once, by the newest model. Otherwise
            it waits for its turn, and gets the prediction that it would get from a file.

    >>> from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    >>> spec = Spec(time="ts", target="y", period="1d", micro_batch="1h", task="binary", numeric=[])
    >>> with beam.Pipeline(FnApiRunner()) as pipeline:
    ...     events = pipeline | beam.Create([{"ts": f"2024-01-01T0{h}:00", "y": 1} for h in (1, 2)])
    ...     result = events | FourierLearn(spec)
    ...     _ = result.predictions | beam.Map(lambda row: print(row["model_version"]))
    0
    1
    """

    def __init__(
        self,
        spec: Spec | Mapping[str, Any],
        *,
        labels: beam.PCollection | None = None,
        resume: str | os.PathLike[str] | None = None,
        batches: bool = False,
        on_arrival: bool = False,
    ) -> None:
        super().__init__()
        self._spec = _checked(as_spec(spec), has_labels=labels is not None)
        self._labels = labels
        self._resume = absolute(os.fspath(resume)) if resume else None
        self._batches = batches
        self._on_arrival = on_arrival
        shards = self._open(self._resume) if self._resume else []
        self._past = past_of(shards)
        self._bases = {shard.number: shard.progress.checkpoints for shard in shards}
        count = self._spec.shard_count
        self._starts = [
            Start.of(shards, count, of_labels, is_same_input=False) for of_labels in (False, True)
        ]

    def _open(self, path: str) -> list[Shard]:
        """The stored shards, without their waiting events. The settings are fitted to them."""
        store = Store.find(path, open_folder)
        if store is None and not path.endswith((".json", ".safetensors")):
            log.warning("%s has no checkpoint yet, so the models start afresh", path)
            return []
        store = store or Store.at(path, open_folder)
        stored = store.spec()
        spec = self._spec.replace(id_type=self._spec.id_type or stored.id_type)
        require_fit(stored, spec)
        self._spec = spec.continuing(stored)
        on_cpu = stored.replace(device="cpu")
        gaps = died_early(store, stored.shard_count)
        return list(store.load_all(on_cpu, Shard.restored, whole=False, gaps=gaps).values())

    def display_data(self) -> dict[str, Any]:
        """The settings that are not at their defaults, and the main ones in any case."""
        spec = self._spec
        given = spec.given() | {"model": spec.model, "shards": spec.shard_count}
        shown: dict[str, Any] = {name: flag_text(value) for name, value in given.items()}
        shown |= {"batches": self._batches, "on_arrival": self._on_arrival}
        return shown | ({"resume": self._resume} if self._resume else {})

    def expand(self, events: beam.PCollection) -> Any:
        # Beam warns of any return type but a PCollection, so LearnResult goes unsaid.
        labels = self._labels
        is_bounded = events.is_bounded and (labels is None or labels.is_bounded)
        event_upstream = Upstream.of(events)
        label_upstream = Upstream() if labels is None else Upstream.of(labels)
        spec = _spelt(self._spec, event_upstream)
        sources = sources_of([event_upstream, label_upstream])

        needs_windows = _needs_windows(events, event_upstream)
        if labels is not None:
            needs_windows = needs_windows or _needs_windows(labels, label_upstream)
        parts = [_parsed(events, spec, event_upstream, is_bounded, needs_windows)]
        if labels is not None:
            label_spec = _spelt(self._spec, label_upstream)
            parts.append(
                _parsed(
                    labels, label_spec, label_upstream, is_bounded, needs_windows, of_labels=True
                )
            )
            parts = parts if is_bounded else routed(spec, parts, encoded=False)
        chunks = parts[0] if len(parts) == 1 else parts | "Both" >> beam.Flatten()
        if is_bounded:
            bases = None if is_template(events.pipeline.options) else self._bases
            reports = learn_bounded(chunks, Walk(spec, self._resume, bases), self._past)
        else:
            reports = self._learn_stream(chunks, spec, sources)
            _warn_of_time(events, event_upstream)

        has_others = bool(event_upstream.others or label_upstream.others)
        learning = Learning(
            spec, self._resume, reports, event_upstream.feeds, label_upstream.feeds, has_others
        )
        for upstream, start in zip((event_upstream, label_upstream), self._starts, strict=True):
            for feed in upstream.feeds:
                if feed.plan and feed.runner:
                    # A runner that keeps state needs no checkpoint of ours, and may be given none.
                    folder = None if feed.runner.keeps_state else self._resume
                    destination = Destination(folder, spec.shard_count, start)
                    feed.plan.destinations[learning.name] = destination
        result = results.split(learning, self._batches)
        if "yaml_type" in self.annotations():  # Beam YAML would number the fields of a tuple.
            return results.by_name(result)
        return result

    def _learn_stream(
        self, chunks: beam.PCollection, spec: Spec, sources: Sources
    ) -> beam.PCollection:
        if sources.lateness is not None:  # Beam's reader of Pub/Sub makes many small chunks.
            encoded = chunks | "Encode" >> beam.Map(native.encoded)
            chunks = gathered(encoded, "GatherChunks") | "Merge" >> beam.FlatMap(native.merged)
        training = Training(
            spec,
            cycles=1,
            resume=self._resume,
            on_arrival=self._on_arrival,
            sources=sources,
            row_receipts=bool(spec.id and sources.readers),
        )
        trainer = StatefulTrainer(training, holds_output=True)
        reports = chunks | "Learn" >> beam.ParDo(trainer).with_input_types(Keyed)
        reports.is_bounded = False
        return reports


def save_checkpoint(checkpoint: Checkpoint, path: str) -> None:
    """Write one of `result.checkpoints` to a folder: `| beam.Map(save_checkpoint, path)`."""
    Store(open_folder(path)).write(checkpoint)


def _checked(spec: Spec, has_labels: bool) -> Spec:
    """With where its labels come from."""
    if not spec.is_settled:
        raise UsageError(
            "FourierLearn cannot look at the data before the launch: give the Spec a task, "
            "the features (numeric=[] for none), and the classes of a multiclass task"
        )
    if spec.takes_all_columns:
        raise UsageError("FourierLearn cannot look at the data; name the series_columns")
    warn_of_months(spec)
    if has_labels:
        return spec.replace(label_timeout=spec.label_timeout or LABEL_TIMEOUT, labels_in_rows=False)
    if spec.joins and not spec.label_time:
        raise UsageError(
            "with a label_timeout, give FourierLearn labels= or, for labels in the events' "
            "own rows, name their label_time"
        )
    return spec.replace(labels_in_rows=spec.label_timeout is not None)


def _spelt(spec: Spec, upstream: Upstream) -> Spec:
    """With the spelling that ReadEvents found in its files, unless the user has given one."""
    for feed in upstream.feeds:
        spec = spec.replace(**{n: getattr(spec, n) or v for n, v in feed.spelling.items()})
    return spec


def _needs_windows(elements: beam.PCollection, upstream: Upstream) -> bool:
    """A step that puts dicts in the global window costs much, so ours are spared it.

    Jobs with any other source are running with that step, and keep it.
    """
    return elements.is_bounded or bool(upstream.others) or not elements.windowing.is_default()


def _parsed(
    elements: beam.PCollection,
    spec: Spec,
    upstream: Upstream,
    is_bounded: bool,
    needs_windows: bool,
    of_labels: bool = False,
) -> beam.PCollection:
    """Keyed chunks, with the notices of any ReadEvents upstream."""

    def windowed(collection: beam.PCollection, name: str) -> beam.PCollection:
        window = beam.WindowInto(GlobalWindows(), timestamp_combiner=_EARLIEST)
        return collection | f"Window{name}" >> window if needs_windows else collection

    kind = "Labels" if of_labels else ""
    is_loose = any(feed.is_loose for feed in upstream.feeds)
    parse = beam.ParDo(ParseElements(spec, not is_bounded, of_labels, is_loose))
    parts = [windowed(elements, kind) | f"Parse{kind}" >> parse.with_output_types(Keyed)]
    for number, feed in enumerate(upstream.feeds):
        address = beam.FlatMap(_address, spec, is_bounded, of_labels).with_output_types(Keyed)
        name = f"{kind}Notices{number or ''}"
        parts.append(windowed(feed.notices, name) | f"Address{name}" >> address)
    return parts[0] if len(parts) == 1 else parts | f"With{kind}Notices" >> beam.Flatten()


def _address(notice: Any, spec: Spec, is_bounded: bool, of_labels: bool) -> Any:
    return for_shards(spec, notice) if is_bounded else addressed(spec, notice, of_labels)


def _warn_of_time(events: beam.PCollection, upstream: Upstream) -> None:
    """Of what the graph shows to be wrong with the watermark."""
    runner = named_runner(events.pipeline)
    if runner is Runner.FN_API:
        log.warning(
            "FnApiRunner follows no watermark, so events of an unbounded input may be late or "
            "rejected; use Prism, Flink or Dataflow"
        )
    if runner is not Runner.DATAFLOW and any(map(native.reads_pubsub, upstream.others)):
        log.warning(
            "off Dataflow, ReadFromPubSub has the wall clock as its watermark, so replayed events "
            "are late or rejected. It also acknowledges messages before they are learned, so a "
            "restart loses some. Read with fourier_beam.ReadEvents"
        )
    if upstream.feeds and not isinstance(events.windowing.windowfn, GlobalWindows):
        log.warning(
            "a step after ReadEvents puts events in windows. One that holds them until a window "
            "ends makes them late, and a restart may lose them"
        )
