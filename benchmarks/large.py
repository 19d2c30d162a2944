"""The default model with a large network, on the ad log: its speed, and its waits for the device.

    python -m benchmarks.large [--device cuda] [--repeats 5]

Ours is a whole Learner, from an Arrow table to predictions. On a CPU everything has one core.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from typing import Any
from unittest import mock

import pyarrow as pa
import torch
from torch import nn

from benchmarks import ad_log
from benchmarks.commands import row
from fourier_beam import Learner, Spec
from fourier_beam.models.features.counts import INPUTS
from fourier_beam.models.features.table import FACTORS
from fourier_beam.models.networks import backends
from fourier_beam.models.runtime.devices import Download

LARGE = (1024, 512, 256)
SIZES = [(32,), (128, 64), (256, 128), (512, 256), LARGE]
_STEP = 256  # The bare loop predicts and learns so many rows at a time, as our network learns.
_WARM_UP_EVENTS = 10_000
_EVENTS_FOR_WAITS = 30_000

Work = Callable[[], float]  # Does the work once, and gives its events a second.


def ours(log: pa.Table, hidden: tuple[int, ...], **settings: Any) -> float:
    """The first events, which compile code and capture graphs, are not timed."""
    learner = Learner(Spec(**ad_log.SETTINGS, hidden=hidden, **settings))
    learner.learn(log[:_WARM_UP_EVENTS])
    start = time.perf_counter()
    learner.learn(log[_WARM_UP_EVENTS:])
    return (len(log) - _WARM_UP_EVENTS) / (time.perf_counter() - start)


def bare_loop(events: int) -> float:
    """Only the same dense layers, on inputs that are ready, under torch's fused Adagrad."""
    width = INPUTS * len(ad_log.IDS) + 1 + 2 * len(ad_log.COUNTS) + FACTORS
    layers: list[nn.Module] = []
    for fan_in, fan_out in pairwise((width, *LARGE)):
        layers += [nn.Linear(fan_in, fan_out), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(LARGE[-1], 1))
    optimiser = torch.optim.Adagrad(network.parameters(), initial_accumulator_value=1, fused=True)
    inputs = torch.randn(events, width)
    labels = (torch.rand(events, 1) < 0.2).float()

    start = time.perf_counter()
    for rows, target in zip(inputs.split(_STEP), labels.split(_STEP), strict=True):
        with torch.no_grad():
            network(rows)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(network(rows), target).backward()
        optimiser.step()
    return events / (time.perf_counter() - start)


def paired(name: str, work: Work, peer: Work, repeats: int) -> None:
    """The two take turns, and the ratio is the median of those of the pairs."""
    speeds, peer_speeds = zip(*((work(), peer()) for _ in range(repeats)), strict=True)
    ratio = statistics.median(a / b for a, b in zip(speeds, peer_speeds, strict=True))
    row(name, statistics.median(speeds), statistics.median(peer_speeds), f"{ratio:.2f}")


def waits(log: pa.Table, device: str) -> int:
    """In learning some events and then saving a checkpoint. A CPU waits at the same places."""
    learner = Learner(Spec(**ad_log.SETTINGS, hidden=LARGE, device=device, backend="torch"))
    learner.learn(log[:0])  # This builds the model, and so checks the GPU.
    counting = mock.patch.object(Download, "wait", autospec=True, side_effect=Download.wait)
    with counting as wait, tempfile.TemporaryDirectory() as folder:
        learner.learn(log[:_EVENTS_FOR_WAITS])
        learner.save(folder)
    return wait.call_count


def measure(device: str, repeats: int) -> None:
    events = 30_000 if device == "cpu" else 300_000
    log = pa.Table.from_pandas(ad_log.part(0, _WARM_UP_EVENTS + events))
    print(f"Waits for the device in {_EVENTS_FOR_WAITS:,} events: {waits(log, device)}")

    row("Large network, over", "Events/s", "The peer's", "Ratio")
    large = partial(ours, log, LARGE, device=device)
    if device == "cpu":
        paired("a bare torch loop", large, partial(bare_loop, events), repeats)
    else:
        paired("the default size on the CPU", large, partial(ours, log, (32,)), repeats)

    # From where these ratios pass 1, auto should take a GPU, or torch's matrix routines.
    row("Model and hidden layers", "Events/s with torch", "The kernel's", "Ratio")
    short_log = log[: 3 * _WARM_UP_EVENTS]
    with mock.patch.object(backends, "TORCH_WEIGHTS", 0):
        for model, hidden in product(("default", "fmlp"), SIZES):
            backend = "torch" if model == "fmlp" else "auto"
            chosen = partial(ours, short_log, hidden, model=model, device=device, backend=backend)
            kernel = partial(ours, short_log, hidden, model=model, backend="kernel")
            paired(f"{model} {','.join(map(str, hidden))}", chosen, kernel, repeats=1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        torch.set_num_threads(1)
        if hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    measure(arguments.device, arguments.repeats)


if __name__ == "__main__":
    main()
