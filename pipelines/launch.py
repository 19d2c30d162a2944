"""What every run does before it learns, whatever its source and its runner."""

import itertools
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions

from fourier_beam.models.config.flags import flag, flag_text, plain_name, warn_of_months
from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.encoding import require_fit
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.events.schema import LABEL_TIMEOUT
from fourier_beam.operators.learning.driver import ShardDriver
from fourier_beam.operators.learning.policy import CheckpointPolicy
from fourier_beam.operators.learning.shard import Shard
from fourier_beam.operators.learning.transfer import require_transferable
from fourier_beam.operators.schemes import has_offsets, is_subscription
from fourier_beam.operators.scoring.export import require_onnx
from fourier_beam.operators.sinks.onnx_exporter import EXPORT_FLAG
from fourier_beam.operators.sources import stopping
from fourier_beam.operators.sources.files.labels import LabelFiles
from fourier_beam.operators.sources.files.paths import find_files
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.storage import is_local, open_folder, read_file
from fourier_beam.pipelines import checks
from fourier_beam.pipelines.beam import (
    in_process,
    inherits_state,
    names_direct_runner,
    on_dataflow,
    only_builds,
)
from fourier_beam.pipelines.options import FEATURE_SETTINGS, Job, over
from fourier_beam.pipelines.output import Output
from fourier_beam.pipelines.own_files import FOLDERS, LOCK_FILE, folders_of
from fourier_beam.pipelines.sinks import Makers, Publishing, sink_makers


class Launch:
    """The user's settings over those of any checkpoint, checked. `spec` may leave some open."""

    def __init__(self, job: Job, given: dict[str, Any], options: PipelineOptions) -> None:
        checks.check_job(job, given, options)
        self.live = is_subscription(job.input, "--input")
        self.uses_beam = _uses_beam(job, given, options)
        if inherits := inherits_state(options):
            if job.overwrite:
                raise UsageError("--overwrite would delete what the restored job has written")
            job = replace(job, resume=True)
        if job.kafka_config and is_local(job.kafka_config):  # Workers have other folders.
            job = replace(job, kafka_config=os.path.abspath(job.kafka_config))
        self.job, self.given, self.options, path = job, given, options, job.require_output()
        if is_local(path) and not in_process(options):
            path = os.path.abspath(path)
        self.output = output = Output(path, job.export_onnx)
        self._inherits = inherits and output.keep_owner()
        resumes = job.resume and bool(output.store.numbers())
        if job.resume and not (resumes or inherits) and output.has_finished_an_input():
            raise UsageError(
                f"--resume: {path} has results but no checkpoint to go on from; restore "
                "checkpoints/, or give another --output"
            )
        self._source = (
            self._initial() if job.init_from and not (resumes and "input" in output.job()) else None
        )
        store = self._source or (output.store if resumes else None)
        self.stored = stored = store.spec() if store else None
        settings = with_label_source(job, given, stored, new_run=bool(self._source))
        self.spec = (
            over(stored, settings, job.added_features) if stored else _new_spec(job, settings)
        )
        if stored and self.live and self.spec.takes_all_columns:
            self.spec = self.spec.replace(series_columns=stored.series_columns)
        if stored and self._source:
            require_transferable(stored, self.spec)
            _warn_of_dropped_features(stored, self.spec)
        elif stored:
            require_fit(stored, self.spec)
        self._require_own_folder(resumes and not self._source)
        output.check_export(self.spec, EXPORT_FLAG)
        if job.export_onnx and in_process(options):
            require_onnx(EXPORT_FLAG)
        warn_of_months(self.spec)
        if not (job.resume or job.overwrite) and output.holds_results():
            raise UsageError(
                f"{output.path} holds another run; give --resume to go on with it, "
                "--overwrite to replace it, or another --output"
            )
        if self.live:
            checks.check_live_settings(self.spec, options)
        checks.check_surroundings(job, self.spec, options)
        if not inherits:
            checks.require_no_running_job(output, options)

    def _initial(self) -> Store:
        source = Store.at(self.job.init_from, open_folder)
        inside, output = (os.path.realpath(p) + "/" for p in (source.folder.path, self.output.path))
        if inside in (output, output + "checkpoints/"):
            raise UsageError(
                "--init-from starts a new run and keeps the old; give another --output"
            )
        return source

    def _require_own_folder(self, resumes: bool) -> None:
        """A run that goes on has its folders already, and leaves alone what was put there since."""
        files, paths = self.output.files, []
        for name in ("input", "label_input") * (not only_builds(self.options)):
            if (own := getattr(self.job, name)) and not is_subscription(own, flag(name)):
                paths += [file.path for file in find_files(own, flag(name))]
        files.require_apart(paths, FOLDERS if resumes else [""])
        has = folders_of(self.stored) if self.stored and resumes else []
        files.require_no_clash(under for under in folders_of(self.spec) if under not in has)

    def label_files(self) -> LabelFiles | None:
        paths = self.job.label_input
        if not paths or is_subscription(paths, "--label-input"):
            return None
        return LabelFiles.open(paths, self.spec, self.job.encoding)

    @contextmanager
    def holding(self) -> Iterator[None]:
        """The output folder, and for a job in this process the signals that stop it."""
        signals = stopping.on_signals() if in_process(self.options) else nullcontext()
        with self.output.locked(), signals:
            yield

    def claim(self, spec: Spec, fingerprint: str) -> int:
        """Ready the folder for settled settings. Returns the number of the input."""
        self._try_model(spec)
        if self._inherits or only_builds(self.options):
            return int(self.output.job().get("input", 1))
        if self.job.overwrite or not (self.job.resume or self.output.holds_results()):
            self.output.clear()
        if self._source:
            self.output.seed(spec, self._source)
        spec = spec if in_process(self.options) else spec.replace(device="cpu")
        inputs = (self.job.input, self.job.label_input)
        subscriptions = [paths[0] for paths in inputs if is_subscription(paths, "--input")]
        return self.output.claim(
            spec,
            fingerprint,
            live=self.live,
            dataflow=checks.dataflow_job(self.options),
            rereads=all(map(has_offsets, subscriptions)),
            acknowledges=self.live and self.uses_beam and not on_dataflow(self.options),
        )

    def check_without_starting(self) -> None:
        """The checks that a run makes later, as far as they need no events and change nothing."""
        if self.output.folder.exists(LOCK_FILE):
            with self.output.locked():
                pass
        if self.spec.is_settled:
            self._try_model(self.spec)

    def _try_model(self, spec: Spec) -> None:
        """So that a model that cannot be built stops the launch, and not a worker."""
        self.output.check_export(spec, EXPORT_FLAG)  # Some features may have been inferred since.
        here, read = in_process(self.options), None if self.stored else read_file
        shard = Shard(spec if here else spec.replace(device="cpu"), 0, read)
        if here and "auto" in (spec.device, spec.backend):
            print(shard.bank.device_sentence, flush=True)
        if on_dataflow(self.options):
            checks.warn_of_idle_gpu(spec, shard.bank, self.options)

    def sinks(self, queued: int = 2) -> Makers:
        """So many reports may wait for the disk."""
        job, output = self.job, self.output
        topic = job.output_topic
        publishing = Publishing(topic, job.output_batch, job.kafka_config) if topic else None
        holds_lock = is_local(output.path) and in_process(self.options)
        return sink_makers(output, publishing, self.live, self.live and not holds_lock, queued)

    def driver(
        self, spec: Spec, number: int, policy: CheckpointPolicy, on_arrival: bool = False
    ) -> ShardDriver:
        """For a job in this process, from the checkpoint that `claim` went back to."""
        found, self.output.shards = self.output.shards, {}
        shards = [found.get(n) or Shard(spec, n, read_file) for n in range(spec.shard_count)]
        driver = ShardDriver(shards, policy, on_arrival=on_arrival)
        driver.begin(number)
        return driver


def _new_spec(job: Job, settings: dict[str, Any]) -> Spec:
    """--resume starts afresh where there is no checkpoint, and then needs all the settings."""
    if job.added_features:
        name = next(iter(job.added_features))
        raise UsageError(
            f"{flag(f'add_{name}')} adds to a checkpoint's features; give --init-from, "
            f"or for a new model {flag(name)}"
        )
    try:
        return Spec(**settings)
    except UsageError as error:
        if not job.resume:
            raise
        raise UsageError(
            f"--resume: {job.output} has no checkpoint to take the settings from; "
            f"check --output. To start a new run there: {error}"
        ) from None


def _uses_beam(job: Job, given: dict[str, Any], options: PipelineOptions) -> bool:
    """Whether the job is a Beam pipeline. If not, it is a plain loop in this process."""
    if not names_direct_runner(options):
        return not in_process(options)
    if cause := _need_for_the_loop(job, given, options):
        log.warning("DirectRunner builds no Beam pipeline here, and uses the plain loop: %s", cause)
    return not cause


def _need_for_the_loop(job: Job, given: dict[str, Any], options: PipelineOptions) -> str | None:
    direct = options.view_as(DirectOptions)
    if direct.direct_num_workers != 1 or direct.direct_running_mode != "in_memory":
        return "a job in this process has one worker"
    if not is_subscription(job.input, "--input"):
        is_timed = "checkpoint_interval" in given
        return "a pipeline on files has no --checkpoint-interval" if is_timed else None
    if job.label_input:
        return "Beam's in-process engine cannot join --label-input to a stream"
    if job.metrics_port is not None:
        return "a pipeline has Beam's own metrics, and no --metrics-port"
    return None


def with_label_source(
    job: Job, given: dict[str, Any], stored: Spec | None = None, new_run: bool = True
) -> dict[str, Any]:
    """The user's settings, and where labels come from: --label-input, or the events' own rows."""
    earlier = stored.label_timeout if stored else None
    waiting = {"label_timeout": earlier or LABEL_TIMEOUT, "labels_in_rows": not job.label_input}
    if job.label_input or (stored and stored.labels_in_rows and "label_delay" not in given):
        return waiting | given
    asked = given.keys() & {"label_timeout", "missing_label"} or given.get("learn_early")
    own_time = given.get("label_time") or (stored and not stored.joins and stored.label_time)
    if asked and own_time:
        return waiting | given
    if "label_timeout" in given or (earlier and not new_run):
        raise UsageError(
            "with --label-timeout, give --label-input or, for labels in the events' own rows, "
            "--label-time"
        )
    return given | {"label_timeout": None, "labels_in_rows": False}


def _warn_of_dropped_features(stored: Spec, spec: Spec) -> None:
    dropped = list(itertools.chain(*_features_only_in(stored, spec).values()))
    if not dropped:
        return
    words = []
    for name, new in _features_only_in(spec, stored).items():
        words += [flag(f"add_{name}"), flag_text(new)]
    remedy = "name them too"
    if words:
        remedy = f"name only the new ones, with {shlex.join(words)}"
    log.warning("no longer features: %s. To keep them, %s", ", ".join(dropped), remedy)


def _features_only_in(spec: Spec, other: Spec) -> dict[str, tuple[str, ...]]:
    """By the setting that names them. A column that has changed its role is in both."""
    in_other: set[str] = set()
    for name in FEATURE_SETTINGS:
        in_other.update(map(plain_name, getattr(other, name) or ()))
    by_setting = {}
    for name in FEATURE_SETTINGS:
        columns = getattr(spec, name) or ()
        if own := tuple(column for column in columns if plain_name(column) not in in_other):
            by_setting[name] = own
    return by_setting
