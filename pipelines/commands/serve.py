"""`fourier-beam serve`: answer requests by checkpoints, and follow their folders."""

import os
import re
import resource
import socket
from argparse import Namespace
from contextlib import suppress

from fourier_beam.models.cycles.durations import SECOND, parse_duration
from fourier_beam.models.errors import UsageError, log
from fourier_beam.pipelines.server import workers
from fourier_beam.pipelines.server.workers import ServerSettings

_DEFAULT_NAME = "default"
_DEFAULT_PORT = 8080
_MOST_WORKERS = 256
_NAMED_PATH = re.compile(r"(?P<name>[A-Za-z0-9][A-Za-z0-9_.-]*)=(?P<path>.*)", re.DOTALL)


def main(arguments: Namespace, _: list[str]) -> None:
    settings = _settings_of(arguments)
    port = _port_of_environment() if arguments.port is None else arguments.port
    # Workers load their own. This one finds a mistake first, and compiles once for them all.
    app = workers.load_app(settings)
    _allow_many_connections()
    with _listener(arguments.host, port) as listener:
        log.info(
            "serving %s on %s port %d",
            ", ".join(arguments.checkpoint),
            arguments.host,
            listener.getsockname()[1],
        )
        if settings.workers == 1:
            workers.serve_here(app, settings, listener)
        else:
            del app
            workers.serve_by_workers(settings, listener)


def _settings_of(arguments: Namespace) -> ServerSettings:
    if not 1 <= arguments.workers <= _MOST_WORKERS:
        raise UsageError(f"--workers takes 1 to {_MOST_WORKERS}")
    timeout = parse_duration(arguments.timeout, "--timeout")
    if not timeout:
        raise UsageError("--timeout must be longer than zero, as in 30s")
    return ServerSettings(
        paths=paths_by_name(arguments.checkpoint),
        device=arguments.device,
        workers=arguments.workers,
        refresh_seconds=parse_duration(arguments.refresh, "--refresh") / SECOND,
        timeout_seconds=timeout / SECOND,
    )


def paths_by_name(checkpoints: list[str]) -> dict[str, str]:
    """Each is NAME=PATH or a bare path. One that exists, such as day=2024-01-08, is a bare path."""
    paths: dict[str, str] = {}
    for checkpoint in checkpoints:
        name = _DEFAULT_NAME
        path = checkpoint
        named = _NAMED_PATH.fullmatch(checkpoint)
        if named and not os.path.exists(checkpoint):
            name = named["name"]
            path = named["path"]
        if not path:
            raise UsageError(f"--checkpoint {checkpoint!r} has no path; give one, as in {name}=out")
        if name in paths:
            raise UsageError(
                f"--checkpoint: two models are named {name}; give each a name of its own, "
                "as in --checkpoint champion=out --checkpoint challenger=out2"
            )
        paths[name] = path
    return paths


def _port_of_environment() -> int:
    """Container platforms, such as Cloud Run, say in PORT where they will send requests."""
    text = os.environ.get("PORT", "").strip()
    if not text:
        return _DEFAULT_PORT
    try:
        return int(text)
    except ValueError:
        raise UsageError(f"the variable PORT is {text[:40]!r}, not a number; give --port") from None


def _allow_many_connections() -> None:
    """Idle connections stay open for minutes, and the usual limit is 1,024 open files."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS states no upper limit, but has one.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def _listener(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=workers.BACKLOG)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
