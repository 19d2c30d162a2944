"""How soon a new container answers, and how fast it then learns, with `fourier-beam compile`.

Two copies of the package are installed. One is compiled as an image is. The other compiles for
this very processor when it first runs, and is then warm.
"""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from benchmarks import ad_log
from benchmarks.commands import row
from fourier_beam.pipelines.commands.demo import flights

_ROOT = Path(__file__).parents[1]
_REPEATS = 5
_FIRST_EVENTS = 1000
_FLIGHTS = (
    *("--time=scheduled", "--target=late"),
    *("--numeric=distance", "--categorical=carrier,origin,dest"),
)
_ADS = (
    *("--time=ts", "--target=clicked"),
    *(f"--numeric={','.join(ad_log.COUNTS)}", f"--categorical={','.join(ad_log.IDS)}"),
)
_ONE_ANSWER = (
    "import sys, fourier_beam as f; "
    "f.Scorer.load(sys.argv[1]).answer([{sys.argv[2]: '2024-01-01'}])"
)


class Seconds(NamedTuple):
    cpu: float
    wall: float


class Installation:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.output = folder / "out"
        self.own_cache = folder / "numba"
        without_caches = shutil.ignore_patterns("__pycache__")
        package = shutil.copytree(_ROOT / "package", folder / "fourier_beam", ignore=without_caches)
        for layer in ("models", "operators", "pipelines"):
            shutil.copytree(_ROOT / layer, package / layer, ignore=without_caches)
        self.python("-m", "compileall", "-q", str(package))  # As pip does.

    def python(self, *arguments: str) -> Seconds:
        """In its folder, which comes first on Python's path."""
        variables = {"PYTHONPATH": str(self.folder), "NUMBA_CACHE_DIR": str(self.own_cache)}
        cpu_before, began = _cpu_of_children(), time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        return Seconds(cpu=_cpu_of_children() - cpu_before, wall=time.perf_counter() - began)


class Job(NamedTuple):
    name: str
    arguments: list[str]  # Of Python.


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _run(path: Path, *flags: str) -> list[str]:
    paths = [f"--input={path}", "--output=out", "--overwrite"]
    settings = ["--id=id", "--task=binary", "--period=1d,7d", "--micro-batch=15m"]
    return ["-m", "fourier_beam", "run", *paths, *settings, *flags]


def _in_turns(installations: list[Installation], arguments: list[str]) -> list[Seconds]:
    """The medians for each installation. They take turns, since the machine's speed drifts."""
    turns = [[each.python(*arguments) for each in installations] for _ in range(_REPEATS)]
    return [
        Seconds(
            cpu=statistics.median(run.cpu for run in runs),
            wall=statistics.median(run.wall for run in runs),
        )
        for runs in zip(*turns, strict=True)
    ]


def _compare_starts(image: Installation, plain: Installation, jobs: list[Job]) -> None:
    row("Start", "Cold, CPU", "Warm, CPU", "From the image, CPU", "÷ warm, CPU", "÷ warm, wall")
    row(*["---"] * 6)
    for job in jobs:
        shutil.rmtree(plain.own_cache, ignore_errors=True)
        cold = plain.python(*job.arguments)
        compiled, warm = _in_turns([image, plain], job.arguments)
        times = [f"{seconds.cpu:.1f} s" for seconds in (cold, warm, compiled)]
        ratios = [f"{compiled.cpu / warm.cpu:.2f}", f"{compiled.wall / warm.wall:.2f}"]
        row(job.name, *times, *ratios)


def _compare_speeds(image: Installation, plain: Installation, jobs: list[Job]) -> None:
    row("Whole run", "Warm, CPU", "From the image, CPU", "÷ warm", "Same predictions")
    row(*["---"] * 5)
    for job in jobs:
        compiled, warm = _in_turns([image, plain], job.arguments)
        ours, theirs = (pd.read_parquet(each.output / "predictions") for each in (image, plain))
        times = [f"{seconds.cpu:.1f} s" for seconds in (warm, compiled)]
        row(job.name, *times, f"{compiled.cpu / warm.cpu:.2f}", ours.equals(theirs))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        few, year, ads = (folder / f"{stem}.parquet" for stem in ("few", "year", "ads"))
        flights()[:_FIRST_EVENTS].to_parquet(few)
        flights().to_parquet(year)
        ad_log.part(0)[:100_000].to_parquet(ads)
        image, plain = Installation(folder / "image"), Installation(folder / "plain")
        build = image.python("-m", "fourier_beam", "compile")
        print(f"fourier-beam compile took {build.cpu:.0f} s of CPU time.\n")

        starts = [
            Job("`run` on 1,000 events", _run(few, *_FLIGHTS)),
            Job("A `Scorer`'s first answer", ["-c", _ONE_ANSWER, "out", "scheduled"]),
        ]
        _compare_starts(image, plain, starts)
        print()
        wide = ("--hidden=256,128", "--backend=kernel")
        runs = [
            Job("336,776 flights", _run(year, *_FLIGHTS)),
            Job("100,000 ads", _run(ads, *_ADS)),
            Job("100,000 ads, `--hidden 256,128`", _run(ads, *_ADS, *wide)),
        ]
        _compare_speeds(image, plain, runs)
        print(f"\nThe image compiled {len(list(image.own_cache.rglob('*.nbc')))} more functions.")


if __name__ == "__main__":
    main()
