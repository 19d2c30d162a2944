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
_NAME_AND_SIGN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*=")
_NAMING = "give each its own name, as in --checkpoint champion=out --checkpoint challenger=out2"


def main(arguments: Namespace, _: list[str]) -> None:
    settings = _settings_of(arguments)
    port = _port_of_environment() if arguments.port is None else arguments.port
    # Workers load their own. This one finds a mistake first, and compiles once for them all.
    app = workers.load_app(settings)
    _allow_many_connections()
    with _listener(arguments.host, port) as listener:
        log.info(
            "serving %s on %s port %d",
            ", ".join(_title(name, path) for name, path in settings.paths.items()),
            arguments.host,
            listener.getsockname()[1],
        )
        if len(settings.paths) < len(set(arguments.checkpoint)):
            log.warning("only the last bare --checkpoint is served; to serve several, %s", _NAMING)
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
    """Each is NAME=PATH or a bare path. Of bare paths the last wins, as with any repeated flag."""
    last_bare = next(filter(_is_bare, reversed(checkpoints)), None)
    paths: dict[str, str] = {}
    for checkpoint in dict.fromkeys(checkpoints):
        if not _is_bare(checkpoint):
            name, _, path = checkpoint.partition("=")
        elif checkpoint == last_bare:
            name = _DEFAULT_NAME
            path = checkpoint
        else:
            continue
        if not path:
            raise UsageError(f"--checkpoint {checkpoint!r} has no path; give one, as in {name}=out")
        if name in paths:
            raise UsageError(f"--checkpoint: two models are named {name}; {_NAMING}")
        paths[name] = path
    return paths


def _is_bare(checkpoint: str) -> bool:
    """A path that exists, such as day=2024-01-08, has no name in it."""
    return not _NAME_AND_SIGN.match(checkpoint) or os.path.exists(checkpoint)


def _title(name: str, path: str) -> str:
    return path if name == _DEFAULT_NAME else f"{name}={path}"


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
