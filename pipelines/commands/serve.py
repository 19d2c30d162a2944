"""`fourier-beam serve`: answer requests by a checkpoint, and follow its folder."""

import gc
import json
import os
import socket
import tempfile
from argparse import Namespace
from typing import Any

import uvicorn

from fourier_beam.models.cycles.durations import SECOND, parse_duration
from fourier_beam.models.errors import UsageError, log
from fourier_beam.pipelines.server import app


def main(arguments: Namespace, _: list[str]) -> None:
    host, port, path = arguments.host, arguments.port, arguments.checkpoint
    seconds = parse_duration(arguments.refresh, "--refresh") / SECOND
    if not 1 <= arguments.workers <= 256:
        raise UsageError("--workers takes 1 to 256")
    model = app.open_model(path, arguments.device)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    log.info("serving %s on %s port %d", path, host, listener.getsockname()[1])
    how: dict[str, Any] = {
        "lifespan": "off",
        "ws": "none",
        "access_log": False,
        "log_level": "warning",
    }
    how |= {"fd": listener.fileno(), "proxy_headers": False, "server_header": False}
    if arguments.workers == 1:
        gc.freeze()  # A full collection would stop all requests for tens of milliseconds.
        uvicorn.run(app.following(model, seconds), **how)
        return
    del model
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {
            app.SETTINGS: json.dumps([path, seconds, arguments.device]),
            "PROMETHEUS_MULTIPROC_DIR": folder,
        }
        factory = f"{app.__name__}:{app.for_a_worker.__name__}"
        uvicorn.run(factory, factory=True, workers=arguments.workers, **how)
