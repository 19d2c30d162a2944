"""File to finished outputs against Vowpal Wabbit, on flights repeated over ten years.

    python -m benchmarks.speed [--years 10] [--repeats 3]

Each side runs as a process of its own. Start-up is the time of the same command on 1,000 events,
and is taken off both sides.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from rich.console import Console
from rich.table import Table

from fourier_beam.pipelines.demo import flights

RUN = shlex.split(
    "-m fourier_beam run --overwrite --time scheduled --target late --task binary --id id "
    "--micro-batch 15m --label-delay 3h --numeric distance --categorical carrier,origin,dest"
)
FMLP = shlex.split("--model fmlp --hidden 32 --period 1d:4 --period 7d:3")
DEFAULT = shlex.split("--period 1d --period 7d")
VW = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()"
# Runs a command and prints its peak memory. A child inherits its parent's peak, so this is tiny.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=-3);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def cost(arguments: list[str], repeats: int) -> Cost:
    """The medians."""
    costs = []
    for _ in range(repeats):
        start = time.perf_counter()
        command = [sys.executable, "-c", MEASURE, sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        peak = int(done.stdout) / (2**20 if sys.platform == "darwin" else 2**10)
        costs.append((time.perf_counter() - start, peak))
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def repeated(year: pd.DataFrame, years: int) -> pd.DataFrame:
    """Copies 53 weeks apart, so that weekdays line up."""
    shifts = (pd.Timedelta(weeks=53 * n) for n in range(years))
    copies = (year.assign(scheduled=year.scheduled + s, landed=year.landed + s) for s in shifts)
    frame = pd.concat(copies, ignore_index=True)
    return frame.assign(id=frame.index)


def write_vw(frame: pd.DataFrame, path: Path) -> None:
    """The same features and no time features: the least work for the peer."""
    distance = ((frame.distance - frame.distance.mean()) / frame.distance.std()).round(3)
    label = frame.late.map({True: "1", False: "-1"}).fillna("")
    lines = label + " | d:" + distance.astype(str) + " c" + frame.carrier + " o" + frame.origin
    path.write_text("\n".join(lines + " t" + frame.dest) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--years", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    year = flights()
    frames = {"few": year[:1000], "one": year, "all": repeated(year, arguments.years)}
    frames["shuffled"] = frames["all"].sample(frac=1, random_state=0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for size, frame in frames.items():
            frame.to_parquet(folder / f"{size}.parquet", index=False)
        for size in ("few", "all"):
            write_vw(frames[size], folder / f"{size}.vw")
        frames["all"].to_csv(folder / "all.csv", index=False)

        def ours(file: str, flags: list[str], repeats: int = arguments.repeats) -> Cost:
            paths = ["--input", str(folder / file), "--output", str(folder / "out")]
            return cost([*RUN, *paths, *flags], repeats)

        def peer(file: str) -> Cost:
            flags = ["--nn", "32", "--loss_function", "logistic", "--link", "logistic", "--quiet"]
            paths = ["-d", str(folder / file), "-p", str(folder / "vw.out")]
            return cost(["-c", VW, *flags, *paths], arguments.repeats)

        ours("few.parquet", DEFAULT, 1)  # Compiles the kernel, if it is not cached.
        imports = cost(["-c", "import apache_beam, torch"], arguments.repeats)
        start_up, one_year = ours("few.parquet", FMLP), ours("one.parquet", FMLP)
        rows = {
            "Vowpal Wabbit --nn 32": (peer("all.vw"), peer("few.vw")),
            "default, Parquet": (ours("all.parquet", DEFAULT), ours("few.parquet", DEFAULT)),
            "fmlp, CSV": (ours("all.csv", FMLP), start_up),
            "fmlp, shuffled Parquet": (ours("shuffled.parquet", FMLP), start_up),
            "fmlp, Parquet": (ours("all.parquet", FMLP), start_up),
        }
        files = sum(len(names) for _, _, names in os.walk(folder / "out"))

    events = len(frames["all"])
    rates = {
        name: events / (whole.seconds - start.seconds) for name, (whole, start) in rows.items()
    }
    table = Table(f"{events:,} events", "Seconds", "Start-up", "Events/s", "× VW", "Peak MB")
    for name, (whole, start) in rows.items():
        ratio = rates[name] / rates["Vowpal Wabbit --nn 32"]
        cells = (
            f"{whole.seconds:.1f}",
            f"{start.seconds:.1f}",
            f"{rates[name]:,.0f}",
            f"{ratio:.1f}",
        )
        table.add_row(name, *cells, f"{whole.megabytes:.0f}")
    Console(width=100).print(table)
    print(f"Start-up ÷ importing Beam and torch: {start_up.seconds / imports.seconds:.2f}")
    print(
        f"Peak memory ÷ one year's: {rows['fmlp, Parquet'][0].megabytes / one_year.megabytes:.2f}"
    )
    print(f"Output files: {files}")


if __name__ == "__main__":
    main()
