"""FourierLearn: online learning on any PCollection."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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
# Takes a collection, and the end of the label of any transform that it applies to it.
_Window = Callable[[beam.PCollection, str], beam.PCollection]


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
        event_input = _Input.of(events, self._spec)
        inputs = [event_input]
        label_upstream = Upstream()
        if self._labels is not None:
            inputs.append(_Input.of(self._labels, self._spec, has_labels=True))
            label_upstream = inputs[-1].upstream
        upstreams = [event_input.upstream, label_upstream]
        spec = event_input.spec
        sources = sources_of(upstreams)

        if all(each.elements.is_bounded for each in inputs):
            reports = self._learn_bounded(_bounded_chunks(inputs), spec)
        else:
            reports = self._learn_stream(_stream_chunks(inputs), spec, sources)
            _warn_of_time(events, event_input.upstream)

        learning = Learning(
            spec=spec,
            resume=self._resume,
            reports=reports,
            event_feeds=event_input.upstream.feeds,
            label_feeds=label_upstream.feeds,
            has_other_sources=any(upstream.others for upstream in upstreams),
        )
        self._tell_readers(learning, upstreams)
        result = results.split(learning, self._batches)
        if "yaml_type" in self.annotations():  # Beam YAML would number the fields of a tuple.
            return results.by_name(result)
        return result

    def _tell_readers(self, learning: Learning, upstreams: list[Upstream]) -> None:
        """Tell each reader where this learner starts, and where its checkpoints will be."""
        for upstream, start in zip(upstreams, self._starts, strict=True):
            for feed in upstream.feeds:
                if feed.plan and feed.runner:
                    # A runner that keeps state needs no checkpoint of ours, and may be given none.
                    folder = None if feed.runner.keeps_state else self._resume
                    destination = Destination(folder, learning.spec.shard_count, start)
                    feed.plan.destinations[learning.name] = destination

    def _learn_bounded(self, chunks: beam.PCollection, spec: Spec) -> beam.PCollection:
        bases = None if is_template(chunks.pipeline.options) else self._bases
        return learn_bounded(chunks, Walk(spec, self._resume, bases), self._past)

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


class _Input(NamedTuple):
    """The events or the labels that FourierLearn is given.

    Running jobs have the labels of the transforms that are applied here in their graphs.
    """

    elements: beam.PCollection
    upstream: Upstream
    spec: Spec  # With the spelling of these elements.
    has_labels: bool

    @classmethod
    def of(cls, elements: beam.PCollection, spec: Spec, has_labels: bool = False) -> "_Input":
        """The user's spelling wins over any that ReadEvents found in its files."""
        upstream = Upstream.of(elements)
        for feed in upstream.feeds:
            spelling = {name: getattr(spec, name) or value for name, value in feed.spelling.items()}
            spec = spec.replace(**spelling)
        return cls(elements, upstream, spec, has_labels)

    @property
    def needs_windows(self) -> bool:
        """A transform that puts dicts in the global window costs much, so ours are spared it.

        Jobs with any other source are running with that transform, and keep it.
        """
        elements = self.elements
        return (
            elements.is_bounded or bool(self.upstream.others) or not elements.windowing.is_default()
        )

    def chunks(self, window: _Window, is_bounded: bool) -> beam.PCollection:
        """Keyed chunks, with the notices of any ReadEvents upstream.

        `is_bounded` is of the whole job, and not of this input alone.
        """
        kind = "Labels" if self.has_labels else ""
        is_loose = any(feed.is_loose for feed in self.upstream.feeds)
        parse = beam.ParDo(ParseElements(self.spec, not is_bounded, self.has_labels, is_loose))
        parts = [window(self.elements, kind) | f"Parse{kind}" >> parse.with_output_types(Keyed)]
        for number, feed in enumerate(self.upstream.feeds):
            name = f"{kind}Notices{number or ''}"
            address = beam.FlatMap(_address, self.spec, is_bounded, self.has_labels)
            notices = window(feed.notices, name)
            parts.append(notices | f"Address{name}" >> address.with_output_types(Keyed))
        return _flattened(parts, f"With{kind}Notices")


def _bounded_chunks(inputs: list[_Input]) -> beam.PCollection:
    parts = [each.chunks(_in_global_window, is_bounded=True) for each in inputs]
    return _flattened(parts, "Both")


def _stream_chunks(inputs: list[_Input]) -> beam.PCollection:
    # Beam flattens only what is windowed alike, so all inputs get windows, or none.
    needs_windows = any(each.needs_windows for each in inputs)
    window = _in_global_window if needs_windows else _as_it_is
    parts = [each.chunks(window, is_bounded=False) for each in inputs]
    if len(parts) > 1:
        parts = routed(inputs[0].spec, parts, encoded=False)
    return _flattened(parts, "Both")


def _in_global_window(collection: beam.PCollection, name: str) -> beam.PCollection:
    window = beam.WindowInto(GlobalWindows(), timestamp_combiner=_EARLIEST)
    return collection | f"Window{name}" >> window


def _as_it_is(collection: beam.PCollection, name: str) -> beam.PCollection:
    return collection


def _flattened(parts: list[beam.PCollection], label: str) -> beam.PCollection:
    if len(parts) == 1:
        return parts[0]
    return parts | label >> beam.Flatten()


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
