"""Real servers on loopback, built once into the cache folder."""

import shutil
import subprocess
from pathlib import Path

import apache_beam
import pytest
from filelock import FileLock

from benchmarks.broker import CACHE, free_port, go_install, running_broker, serving

HERE = Path(__file__).parent


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def portable(port):
    endpoint = f"--job_endpoint=localhost:{port}"
    return ["--runner=PortableRunner", endpoint, "--environment_type=LOOPBACK"]


@pytest.fixture(scope="session")
def prism(tmp_path_factory):
    """Beam options for a Prism server of the SDK's own version."""
    need("go")
    version = apache_beam.__version__
    folder = CACHE / f"prism-{version}"
    go_install(f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{version}", folder / "prism")
    port = free_port()
    command = [folder / "prism", f"--job_port={port}", "--serve_http=false"]
    with serving(command, port, tmp_path_factory.mktemp("prism") / "log"):
        yield portable(port)


@pytest.fixture(scope="session")
def flink(tmp_path_factory):
    """Beam options for an embedded Flink cluster at parallelism 2."""
    need("java", "mvn")
    folder, port = tmp_path_factory.mktemp("flink"), free_port()
    resolve = ["dependency:build-classpath", f"-Dmdep.outputFile={folder / 'classpath'}"]
    with FileLock(CACHE / "maven.lock"):
        subprocess.run(["mvn", "-q", "-B", "-f", HERE / "pom.xml", *resolve], check=True)
    command = [
        *("java", "-cp", (folder / "classpath").read_text()),
        "org.apache.beam.runners.flink.FlinkJobServerDriver",
        *("--job-host=localhost", f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"),
        *(f"--artifacts-dir={folder}", f"--flink-conf-dir={HERE}"),
    ]
    with serving(command, port, folder / "log"):
        yield [*portable(port), "--parallelism=2"]


@pytest.fixture(scope="session")
def broker():
    """Google's Pub/Sub test server. Clients in this process and its children find it."""
    need("go")
    with running_broker() as running:
        yield running


@pytest.fixture(params=["prism", "flink"])
def cluster(request):
    return request.getfixturevalue(request.param)
