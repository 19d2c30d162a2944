"""The long streams of the speed benchmarks, as files for the product and for Vowpal Wabbit."""

import functools
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import ad_log
from benchmarks.commands import Net, cost
from benchmarks.peers import sines
from fourier_beam.pipelines.commands.demo import flights

SMOOTH = "--period 1d:4 --period 7d:3"
MODELS = {
    "fmlp": f"--model fmlp --hidden 32 {SMOOTH}",
    "linear": f"--model linear {SMOOTH}",
    "default": "--period 1d --period 7d",
}
_VW = "import sys, vowpalwabbit; vowpalwabbit.Workspace(arg_list=sys.argv[1:]).finish()"


def _flights(year: int) -> pd.DataFrame:
    """Copies are 53 weeks apart, so that weekdays line up."""
    frame, shift = flights(), pd.Timedelta(weeks=53 * year)
    times = {name: frame[name] + shift for name in ("scheduled", "landed")}
    return frame.assign(**times, id=np.arange(len(frame)) + year * len(frame))


@dataclass(frozen=True)
class Workload:
    """A stream in consecutive parts. Size 0 is its first 1,000 events, and size N is N parts."""

    name: str
    part: Callable[[int], pd.DataFrame]
    time: str
    target: str
    numeric: list[str]
    categorical: list[str]
    delay: str

    def _frames(self, size: int) -> Iterator[pd.DataFrame]:
        return map(self.part, range(size)) if size else iter([self.part(0)[:1000]])

    def whole(self, size: int) -> pd.DataFrame:
        return pd.concat(self._frames(size), ignore_index=True)

    def _file(self, folder: Path, size: int, form: str) -> Path:
        if (path := folder / f"{self.name}-{size}.{form}").exists():
            return path
        frames = self._frames(size)
        if form == "shuffled.parquet":
            self.whole(size).sample(frac=1, random_state=0).to_parquet(path, index=False)
        elif form == "parquet":
            tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
            with pq.ParquetWriter(path, (first := next(tables)).schema) as writer:
                writer.write_table(first)
                for table in tables:
                    writer.write_table(table)
        else:
            for number, frame in enumerate(frames):
                with path.open("a") as file:
                    if form == "csv":
                        frame.to_csv(file, index=False, header=not number)
                    else:
                        file.writelines(self.vw_lines(frame, form == "sines.vw"))
        return path

    def vw_lines(self, frame: pd.DataFrame, timed: bool) -> list[str]:
        words = [frame[self.target].map({True: "1 |x", False: "-1 |x"}).fillna("|x")]
        for number, name in enumerate(self.numeric):
            scaled = ((frame[name] - frame[name].mean()) / frame[name].std()).fillna(0)
            words.append(f"{number}:" + scaled.round(3).astype(str))
        words += [chr(97 + n) + frame[name].astype(str) for n, name in enumerate(self.categorical)]
        if timed:
            at = frame[self.time].dt
            minutes = at.day_of_week * 1440 + at.hour * 60 + at.minute
            words.append(minutes.map({minute: sines(minute) for minute in range(10_080)}))
        arrays = (pa.array(column, pa.string()) for column in words)
        return pc.binary_join_element_wise(*arrays, "\n", " ").to_pylist()

    @functools.cached_property
    def _part_size(self) -> int:
        return len(self.part(0))

    def _net(self, command: Callable[[int], list[str]], size: int, repeats: int) -> Net:
        start_up = cost(command(0), max(repeats, 3))  # A median, since the first may compile.
        return Net(size * self._part_size, cost(command(size), repeats), start_up)

    def ours(self, folder: Path, size: int, form: str, flags: str, repeats: int) -> Net:
        run = shlex.split(
            f"-m fourier_beam run --overwrite --time {self.time} --target {self.target} --id id "
            f"--task binary --micro-batch 15m --label-delay {self.delay} {flags} "
            f"--numeric {','.join(self.numeric)} --categorical {','.join(self.categorical)}"
        )
        run += ["--output", str(folder / "out"), "--input"]
        return self._net(lambda n: [*run, str(self._file(folder, n, form))], size, repeats)

    def peer(self, folder: Path, size: int, crossed: bool, repeats: int) -> Net:
        """Linear on the features crossed with the sines, or else --nn 32 with no time at all."""
        form, model = ("sines.vw", "-q xs") if crossed else ("vw", "--nn 32")
        flags = f"{model} --loss_function logistic --link logistic --quiet".split()
        run = ["-c", _VW, *flags, "-p", str(folder / "vw.out"), "-d"]
        return self._net(lambda n: [*run, str(self._file(folder, n, form))], size, repeats)


FLIGHTS = Workload(
    "flights", _flights, "scheduled", "late", ["distance"], ["carrier", "origin", "dest"], "3h"
)
AD_LOG = Workload("ad-log", ad_log.part, "ts", "clicked", ad_log.COUNTS, ad_log.IDS, "0s")
INTEGER_AD_LOG = replace(AD_LOG, name="integer-ad-log", part=ad_log.part_with_integer_ids)
