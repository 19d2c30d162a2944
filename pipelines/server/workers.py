"""Running the application in uvicorn, in this process or in several workers."""

import functools
import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import uvicorn
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from fourier_beam.models.errors import UsageError, log
from fourier_beam.pipelines.server.connection import STOPPING_SECONDS, Connection
from fourier_beam.pipelines.server.metrics import SHARED_FOLDER

# A worker imports this module before it can tell uvicorn that it is alive. So the modules that
# take seconds to import are imported where they are used.
if TYPE_CHECKING:
    from fourier_beam.pipelines.server.app import App

BACKLOG = 2048
# A proxy must be the one to close an idle connection, or it may send a request just as the server
# closes, and answer 502. Google's load balancers wait 600 s, and nginx and AWS's 60 s.
KEEP_ALIVE_SECONDS = 620
_HUNG_SECONDS = 20  # A worker that shows no sign of life for so long is replaced.
_MOST_FAILED_STARTS = 3  # In a row, of workers that die without a reason.
_SWITCH_SECONDS = 0.0005  # How long a load or a large request may keep Python's lock at a time.


class ServerSettings(NamedTuple):
    paths: dict[str, str]  # By a model's name, its checkpoint.
    device: str
    workers: int
    refresh_seconds: float
    timeout_seconds: float


def load_app(settings: ServerSettings) -> "App":
    from fourier_beam.pipelines.server.app import App
    from fourier_beam.pipelines.server.model import open_model

    return App({name: open_model(path, settings.device) for name, path in settings.paths.items()})


def serve_here(app: "App", settings: ServerSettings, listener: socket.socket) -> None:
    """Until a signal stops it."""
    config = _config(functools.partial(_started, app, settings), settings)
    with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has stopped.
        uvicorn.Server(config).run([listener])


def serve_by_workers(settings: ServerSettings, listener: socket.socket) -> None:
    """Until a signal stops it. Raises UsageError if a worker cannot start."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ[SHARED_FOLDER] = folder
        config = _config(functools.partial(_app_of_a_worker, settings), settings)
        supervisor = _Supervisor(config, [listener])
        supervisor.run()
    if supervisor.has_given_up:
        raise UsageError("the server stopped, since its workers cannot start")


def _config(make_app: Callable[[], "App"], settings: ServerSettings) -> uvicorn.Config:
    connection: Any = functools.partial(Connection, settings.timeout_seconds)
    return uvicorn.Config(
        make_app,
        factory=True,
        workers=settings.workers,
        backlog=BACKLOG,
        http=connection,
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=STOPPING_SECONDS + 2,
        timeout_worker_healthcheck=_HUNG_SECONDS,
    )


def _started(app: "App", settings: ServerSettings) -> "App":
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.freeze()  # A full collection would stop all requests for tens of milliseconds.
    app.start_threads(settings.refresh_seconds)
    return app


def _app_of_a_worker(settings: ServerSettings) -> "App":
    logging.basicConfig(format="fourier-beam: %(message)s")
    threading.Thread(target=_stop_with_the_parent, daemon=True).start()
    try:
        return _started(load_app(settings), settings)
    except (UsageError, OSError) as error:
        log.error("a worker cannot start: %s", error)
    except Exception:
        log.exception("a worker cannot start")
    sys.exit(STARTUP_FAILURE)  # On this status, uvicorn stops the others and starts no more.


def _stop_with_the_parent() -> None:
    """A parent that is killed cannot stop its workers, and they would keep the port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


class _Supervisor(Multiprocess):
    """uvicorn replaces each worker that dies. This says so, and gives up if none gets to serve."""

    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket]) -> None:
        super().__init__(config, sockets)
        self.has_given_up = False
        self._serving: set[Process] = set()
        self._failed_starts = 0

    def keep_subprocess_alive(self) -> None:
        workers = list(self.processes)
        for worker in workers:
            # While the parent has this end open too, a ping to a worker that dies must time out.
            worker.child_conn.close()
            is_starting = worker not in self._serving and worker.exitcode is None
            if is_starting and worker.is_ready(timeout=1):
                self._serving.add(worker)
                self._failed_starts = 0
        super().keep_subprocess_alive()
        for worker in workers:
            if worker.exitcode == STARTUP_FAILURE:
                self.has_given_up = True
            elif worker not in self.processes:
                self._note_death(worker)

    def terminate_all(self) -> None:
        """While the parent listens too, new clients would wait for workers that accept no more."""
        for listener in self.sockets:
            listener.close()
        super().terminate_all()

    def _note_death(self, worker: Process) -> None:
        code = worker.exitcode or 0
        how = f"was ended by signal {-code}" if code < 0 else f"ended with status {code}"
        if worker in self._serving:
            self._serving.remove(worker)
            log.warning("worker %s %s; starting another", worker.pid, how)
            return
        log.warning("worker %s %s before it could serve", worker.pid, how)
        self._failed_starts += 1
        if self._failed_starts >= _MOST_FAILED_STARTS:
            self.has_given_up = True
            self.should_exit.set()
