"""Tests and times everything that runs on a GPU. It is meant to take under ten minutes.

    python -m benchmarks.gpu [--device cuda]

It runs tests/gpu, and then benchmarks.large. Last, it times the F-MLP's trainer alone, from arrays
in host memory to predictions there, against an eager torch loop and against the fused form.
It needs no Beam.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks import large
from benchmarks.chunks import Eager, chunk, network
from benchmarks.commands import row

_ROOT = Path(__file__).parents[1]


class Case(NamedTuple):
    hidden: tuple[int, ...]
    harmonics: int
    size: int  # The events of a micro-batch.
    micro_batches: int  # In a chunk.


CASES = [
    Case(hidden=(32,), harmonics=7, size=256, micro_batches=128),
    Case(hidden=(512, 256), harmonics=112, size=256, micro_batches=128),
    Case(hidden=(512, 256), harmonics=112, size=16_384, micro_batches=4),
]
HIDDEN_LAYERS = [(32,), (128, 64), (192, 128), (256, 192), (512, 256)]
WARM_UP_CALLS = 2  # These compile, and capture the CUDA graphs.


def events_per_second(work: Callable[[], object], events: int, repeats: int) -> float:
    """By the median time of a call that works through so many events."""
    seconds = []
    for _ in range(WARM_UP_CALLS + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return events / statistics.median(seconds[WARM_UP_CALLS:])


def against_eager(device: str, repeats: int) -> None:
    row("Hidden", "Harmonics", "Micro-batch", "Events/s", "Eager", "Ratio")
    for case in CASES:
        examples = chunk(case.micro_batches, case.size)
        events = case.micro_batches * case.size
        ours = network(case.hidden, case.harmonics, device)
        eager = Eager(ours, device)
        our_speed = events_per_second(partial(ours.run, examples), events, repeats)
        eager_speed = events_per_second(partial(eager.run, examples), events, repeats)
        ratio = f"{our_speed / eager_speed:.1f}"
        row(case.hidden, case.harmonics, case.size, our_speed, eager_speed, ratio)


def against_the_fused_form(device: str, repeats: int) -> None:
    row("Hidden", "Weights", "Micro-batch", "Events/s", "Fused, CPU", "Ratio")
    micro_batches = 64
    for hidden in HIDDEN_LAYERS:
        for size in (16, 256):
            examples = chunk(micro_batches, size)
            events = micro_batches * size
            in_torch = network(hidden, harmonics=7, device=device)
            fused = network(hidden, harmonics=7, device=None)
            torch_speed = events_per_second(partial(in_torch.run, examples), events, repeats)
            fused_speed = events_per_second(partial(fused.run, examples), events, repeats)
            ratio = f"{torch_speed / fused_speed:.2f}"
            row(hidden, in_torch.shape.weight_count, size, torch_speed, fused_speed, ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU here; --device cpu runs the same code")
    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU"
    print(f"torch {torch.__version__} on {name}", flush=True)
    start = time.perf_counter()

    # A GPU is hard to come by, so the timings are taken even if a test fails.
    tests = [sys.executable, "-m", "pytest", "--quiet", "--noconftest", "tests/gpu"]
    status = subprocess.run(tests, cwd=_ROOT).returncode
    large.measure(arguments.device, arguments.repeats)
    against_eager(arguments.device, arguments.repeats)
    against_the_fused_form(arguments.device, arguments.repeats)
    print(f"That took {time.perf_counter() - start:.0f} s")
    if status:
        raise SystemExit("some tests have failed, so the timings may be of wrong results")


if __name__ == "__main__":
    main()
