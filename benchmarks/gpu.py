"""The torch back end against an eager torch loop, from arrays in host memory to predictions there.

    python -m benchmarks.gpu [--device cuda]

Needs only torch and NumPy. Where Numba and pandas are installed, it also times the fused form on
the CPU, to find the size from which a GPU pays, and the whole learner.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import torch

from benchmarks.chunks import CATEGORIES, Eager, chunk, network
from benchmarks.commands import row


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


def whole_learner(device: str, repeats: int) -> None:
    """The last case with parsing, the rules of time and the metrics, which run on one CPU core."""
    import pyarrow as pa

    from fourier_beam import Learner, Spec

    case = CASES[-1]
    events = 16 * case.size
    random = np.random.default_rng(0)
    categories = {
        f"c{number}": random.integers(size, size=events) for number, size in enumerate(CATEGORIES)
    }
    table = pa.table(
        categories | {"x": random.normal(size=events), "y": random.random(events) < 0.3}
    )
    settings: dict[str, Any] = {
        "time": "t",
        "time_format": "epoch-s",
        "period": f"28d:{case.harmonics}",
        "micro_batch": "15m",
        "target": "y",
        "task": "binary",
        "id": "id",
        "numeric": "x",
        "categorical": list(categories),
        "model": "fmlp",
        "hidden": case.hidden,
        "backend": "torch",
        "device": device,
    }
    learner = Learner(Spec(**settings))
    ids_by_call = iter(np.arange((WARM_UP_CALLS + repeats) * events).reshape(-1, events))

    def learn() -> None:
        ids = next(ids_by_call)
        times = ids // case.size * (15 * 60)
        learner.learn(table.append_column("id", [ids]).append_column("t", [times]))

    speed = events_per_second(learn, events, repeats)
    print(f"The whole learner on the last case: {speed:,.0f} events/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--repeats", type=int, default=7)
    arguments = parser.parse_args()
    if arguments.device == "cuda" and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU here; --device cpu runs the same code")
    name = torch.cuda.get_device_name() if arguments.device == "cuda" else "the CPU"
    print(f"torch {torch.__version__} on {name}")
    against_eager(arguments.device, arguments.repeats)
    if find_spec("numba") and find_spec("pandas"):
        against_the_fused_form(arguments.device, arguments.repeats)
        whole_learner(arguments.device, arguments.repeats)


if __name__ == "__main__":
    main()
