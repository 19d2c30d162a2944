"""What can be checked before a job starts. On Dataflow, one that cannot work would go on
acknowledging messages while it fails for ever.
"""

from contextlib import suppress
from typing import Any

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    StandardOptions,
)

from fourier_beam.models.bank import ModelBank
from fourier_beam.models.config.flags import flag
from fourier_beam.models.errors import NoCredentialsError, UsageError, log
from fourier_beam.models.networks.backends import GPU_WEIGHTS, no_gpu_error, wants_gpu
from fourier_beam.operators.schemes import (
    check_topic,
    has_offsets,
    is_subscription,
    open_subscription,
    open_topic,
)
from fourier_beam.operators.sinks.heartbeat import is_beating
from fourier_beam.operators.spec import Spec
from fourier_beam.operators.storage import warn_of_kept_deletions
from fourier_beam.pipelines import versions
from fourier_beam.pipelines.beam import in_process, on_dataflow, only_builds, runner_name
from fourier_beam.pipelines.options import Job
from fourier_beam.pipelines.output import Output

_CALL_SECONDS = 30.0


def check_job(job: Job, given: dict[str, Any], options: PipelineOptions) -> None:
    """By the flags alone."""
    if job.output_topic:
        check_topic(job.output_topic, "--output-topic")
    live, live_labels = (
        is_subscription(getattr(job, n), flag(n)) for n in ("input", "label_input")
    )
    if job.schema_registry and not live:
        raise UsageError("--schema-registry is for messages, but --input names files")
    if given.get("restate") and not (live or job.resume or job.init_from):
        raise UsageError(
            "--restate corrects what an earlier run has learned; give --resume. "
            "In a new run, the rows for one time are averaged"
        )
    if live_labels and not live:
        raise UsageError(
            "labels from a subscription need events from one; publish the files with feed"
        )
    if live and job.input == job.label_input:
        raise UsageError("--label-input needs a subscription of its own")
    if job.output_topic in (*job.input, *job.label_input):
        raise UsageError("--output-topic needs a topic of its own, or the job would read it back")
    runner = runner_name(options)
    if live and runner.removesuffix("runner") in ("bundlebaseddirect", "fnapi", "switchingdirect"):
        raise UsageError(
            f"--runner {options.view_as(StandardOptions).runner} cannot follow a subscription's "
            "watermark; give --runner DirectRunner, or none"
        )
    reads_offsets = any(map(has_offsets, (*job.input, *job.label_input)))
    if reads_offsets and (on_dataflow(options) or "prism" in runner):
        raise UsageError("Kafka is read in one process or on Flink, which keep messages in order")
    if live and job.label_input and not live_labels and not in_process(options):
        raise UsageError("on a cluster, --label-input must be a subscription; publish it with feed")
    if job.metrics_port is not None and not (live and in_process(options)):
        raise UsageError(
            "--metrics-port is for a live job in one process; a cluster shows Beam's own metrics"
        )
    versions.require_matching_image(options)
    if on_dataflow(options):
        _require_reachable(job, given)
        _require_accelerator(given, options)


def check_live_settings(spec: Spec, options: PipelineOptions) -> None:
    if not spec.names_features:
        raise UsageError(
            "a live job cannot infer its features; name them with --numeric, --categorical or "
            "--text (--numeric '' for none), or go on from a checkpoint"
        )
    if spec.takes_all_columns:
        raise UsageError("a live job cannot infer its --series-columns; name them")
    if spec.task == "multiclass" and not spec.classes:
        raise UsageError("a live job cannot infer its classes; give --classes")
    if not (spec.task or in_process(options)):
        raise UsageError("a live job on a cluster cannot infer its task; give --task")


def check_surroundings(job: Job, spec: Spec, options: PipelineOptions) -> None:
    """The device, the bucket and the broker. A cluster may reach what this machine cannot."""
    versions.note_unchecked_workers(options)
    if is_subscription(job.input, "--input"):
        warn_of_kept_deletions(job.require_output())
    if in_process(options) and spec.device == "cuda":
        _require_gpu()
    try:
        for paths in (job.input, job.label_input):
            if is_subscription(paths, "--input"):
                open_subscription(paths[0], False, job.kafka_config, job.schema_registry).close()
        if job.output_topic:
            open_topic(job.output_topic, lambda _: False, job.kafka_config).require()
    except (ConnectionError, NoCredentialsError) as error:
        if in_process(options):
            raise
        log.warning("the job's subscriptions and topics are not checked: %s", error)


def _require_gpu() -> None:
    """Whether it works is checked on the job's own model, once its features are known."""
    import torch

    from fourier_beam.models.gpu_check import NO_GPU

    if not torch.cuda.is_available():
        raise no_gpu_error(NO_GPU)


def check_offsets(name: str, config: str, offsets: dict[str, int]) -> None:
    """So that offsets that are gone stop the launch, and not a worker again and again."""
    if offsets:
        with suppress(ConnectionError, NoCredentialsError):
            open_subscription(name, False, config).seek(offsets)


def require_no_running_job(output: Output, options: PipelineOptions) -> None:
    """A job that holds a lock on the folder is found when that is taken."""
    if only_builds(options):
        return
    earlier = output.job().get("dataflow")
    if earlier and _runs_on_dataflow(earlier, dataflow_job(options)):
        raise UsageError(
            f"the Dataflow job {earlier['name']} is writing to {output.path}; "
            "drain it first, or replace it with --update"
        )
    if is_beating(output.folder):
        raise UsageError(f"another job is writing to {output.path}; stop it first")


def dataflow_job(options: PipelineOptions) -> dict[str, str] | None:
    """By what a later launch can find this job."""
    own = options.view_as(GoogleCloudOptions)
    if not (on_dataflow(options) and own.job_name):
        return None
    return {"project": own.project, "region": own.region, "name": own.job_name}


def _jobs_client() -> Any:
    from google.cloud.dataflow_v1beta3 import JobsV1Beta3Client

    return JobsV1Beta3Client()


def _runs_on_dataflow(earlier: dict[str, str], own: dict[str, str] | None) -> bool:
    """A template's job is listed, as not yet running, while its own launcher asks."""
    request = {"project_id": earlier["project"], "location": earlier["region"], "filter": "ACTIVE"}
    try:
        jobs = list(_jobs_client().list_jobs(request, timeout=_CALL_SECONDS))
    except Exception as error:
        log.warning("cannot ask Dataflow whether %s still runs: %s", earlier["name"], error)
        return False
    states = {job.current_state.name for job in jobs if job.name == earlier["name"]}
    return bool(states - {"JOB_STATE_QUEUED", "JOB_STATE_PENDING"} if earlier == own else states)


def _require_reachable(job: Job, given: dict[str, Any]) -> None:
    """Dataflow's workers cannot see this machine's disk."""
    paths = [("output", job.require_output()), ("base_weights", given.get("base_weights"))]
    for name in ("input", "label_input"):
        if (own := getattr(job, name)) and not is_subscription(own, flag(name)):
            paths += [(name, path) for path in own]
    for name, path in paths:
        if path and "://" not in path:
            raise UsageError(f"{flag(name)}: Dataflow cannot see {path}; give a gs:// path")


def _has_accelerator(options: PipelineOptions) -> bool:
    by_name = options.get_all_options()
    names = ("experiments", "dataflow_service_options", "resource_hints")
    return any("accelerator=" in str(by_name.get(name)) for name in names)


def _require_accelerator(given: dict[str, Any], options: PipelineOptions) -> None:
    if given.get("device") == "cuda" and not _has_accelerator(options):
        raise UsageError(
            "--device cuda: these workers have no GPU; give --gpu to deploy, "
            "or a worker_accelerator in --dataflow_service_options"
        )


def warn_of_idle_gpu(spec: Spec, bank: ModelBank, options: PipelineOptions) -> None:
    """If the workers would be paid for a GPU that `bank`, which has these settings, leaves idle."""
    if not _has_accelerator(options) or any(wants_gpu(spec, each) for each in bank.networks):
        return
    if not bank.networks:
        cause = "a forecaster runs on the CPU"
    elif spec.device == "cpu":
        cause = "it has --device cpu"
    elif spec.backend == "kernel":
        cause = "--backend kernel runs on the CPU"
    else:
        weights = max(network.hidden_weight_count for network in bank.networks)
        cause = (
            f"with the features known so far, its network has {weights:,} hidden weights, and "
            f"--device auto takes a GPU from {GPU_WEIGHTS:,}; "
            "widen --hidden, or give --device cuda"
        )
    log.warning("the workers get a GPU, but the job would not use it: %s", cause)
