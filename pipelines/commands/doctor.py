"""`fourier-beam doctor`: the check of the GPU, and those that a run makes before it starts."""

from argparse import Namespace

from fourier_beam.models.bank import gpu_verdict
from fourier_beam.models.errors import UsageError
from fourier_beam.models.settings import ModelSettings
from fourier_beam.pipelines.beam import beam_options
from fourier_beam.pipelines.launch import Launch
from fourier_beam.pipelines.options import FIELDS, given_settings

# The GPU is tried on these. A job that would use it then tries it on its own models too.
_USUAL_MODELS = ModelSettings(
    period=("1d",),
    micro_batch="1h",
    task="binary",
    numeric=("number",),
    categorical=("user", "item"),
    compare=("fmlp",),
    hidden=(256, 128),
    device="cuda",
)


def _check_gpu(is_needed: bool) -> None:
    verdict = gpu_verdict(_USUAL_MODELS)
    print(f"GPU: {verdict.words}", flush=True)
    if not verdict.is_usable and (verdict.is_present or is_needed):
        raise UsageError("no GPU here can be used; run with --device cpu")


def main(arguments: Namespace, beam_flags: list[str]) -> None:
    given = {name for name in (*FIELDS, "config") if getattr(arguments, name) is not None}
    has_job = bool(given - {"device"})
    _check_gpu(is_needed=arguments.device == "cuda" and not has_job)
    if not has_job:
        print("Job: not checked; give the flags of run to check one")
        return
    job, settings = given_settings(arguments)
    launch = Launch(job, settings, beam_options(beam_flags))
    launch.check_without_starting()
    print("Job: nothing stops it from starting")
