"""File to finished outputs against Vowpal Wabbit, on ten years of flights and on an ad log.

    python -m benchmarks.speed [--parts default others scaling] [--only flights] [--folder FOLDER]

Each side runs as a process of its own, and start-up is taken off both.
"""

import argparse
import statistics
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.commands import compared, cost, row
from benchmarks.workloads import AD_LOG, FLIGHTS, INTEGER_AD_LOG, MODELS, Workload

PARTS = ("default", "others", "scaling")


class Plan(NamedTuple):
    work: Workload
    size: int  # The number of parts on which the peers are compared.
    scaling_sizes: tuple[int, int]


PLANS = [Plan(FLIGHTS, 10, (3, 30)), Plan(AD_LOG, 4, (2, 20)), Plan(INTEGER_AD_LOG, 4, (2, 20))]


def default_model(plan: Plan, folder: Path, pairs: int) -> None:
    """It and Vowpal Wabbit take turns, and each figure is the median over the pairs."""
    work = plan.work
    ours = []
    peers = []
    for _ in range(pairs):
        peers.append(work.peer(folder, plan.size, False, 1))
        ours.append(work.ours(folder, plan.size, "parquet", MODELS["default"], 1))
    ratios = [net.rate / peer.rate for net, peer in zip(ours, peers, strict=True)]
    row(work.name, "Events/s", "VW's", "Ratio", "Range of the ratios", "Start-up", "Peak MB")
    row(
        "`default`",
        statistics.median(net.rate for net in ours),
        statistics.median(peer.rate for peer in peers),
        f"{statistics.median(ratios):.2f}",
        f"{min(ratios):.2f} to {max(ratios):.2f}",
        f"{statistics.median(net.start_up.seconds for net in ours):.1f} s",
        statistics.median(net.whole.megabytes for net in ours),
    )


def other_models(plan: Plan, folder: Path, repeats: int) -> None:
    work, size, _ = plan
    row(work.name, "Events/s", "÷ VW", "Start-up", "Peak memory")
    compared("VW `--nn 32`", peer := work.peer(folder, size, False, 1), peer)
    nets = {}
    for form in ("parquet", "csv", "shuffled.parquet"):
        nets[form] = work.ours(folder, size, form, MODELS["fmlp"], repeats)
        compared(f"`fmlp`, {form}", nets[form], peer)
    first_version = f"{MODELS['default']} --model default-1"
    compared("`default-1`", work.ours(folder, size, "parquet", first_version, repeats), peer)
    compared("VW linear, crossed", peer := work.peer(folder, size, True, 1), peer)
    compared("`linear`", work.ours(folder, size, "parquet", MODELS["linear"], repeats), peer)
    print(f"CSV ÷ Parquet, in time: {nets['csv'].seconds / nets['parquet'].seconds:.2f}")


def scaling(plan: Plan, folder: Path, repeats: int) -> None:
    work, _, sizes = plan
    short, long = (work.ours(folder, n, "parquet", MODELS["fmlp"], repeats) for n in sizes)
    imports = cost(["-c", "import apache_beam, torch"], repeats).seconds
    print(f"Start-up ÷ importing Beam and torch: {short.start_up.seconds / imports:.2f}")
    print(
        f"From {short.events:,} to {long.events:,} events: "
        f"time × {long.seconds / short.seconds:.1f}, "
        f"peak memory × {long.whole.megabytes / short.whole.megabytes:.2f}, "
        f"{sum(path.is_file() for path in (folder / 'out').rglob('*'))} files"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--pairs", type=int, default=5, help="of the default model and its peer")
    parser.add_argument("--repeats", type=int, default=3, help="of the others; a peer runs once")
    parser.add_argument("--only", choices=[plan.work.name for plan in PLANS])
    parser.add_argument("--folder", type=Path, help="keep the input files here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        for plan in PLANS:
            if arguments.only not in (None, plan.work.name):
                continue
            if "default" in arguments.parts:
                default_model(plan, folder, arguments.pairs)
            if "others" in arguments.parts:
                other_models(plan, folder, arguments.repeats)
            if "scaling" in arguments.parts:
                scaling(plan, folder, arguments.repeats)


if __name__ == "__main__":
    main()
