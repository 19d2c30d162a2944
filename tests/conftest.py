import gc
import os

from benchmarks import runners

# Before any Google client is imported: they would probe a cloud metadata address.
os.environ["NO_GCE_CHECK"] = "true"
os.environ["PUBSUB_EMULATOR_HOST"] = "127.0.0.1:1"
# Tests run side by side, and idle threads of torch would spin on the others' cores.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["STORAGE_EMULATOR_HOST"] = "http://127.0.0.1:1"
os.environ.update(runners.ENVIRONMENT)
# Flink's jobs here are too short to repay the optimising compiler.
os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

import pandas as pd
import pytest
from filelock import FileLock
from hypothesis import settings

from tests.servers.fixtures import (  # noqa: F401
    broker,
    bucket,
    cluster,
    flink,
    kafka,
    object_store,
    prism,
)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """Were a long test to come last, the other workers would sit idle."""
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    was_skipped = report.skipped and not hasattr(report, "wasxfail")
    if was_skipped and os.environ.get("FOURIER_BEAM_NO_SKIPS"):
        reason = report.longrepr[2]
        if "needs a GPU" not in reason:  # No installation can mend that.
            report.outcome, report.longrepr = "failed", f"this suite must run here. {reason}"
    return report


@pytest.fixture(scope="session")
def flights():
    from fourier_beam.pipelines.commands import demo

    return demo.flights()


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a command in this process. Returns its status, output and errors."""
    from fourier_beam.pipelines.cli import log, main

    # The command will log to this test's captured stream. Later tests get the logger as it was.
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)

    def call(*arguments):
        capsys.readouterr()
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def run(cli, tmp_path):
    """Runs a job that must succeed, on a path or a frame. Returns its output folder."""
    from tests.helpers import FLAGS, Results

    numbers = iter(range(1000))

    def call(source, *flags, base=FLAGS, output=None):
        number = next(numbers)
        if isinstance(source, pd.DataFrame):
            source.to_parquet(source := tmp_path / f"input-{number}.parquet", index=False)
        output = output or tmp_path / f"output-{number}"
        status, out, err = cli("run", "--input", source, "--output", output, *base, *flags)
        assert status == 0, err
        return Results(output, out, err)

    return call


@pytest.fixture
def blank_reports(monkeypatch):
    """For tests that make many runs and open no report, which takes a third of a small run."""
    page = "<!doctype html><title>y: fourier-beam report</title>"  # A run knows its own by this.
    monkeypatch.setattr("fourier_beam.pipelines.conclusion.render", lambda *_: page)


@pytest.fixture
def start(broker, tmp_path, tmp_path_factory):  # noqa: F811
    """Starts a live job on a topic's subscription, by the unkind port. None outlives the test."""
    from tests.helpers import FLAGS
    from tests.live import LiveJob

    jobs = []

    def call(source, *flags, base=FLAGS, output=tmp_path / "live", port=broker.unkind):
        words = ["--input", source.subscription, *base, "--idle-timeout", "1s", *flags]
        log = tmp_path_factory.mktemp("job") / "log"
        jobs.append(LiveJob(output, words, port, log))
        return jobs[-1]

    yield call
    for job in jobs:
        job.kill()


@pytest.fixture(scope="session", autouse=True)
def warmed_up(tmp_path_factory):
    """Numba's code is compiled by one worker, and loaded by the others and by their jobs."""
    from fourier_beam.operators.learning.learner import warm_up
    from tests.helpers import TASKS, spec

    specs = [spec()]
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        # These take longest to compile. Each worker begins with another, so that no core is idle.
        specs += [spec(model="fmlp"), spec(**TASKS["regression"], horizon="1d", categorical=None)]
        first = int(worker.removeprefix("gw")) % len(specs)
        specs = specs[first:] + specs[:first]
    for each in specs:
        with FileLock(tmp_path_factory.getbasetemp().parent / f"{each.model}.lock"):
            warm_up(each)
    # Every full collection would search all that Beam, torch and Numba have loaded, which takes
    # half a second.
    gc.collect()
    gc.freeze()


@pytest.fixture
def simulated_gpu(monkeypatch):
    from tests.simulated_gpu import SimulatedGpu

    gpu = SimulatedGpu()
    gpu.install(monkeypatch)
    yield gpu
    gpu.forget()
