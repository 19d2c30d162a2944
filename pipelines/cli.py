"""The command line. A command's file is imported only when it runs, so --help answers at once."""

import argparse
import ctypes
import gc
import getpass
import logging
import os
import re
import resource
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from fourier_beam.models.errors import UsageError, log
from fourier_beam.pipelines.options import (
    CONFIG_HELP,
    FIELDS,
    ArgumentParser,
    add_flags,
)

# A limit on the address space also stops threads, and torch has no MemoryError of its own.
_OUT_OF_MEMORY = "can't start new thread|allocate memory|Failed to launch worker thread"
_M_ARENA_MAX = -8
_ARGUMENTS = {"report": "DIR", "compare": "A B [--json]"}  # The other commands take only flags.
_SPELLING = ("encoding", "time_format", "decimal", "missing")


def build_parser() -> argparse.ArgumentParser:
    parser = ArgumentParser(
        prog="fourier-beam",
        description="Online learning on streams that repeat by the day or the week.",
    )
    parser.add_argument("--version", action="version", version=version("fourier-beam"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, about: str, beam: bool) -> argparse.ArgumentParser:
        epilog = "Any Beam option, such as --runner, may follow." if beam else None
        usage = f"%(prog)s {_ARGUMENTS.get(name, '[flags]')}"
        command = commands.add_parser(
            name, help=about, description=about, epilog=epilog, usage=usage
        )
        command.set_defaults(command=name, takes_beam_options=beam)
        return command

    run = add("run", "predict each event, then learn from it", beam=True)
    add_flags(run, FIELDS)
    run.add_argument("--config", metavar="FILE", help=CONFIG_HELP)

    deploy = add("deploy", "print or run the gcloud calls for a run on Dataflow", beam=True)
    deploy.add_argument("--project", required=True)
    deploy.add_argument("--region", required=True)
    deploy.add_argument("--bucket", required=True, help="for the template and temporary files")
    deploy.add_argument("--name", default="fourier-beam", help="of the job")
    deploy.add_argument("--source", default=".", metavar="DIR", help="a clone of fourier-beam")
    deploy.add_argument("--package", metavar="DIR", help="your own package, to add to the images")
    deploy.add_argument("--gpu", action="store_true", help="give each worker an NVIDIA L4")
    deploy.add_argument("--update", action="store_true", help="replace the running job")
    deploy.add_argument("--steps", default="setup,build,launch", help="default: %(default)s")
    deploy.add_argument("--execute", action="store_true", help="run the calls too")
    add_flags(deploy, FIELDS)
    deploy.add_argument("--config", metavar="FILE", help=CONFIG_HELP)

    doctor = add("doctor", "check the GPU and, given a run's flags, that it can start", beam=True)
    add_flags(doctor, FIELDS)
    doctor.add_argument("--config", metavar="FILE", help=CONFIG_HELP)

    predict = add("predict", "score files by a checkpoint", beam=True)
    predict.add_argument("--checkpoint", required=True, metavar="DIR", help="a run's folder")
    add_flags(predict, ["input", "output", "overwrite", "keep", "group", "baseline"])
    add_flags(predict, ["device", "backend", *_SPELLING])

    forecast = add("forecast", "write the coming horizon of every series", beam=False)
    forecast.add_argument("--checkpoint", required=True, metavar="DIR", help="a run's folder")
    forecast.add_argument("--output", required=True, metavar="FILE", help=".parquet or .csv")
    forecast.add_argument("--horizon", metavar="D", help="default: the run's own")
    forecast.add_argument(
        "--future", nargs="+", metavar="FILE", help="the features of those times, if it has any"
    )
    forecast.add_argument(
        "--total", action="store_true", help="each series' sum over the horizon, with its own band"
    )
    add_flags(forecast, ["holidays", *_SPELLING])

    serve = add("serve", "answer HTTP requests by a checkpoint", beam=False)
    serve.add_argument(
        "--checkpoint",
        required=True,
        action="append",
        metavar="[NAME=]DIR",
        help="a run's folder, or one checkpoint's JSON file; repeat it for several models",
    )
    serve.add_argument("--host", default="127.0.0.1", help="default: %(default)s")
    serve.add_argument("--port", type=int, help="default: the variable PORT, or else 8080")
    serve.add_argument(
        "--refresh", default="10s", metavar="D", help="between looks for a newer one (default 10s)"
    )
    serve.add_argument(
        "--timeout", default="30s", metavar="D", help="to drop a stalled client (default 30s)"
    )
    serve.add_argument("--workers", type=int, default=1, metavar="N", help="processes (default 1)")
    serve.add_argument(
        "--device", default="cpu", choices=("cpu", "cuda"), help="where to compute (default cpu)"
    )

    export = add("export", "write a checkpoint's model as an ONNX file", beam=False)
    export.add_argument(
        "--checkpoint",
        required=True,
        metavar="DIR",
        help="a run's folder, or one checkpoint's JSON file",
    )
    export.add_argument("--output", required=True, metavar="FILE", help="such as model.onnx")

    periods = add("periods", "find the periods of a target", beam=False)
    add_flags(periods, ["input", "time", "target", "key", "series", "timezone", *_SPELLING])
    periods.add_argument("--json", action="store_true", help="print a JSON list")

    feed = add("feed", "publish a file's events to a topic in time order", beam=False)
    add_flags(feed, ["input", "time", "timezone", "kafka_config", *_SPELLING])
    feed.add_argument("--topic", required=True, help="projects/P/topics/T or kafka://HOST:PORT/T")
    feed.add_argument("--create", action="store_true", help="make each topic and a subscription")
    feed.add_argument(
        "--speed", type=float, default=0, metavar="N", help="times real time (default: flat out)"
    )
    feed.add_argument(
        "--batch", type=int, default=1, metavar="N", help="events to a message (default 1)"
    )
    feed.add_argument(
        "--label-topic", metavar="TOPIC", help="hold labels back, and publish them here"
    )
    add_flags(feed, ["target", "id", "label_delay", "label_time"])

    report = add("report", "write report.html from a run's newest checkpoint", beam=False)
    report.add_argument("folder", metavar="DIR")

    compare = add("compare", "score two runs on the labelled events that both have", beam=False)
    compare.add_argument("first", metavar="A", help="the output folder of a run, or of predict")
    compare.add_argument("second", metavar="B", help="another")
    compare.add_argument("--json", action="store_true", help="print a JSON object")

    add("compile", "compile the models into this installation, as for an image", beam=False)

    demo = add("demo", "learn which 2013 New York flights arrive late", beam=True)
    demo.add_argument("--output", metavar="DIR", help="default: fourier-beam-demo, replaced")
    return parser


def _set_up_logging() -> None:
    """Our own lines, and Dataflow's. A root handler keeps Beam's import from printing."""
    logging.basicConfig(level=logging.CRITICAL)
    logging.getLogger("apache_beam.runners.dataflow").setLevel(logging.INFO)
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.handlers[0].setFormatter(logging.Formatter("fourier-beam: %(message)s"))
    log.setLevel(logging.INFO)


def _spare_address_space() -> None:
    """Under `ulimit -v`, what allocators reserve for each thread would use it all up."""
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[0] > 0:
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def _name_the_user() -> None:
    """A container's user may have no name, which Beam and some releases of torch ask for."""
    try:
        getpass.getuser()
    except (KeyError, OSError):
        os.environ["USER"] = f"uid{os.getuid()}"


def _import_command(name: str, owns_process: bool) -> ModuleType:
    """Where the command is the whole program, the garbage collector is kept off what it imports.

    Those objects live as long as the process. Searching them, during the imports and again at the
    exit, would take a third of the time of a short run.
    """
    module = f"{__package__}.commands.{name}"
    if not owns_process:
        return import_module(module)
    gc.disable()
    try:
        return import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> int:
    _set_up_logging()
    _spare_address_space()
    _name_the_user()
    if "" not in sys.path:
        sys.path.append("")  # For a user's own network. Last, so that it shadows nothing.
    try:
        parser = build_parser()
        arguments, rest = parser.parse_known_args(argv)
        if rest and not arguments.takes_beam_options:
            parser.error(f"{rest[0]} is not a flag of this command")
        command = _import_command(arguments.command, owns_process=argv is None)
        command.main(arguments, rest)
    except UsageError as error:
        print(f"fourier-beam: {' '.join(str(error).splitlines())}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, MemoryError) or re.search(_OUT_OF_MEMORY, str(error)):
            error = MemoryError("out of memory; allow the process more, or lower --max-memory")
        elif not isinstance(error, OSError):
            raise
        print(f"fourier-beam: {error}. Once that is mended, --resume goes on", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fourier-beam: stopped; --resume goes on from the last checkpoint", file=sys.stderr)
        return 130
    return 0
