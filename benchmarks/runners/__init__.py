"""Flink and Prism, built once into the cache folder. Flink needs Java and Maven, and Prism Go."""

import subprocess
import zlib
from pathlib import Path

from filelock import FileLock

from benchmarks.broker import CACHE, go_install

HERE = Path(__file__).parent
ENVIRONMENT = {
    "FLINK_CONF_DIR": str(HERE),  # Its flink-conf.yaml keeps an embedded cluster on loopback.
    # gRPC's own resolver adds ::1 to localhost. Beam's loopback worker then takes a port that is
    # free there, and Flink calls whichever server has that port on 127.0.0.1. The system's
    # resolver does so only if /etc/hosts lists ::1 as localhost.
    "GRPC_DNS_RESOLVER": "native",
}
_PRISM = "2.78.0"  # Fixed, since a release reaches Go's mirrors later than PyPI.
_POM = HERE.parents[1] / "templates" / "flink" / "pom.xml"


def flink_jar() -> Path:
    folder = CACHE / f"flink-{zlib.crc32(_POM.read_bytes()):x}"
    with FileLock(f"{folder}.lock"):
        if not (folder / "built").exists():
            build = ["mvn", "-q", "-B", "-f", str(_POM), f"-Dtarget={folder}", "package"]
            subprocess.run(build, check=True)
            (folder / "built").touch()
    return folder / "flink-job-server.jar"


def prism_program() -> Path:
    program = CACHE / f"prism-{_PRISM}" / "prism"
    go_install(f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{_PRISM}", program)
    return program


def runner_flags(name: str) -> list[str]:
    """As a user would give them. The job also wants `ENVIRONMENT`."""
    if name == "prism":
        return ["--runner=PrismRunner", f"--prism_location={prism_program()}"]
    return ["--runner=FlinkRunner", f"--flink_job_server_jar={flink_jar()}", "--parallelism=2"]
