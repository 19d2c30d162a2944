"""--max-memory, large micro-batches, and what a job leaves when it is killed."""

import os
import resource
import shutil
import signal
import subprocess

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from benchmarks.broker.relay import Relay
from benchmarks.commands import until
from fourier_beam import Learner, UsageError
from fourier_beam.models.features import batch, index
from fourier_beam.models.state import State
from fourier_beam.operators.learning import buffer
from fourier_beam.operators.queues import sorting
from fourier_beam.operators.scoring import shards
from tests.helpers import COMMAND, FLAGS, TASKS, Results, assert_same, events, learn, spec, split
from tests.live import Topic

GROWING = events(6000, days=20).assign(shop=lambda frame: frame.id // 3)


def measured(tmp_path, frame, *flags, space=None):
    """The exit status, the errors and the peak memory of a job in a process of its own."""
    frame.to_parquet(path := tmp_path / "events.parquet")
    command = [*COMMAND, "run", "--input", path, "--output", tmp_path / "out", *FLAGS, *flags]
    # A child starts with its parent's peak, so a small process stands between.
    script = (
        "import resource as r, subprocess as s, sys;"
        f"r.setrlimit(r.RLIMIT_AS, ({space or resource.RLIM_INFINITY},) * 2);"
        "print(s.run(sys.argv[1:]).returncode, r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run([COMMAND[0], "-c", script, *command], capture_output=True, text=True)
    status, peak = map(int, done.stdout.split()[-2:])
    return status, done.stderr, peak * 1024


def test_a_file_job_stops_within_the_limit_with_a_checkpoint_and_goes_on_with_more(run, tmp_path):
    flags = ("--key", "shop", "--checkpoint-cycles", "2")
    status, err, peak = measured(tmp_path, GROWING, *flags, "--max-memory", "800MB")
    assert (status, len(err.splitlines()), peak < 800e6) == (2, 1, True), (err, peak)
    assert "more keys would take the job to" in err
    assert 0 < Learner.load(tmp_path / "out").summary()["predicted"] < len(GROWING)
    resumed = run(tmp_path / "events.parquet", *flags, "--resume", output=tmp_path / "out")
    assert_same(resumed.predictions, learn(GROWING, key="shop"))


def test_many_keys_are_warned_of_and_a_limit_on_the_address_space_is_kept(tmp_path):
    frame = events(60_000, 20).assign(shop=lambda frame: frame.id // 2)
    status, err, _ = measured(tmp_path, frame, "--key", "shop", space=4 << 30)
    warning, error = err.splitlines()
    assert (status, "30,000 values" in warning, "--max-memory" in error) == (2, True, True)


def test_a_micro_batch_of_one_and_a_half_million_rows_is_one_update_within_2_gb(tmp_path):
    frame = events(1_500_001)[["id", "x", "c", "y"]]
    frame["ts"] = pd.Timestamp("2024-03-04") + pd.to_timedelta(frame.id * 2400, unit="us")
    status, err, peak = measured(tmp_path, frame, "--max-memory", "2GB")
    assert (status, peak < 2e9) == (0, True), (err, peak)
    assert Results(tmp_path / "out").predictions.model_version.value_counts().to_dict() == {
        0: 1_500_000,
        1: 1,
    }


def test_a_file_of_600_columns_is_learned_within_800_mb(tmp_path):
    numbers = np.random.default_rng(0).integers(0, 20, (10_000, 600), np.int8)
    wide = pd.DataFrame(numbers).add_prefix("f")
    features = (
        "--numeric",
        ",".join(wide.columns[200:]),
        "--categorical",
        ",".join(wide.columns[:200]),
    )
    frame = events(len(wide)).join(wide)
    device = "cpu" if shutil.which("nvidia-smi") else "auto"  # A GPU would need torch's memory.
    status, err, peak = measured(
        tmp_path, frame, *features, "--max-memory=800MB", "--device", device
    )
    assert (status, peak < 800e6) == (0, True), (err, peak)


@pytest.mark.parametrize("more", [*TASKS.values(), {"key": "shop", "label_delay": "1d"}, "join"])
def test_slices_change_no_bit(monkeypatch, more):
    frame, labels = events(3000, days=5), None
    if more == "join":
        (frame, labels), more = split(frame), {"label_timeout": "6h", "label_time": "known"}

    def outcome():
        learner = Learner(spec(micro_batch="1d", **more))
        return learner.learn(frame, labels), learner.summary(), learner.predict(frame)

    expected_rows, expected_summary, expected_scores = outcome()
    for module in (buffer, batch, shards):
        monkeypatch.setattr(module, "SLICE_ROWS", 97)
    rows, summary, scores = outcome()
    assert_same(rows, expected_rows)
    assert_same(scores, expected_scores)
    # Keys take turns differently, so the hours' sums are added in another order.
    hours = pd.DataFrame(summary.pop("timeline"))
    expected_hours = pd.DataFrame(expected_summary.pop("timeline"))
    pd.testing.assert_frame_equal(hours, expected_hours, rtol=1e-12)
    assert summary == expected_summary


def test_a_live_job_rejects_the_events_of_new_keys_and_goes_on(start):
    topic, frame = Topic(), events(600, days=4)[["id", "ts", "shop", "x", "c", "y"]]
    flood = events(5000)[["x", "c"]].assign(id=lambda f: 1000 + f.index, ts=frame.ts[299])
    topic.send(frame[:300], rows=50)
    job = start(topic, "--key", "shop", "--max-memory", "800MB", "--id-type", "integer")
    job.reaches("predicted", 300)
    topic.send(flood.assign(shop=flood.id), rows=5000)
    topic.send(frame[300:], rows=50)
    job.reaches("usable_in_input", 700).until(lambda: job.progress("rejected_in_input"))
    job.until(lambda: set(frame.id) <= set(job.predictions.id)).stop()
    assert job.rejected.reason.unique().tolist() == [
        "its key or series is new, and one more would pass --max-memory or a million a shard"
    ]
    assert job.counts["predicted"] + job.counts["rejected"] == 5600
    assert 4 < job.summary["keys"] < 800


def test_the_library_refuses_what_would_not_fit_and_changes_nothing():
    learner = Learner(spec(max_memory="610MB"))
    learner.learn(GROWING[:100])
    with pytest.raises(UsageError, match=r"more categories.*--hash-bits"):
        learner.learn(GROWING[100:].assign(c=GROWING.id))
    assert learner.summary()["events"] == 100


@pytest.mark.parametrize("role", ["categorical", "text"])
def test_a_cell_of_too_many_items_is_rejected(run, role):
    items = [[str(n) for n in range(size)] for size in (3, 10_000, 10_001)]
    frame = events(3).assign(tags=items if role == "categorical" else list(map(" ".join, items)))
    found = run(frame, f"--{role}", "tags", "--model", "fmlp")
    assert found.rejected.reason.item() == "tags is over the limit of 10,000 items or words"
    assert found.counts["predicted"] == 2


@pytest.mark.parametrize("shift", [0, 12, 22, 32, 44])
def test_ids_with_a_pattern_spread_over_the_table(shift):
    ids = index.Index(State(), "row", "ids")
    ids.add((np.arange(100_000) // 4 << shift + 2) + np.arange(100_000) % 4)
    taken = ids.rebuild()[0][:, 1] > 0
    assert np.diff(np.flatnonzero(~taken)).max() < 50


@pytest.mark.parametrize("seed", range(3))
def test_a_sort_on_disk_gives_every_row_in_order(monkeypatch, seed):
    monkeypatch.setattr(sorting, "IN_MEMORY_BYTES", 20_000)
    rng, sorter = np.random.default_rng(seed), sorting.Sorter()
    batches = rng.integers(0, 10 ** (seed * 2 + 1), 30_000)
    for rows in np.array_split(np.arange(len(batches)), 70):
        sorter.add(pa.table({"batch": batches[rows], "row": rows}))
    found = pa.concat_tables(part for part, _ in sorter.read())
    assert found["batch"].to_pylist() == sorted(batches)
    assert sorted(found["row"].to_pylist()) == list(range(len(batches)))


def test_a_job_that_is_killed_while_it_sorts_leaves_nothing(tmp_path):
    events(900_000, days=300).sample(frac=1, random_state=0).to_parquet(path := tmp_path / "in")
    (temporary := tmp_path / "tmp").mkdir()
    command = [*COMMAND, "run", "--input", path, "--output", tmp_path / "out", *FLAGS]
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(temporary)}) as job:
        until(lambda: list(tmp_path.glob("out/checkpoints/*.json")))
        # It is stopped first, or it could close a file between the listing and the look at it.
        job.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        try:
            open_files = [os.readlink(fd) for fd in os.scandir(f"/proc/{job.pid}/fd")]
        finally:
            job.kill()
    assert any(str(temporary) in name for name in open_files)
    assert [path for path in temporary.rglob("*") if path.is_file()] == []


def test_a_live_job_stops_within_30_seconds_though_the_broker_is_paused(start, broker):
    topic, out, relay = Topic(), Topic(), Relay(broker.kind)
    frame = events(300)[["id", "ts", "x", "c", "y"]]
    topic.send(frame[:200], rows=10)
    job = start(topic, "--output-topic", out.name, port=relay.port).reaches("predicted", 200)
    relay.paused_by = out.name.encode()
    topic.send(frame[200:], rows=10)
    until(relay.paused.is_set)
    job.process.terminate()
    assert job.process.wait(29) == 1
    assert "does not answer" in job.says("--resume").out
