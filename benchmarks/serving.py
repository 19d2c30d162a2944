"""Scoring and ranking from Python against Vowpal Wabbit, and the server under load: `make serving`.

The last part needs the load generator wrk. The server has one core, and wrk another.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
import timeit
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import vowpalwabbit
from prometheus_client.parser import text_string_to_metric_families

from benchmarks import ranking
from benchmarks.broker import free_port
from benchmarks.commands import row
from benchmarks.ranking import as_requests, spec_of
from benchmarks.workloads import AD_LOG, FLIGHTS, Workload
from fourier_beam import Learner, Scorer

_TRAINING_ROWS = 200_000

_SCRIPT = """
wrk.method, wrk.body = "POST", [==[%s]==]
function delay() return %d end
function done(summary, latency)
  local failed = summary.errors.status + summary.errors.timeout + summary.errors.read
  io.write(string.format("[%%f, %%f, %%f, %%d]", summary.requests * 1e6 / summary.duration,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, failed))
end
"""


def trained(work: Workload, folder: Path) -> tuple[Learner, list[dict[str, Any]]]:
    """And rows as a bidder would send them."""
    frame = work.part(0)[:_TRAINING_ROWS]
    learner = Learner(spec_of(work))
    learner.learn(frame)
    learner.save(folder)
    return learner, as_requests(work, frame[-100:])


def _microseconds(call: Callable[[], object]) -> float:
    call()
    return min(timeit.repeat(call, number=100, repeat=15)) * 1e4


def from_python(work: Workload, folder: Path, rows: list[dict[str, Any]]) -> None:
    """Vowpal Wabbit is given its lines ready made."""
    scorer = Scorer.load(folder)
    peer = vowpalwabbit.Workspace("--loss_function logistic --quiet")
    lines = work.vw_lines(work.part(0)[:20_000], timed=True)
    for line in lines:
        peer.learn(line.strip())
    asked = [line[line.index("|") :].strip() for line in lines[-100:]]

    def compare(count: int) -> None:
        ours = _microseconds(lambda: scorer.predict(rows[:count]))
        theirs = _microseconds(lambda: [peer.predict(line) for line in asked[:count]])
        row(work.name, count, ours, theirs, f"{ours / theirs:.2f}")

    compare(1)
    compare(100)


def _metric(address: str, name: str) -> float:
    with urllib.request.urlopen(f"{address}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
        return sum(one.value for family in families for one in family.samples if one.name == name)


def under_load(work: Workload, learner: Learner, folder: Path, instance: dict[str, Any]) -> None:
    """A new checkpoint comes every five seconds."""
    cores, port, stopped = sorted(os.sched_getaffinity(0)), free_port(), threading.Event()
    address, command = f"http://127.0.0.1:{port}", [sys.executable, "-m", "fourier_beam", "serve"]
    command += [f"--checkpoint={folder}", f"--port={port}", "--refresh=1s"]
    later = work.part(0)[_TRAINING_ROWS:]

    def go_on() -> None:
        os.sched_setaffinity(0, cores[-1:])
        for start in range(0, len(later), 6000):
            if stopped.wait(5):
                return
            learner.learn(later[start : start + 6000])
            learner.save(folder)

    began = time.perf_counter()
    with subprocess.Popen(["taskset", "-c", str(cores[0]), *command], stderr=-3) as server:
        try:
            version = None
            while version is None and server.poll() is None:
                with suppress(OSError):
                    version = _metric(address, "fourier_beam_model_version")
                time.sleep(0.01)
            start_up = time.perf_counter() - began
            (writer := threading.Thread(target=go_on)).start()
            for title, connections, pause in (("paced", 8, 3), ("flat out", 8, 0)):
                body = json.dumps({"instances": [instance]})
                (script := folder / "load.lua").write_text(_SCRIPT % (body, pause))
                load = ["wrk", "-t1", f"-c{connections}", "-d20s", f"-s{script}"]
                load = ["taskset", "-c", str(cores[-1]), *load]
                out = subprocess.check_output([*load, f"{address}/v1/models/default:predict"])
                rate, median, tail, failed = json.loads(out.splitlines()[-1])
                figures = f"{start_up:.1f}", rate, f"{median:.2f}", f"{tail:.2f}", failed
                row(f"{work.name}, {title}", *figures)
            stopped.set()
            writer.join()
            assert _metric(address, "fourier_beam_model_version") > (version or 0)
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        models = [
            (w, Path(name, w.name), *trained(w, Path(name, w.name))) for w in (FLIGHTS, AD_LOG)
        ]
        row("Stream", "Rows", "Scorer, µs", "VW, µs", "÷ VW")
        for work, folder, _, rows in models:
            from_python(work, folder, rows)
        ranking.main()
        if not shutil.which("wrk"):
            raise SystemExit("install wrk to measure the server")
        row("Load", "Start-up, s", "Requests/s", "Median, ms", "99th percentile, ms", "Failed")
        for work, folder, learner, rows in models:
            under_load(work, learner, folder, rows[0])


if __name__ == "__main__":
    main()
