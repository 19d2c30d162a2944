"""`fourier-beam run`: events in; predictions, metrics, checkpoints and a report out."""

from typing import Any

from apache_beam.options.pipeline_options import PipelineOptions

from fourier_beam.operators.pubsub.names import is_subscription
from fourier_beam.pipelines.backfill import backfill
from fourier_beam.pipelines.launch import Launch
from fourier_beam.pipelines.options import Job


def run(job: Job, given: dict[str, Any], options: PipelineOptions) -> None:
    launch = Launch(job, given, options)
    if is_subscription(job.input, "--input"):
        from fourier_beam.pipelines.live import go_live

        go_live(launch)
    else:
        backfill(launch)
