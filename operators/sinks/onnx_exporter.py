"""Keeps model.onnx up to date with a folder's checkpoints, in a process of its own.

An export holds Python's lock for seconds, so on a thread it would stall the job. The process is
told of each checkpoint by a byte on its standard input, and always exports the newest. So it passes
over those that come while it is busy, and the job never waits for it. It ends with the job.
"""

import json
import logging
import os
import signal
import subprocess
import sys
import weakref
from contextlib import suppress

from apache_beam.io.filesystems import FileSystems

from fourier_beam.models.errors import UsageError, log
from fourier_beam.operators.checkpoints.folder import Folder
from fourier_beam.operators.checkpoints.store import Store
from fourier_beam.operators.scoring.export import MODEL_FILE, OUR_ONNX, export
from fourier_beam.operators.sinks import fence
from fourier_beam.operators.sinks.job_file import read_job
from fourier_beam.operators.storage import file_system_options, is_local, open_folder

EXPORT_FLAG = "--export-onnx"
_NICENESS = 5
_OPTIONS_VARIABLE = "FOURIER_BEAM_FILE_SYSTEM_OPTIONS"
_PIPE_BYTES = 1 << 16


class OnnxExporter:
    """`owner` is the job's name in job.json."""

    def __init__(self, path: str, owner: str) -> None:
        self._command = [sys.executable, "-P", "-m", __name__, path, owner]
        self._path = path
        self._process: subprocess.Popen[bytes] | None = None

    def note_checkpoint(self) -> None:
        if self._process and self._process.poll() is not None:
            status = self._process.returncode
            log.warning(
                "the export of %s ended with status %d, and starts again", MODEL_FILE, status
            )
            self._process = None
        self._process = self._process or self._start()
        assert self._process.stdin
        # If the pipe is full, an export is due already. If it is broken, the next call sees why.
        with suppress(BlockingIOError, BrokenPipeError):
            os.write(self._process.stdin.fileno(), b"\n")

    def _start(self) -> "subprocess.Popen[bytes]":
        # It imports from where the job does, and -P keeps the working folder from coming first.
        variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        if not is_local(self._path):
            variables[_OPTIONS_VARIABLE] = json.dumps(file_system_options(), default=str)
        process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            env=os.environ | variables,
            start_new_session=True,  # Ctrl-C is for the job, which then stops this.
        )
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        weakref.finalize(self, _stop, process)
        return process


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    process.communicate()


def export_last(folder: Folder) -> None:
    """For a job that has ended. No exporter can then replace the file by an older one."""
    fence.note_last_export(folder)
    _replace_model(folder)


def _replace_model(folder: Folder) -> None:
    """Export the folder's newest checkpoint to its model.onnx."""
    data = export(Store(folder), EXPORT_FLAG).data
    if folder.exists(MODEL_FILE) and not OUR_ONNX.match(folder.read(MODEL_FILE)):
        raise UsageError(
            f"{EXPORT_FLAG}: fourier-beam did not write the file that is there; move it"
        )
    folder.write(MODEL_FILE, data)


class _SupersededError(Exception):
    """The job has ended with an export of its own, or another job has the folder."""


def _follow(path: str, owner: str) -> None:
    def require_running() -> None:
        if read_job(folder).get("owner") != owner or fence.has_last_export(folder):
            raise _SupersededError

    folder = open_folder(path).fenced(require_running)
    last_problem = None
    while os.read(sys.stdin.fileno(), _PIPE_BYTES):
        try:
            require_running()
            _replace_model(folder)
            last_problem = None
        except _SupersededError:
            continue
        except (UsageError, OSError) as error:
            if str(error) != last_problem:
                log.warning("%s was not exported: %s", MODEL_FILE, error)
            last_problem = str(error)


if __name__ == "__main__":
    logging.basicConfig(format="fourier-beam: %(message)s", level=logging.ERROR, force=True)
    log.setLevel(logging.WARNING)
    os.nice(_NICENESS)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # So that a partial file is removed.
    FileSystems.set_options(json.loads(os.environ.get(_OPTIONS_VARIABLE, "{}")))
    _follow(*sys.argv[1:])
