"""The flights on Flink and on Prism, and with a model for each plane, against one local model.

python -m benchmarks.scale [--repeats 3] [--folder FOLDER]
"""

import argparse
import os
import shlex
import tempfile
from pathlib import Path

from benchmarks import runners
from benchmarks.commands import compared, row
from benchmarks.workloads import FLIGHTS, MODELS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="keep the input files here")
    arguments = parser.parse_args()
    os.environ.update(runners.ENVIRONMENT)
    on_runners = {name: shlex.join(runners.runner_flags(name)) for name in ("flink", "prism")}
    with tempfile.TemporaryDirectory() as temporary:
        folder = arguments.folder or Path(temporary)
        # Flink takes seconds more or less to start and stop, which only a long run outweighs.
        for years, cases in ((90, on_runners), (1, {"--key tailnum": "--key tailnum"})):
            row(f"{years} years", "Events/s", "÷ local", "Start-up", "Peak memory")
            nets = {}
            for name, flags in ({"local": ""} | cases).items():
                flags = f"{MODELS['fmlp']} {flags}"
                nets[name] = FLIGHTS.ours(folder, years, "parquet", flags, arguments.repeats)
                compared(name, nets[name], nets["local"])
            print("Seconds in all:", *(f"{n} {net.whole.seconds:.1f}" for n, net in nets.items()))
        print(f"Files with --key: {sum(path.is_file() for path in (folder / 'out').rglob('*'))}")


if __name__ == "__main__":
    main()
