"""Beam's own options, and running a pipeline with them."""

import argparse
import difflib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from fourier_beam.models.config.flags import flag
from fourier_beam.models.errors import UsageError, nearest
from fourier_beam.operators.transforms.runners import FINISH_BUNDLES
from fourier_beam.pipelines.options import FIELDS, ArgumentParser


def beam_options(arguments: Sequence[str]) -> PipelineOptions:
    """Beam only warns of a flag that it does not know; here that is a mistake."""
    parser = ArgumentParser(prog="fourier-beam run", add_help=False, conflict_handler="resolve")
    # Beam's option classes expect this one method beyond argparse's.
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for group in PipelineOptions.__subclasses__():
        group._add_argparse_args(parser)
    known, unknown = parser.parse_known_args(arguments, argparse.Namespace())
    has_checkpoints = any(word.startswith("--checkpointing_interval") for word in arguments)
    options = PipelineOptions([FINISH_BUNDLES, *arguments] if has_checkpoints else list(arguments))
    FileSystems.set_options(options)
    if known.template_location or not (in_process(options) or on_dataflow(options)):
        unknown = _less_runner_flags(unknown)
    if unknown and not unknown[0].startswith("-"):
        raise UsageError(f"{unknown[0]!r} belongs to no flag; join a list with commas, as in a,b")
    if unknown:
        name = unknown[0].partition("=")[0]
        hint = nearest(name, [*map(flag, FIELDS), *(f"--{option}" for option in vars(known))])
        raise UsageError(f"{name} is not a flag; {hint if hint.endswith('?') else 'see --help'}")
    # The launcher of a Flex Template gives them as JSON.
    if any("=" not in label and "{" not in label for label in known.labels or ()):
        raise UsageError(
            "--label is Beam's own, for key=value tags; the label's column is --target"
        )
    return options


def _less_runner_flags(words: list[str]) -> list[str]:
    """A job server has options of its own, which are spelt with underscores and unknown here."""
    left, passed = [], False
    for word in words:
        if word.startswith("-"):
            name = word.partition("=")[0].lstrip("-")
            passed = "_" in name and not difflib.get_close_matches(name, FIELDS, cutoff=0.94)
        if not passed:
            left.append(word)
    return left


def runner_name(options: PipelineOptions) -> str:
    """In lower case, and without any module. Empty if none is named."""
    runner = options.view_as(StandardOptions).runner or ""
    name = runner if isinstance(runner, str) else type(runner).__name__
    return name.rpartition(".")[2].lower()


def names_direct_runner(options: PipelineOptions) -> bool:
    return runner_name(options) in ("direct", "directrunner")


def in_process(options: PipelineOptions) -> bool:
    return not runner_name(options) or names_direct_runner(options)


def on_dataflow(options: PipelineOptions) -> bool:
    return "dataflow" in runner_name(options)


def _any_given(options: PipelineOptions, *names: str) -> bool:
    given = options.get_all_options(retain_unknown_options=True)
    return not in_process(options) and any(map(given.get, names))


def only_builds(options: PipelineOptions) -> bool:
    return on_dataflow(options) and _any_given(options, "dry_run")


def detached(options: PipelineOptions) -> bool:
    """Whether the job outlives this process."""
    names = ("template_location", "output_executable_path", "no_wait_until_finish")
    return only_builds(options) or _any_given(options, *names)


def inherits_state(options: PipelineOptions) -> bool:
    """Whether the runner hands this job the state of an earlier one."""
    return _any_given(options, "update", "savepoint_path")


@contextmanager
def running(options: PipelineOptions) -> Iterator[beam.Pipeline]:
    """A pipeline that is run when the block ends, and waited for unless it is detached.

    DirectRunner would first try to download Prism, so its in-process engine is named outright.
    """
    try:
        pipeline = beam.Pipeline(FnApiRunner() if in_process(options) else None, options)
    except ValueError as error:
        raise UsageError(" ".join(str(error).split())) from None
    yield pipeline
    try:
        result = pipeline.run()
        if not detached(options):
            result.wait_until_finish()
    except Exception as error:
        raise _unwrapped(error) from None


def _unwrapped(error: BaseException) -> BaseException:
    """Beam wraps a transform's error in another, with the transform's name added."""
    while " [while running" in str(error) and error.__context__:
        error = error.__context__
    return error
