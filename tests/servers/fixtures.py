"""Real servers on loopback, built once into the cache folder."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import apache_beam
import pytest

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("FOURIER_BEAM_CACHE", Path.home() / ".cache" / "fourier-beam"))


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, log):
    with (
        open(log, "ab") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert server.poll() is None, Path(log).read_text()
                time.sleep(0.1)
            yield server
        finally:
            server.kill()


def portable(port):
    endpoint = f"--job_endpoint=localhost:{port}"
    return ["--runner=PortableRunner", endpoint, "--environment_type=LOOPBACK"]


@pytest.fixture(scope="session")
def prism(tmp_path_factory):
    """Beam options for a Prism server of the SDK's own version."""
    need("go")
    version = apache_beam.__version__
    folder = CACHE / f"prism-{version}"
    if not (folder / "prism").exists():
        module = f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{version}"
        subprocess.run(
            ["go", "install", module], check=True, env=os.environ | {"GOBIN": str(folder)}
        )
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
    subprocess.run(["mvn", "-q", "-B", "-f", HERE / "pom.xml", *resolve], check=True)
    command = [
        *("java", "-cp", (folder / "classpath").read_text()),
        "org.apache.beam.runners.flink.FlinkJobServerDriver",
        *("--job-host=localhost", f"--job-port={port}", "--artifact-port=0", "--expansion-port=0"),
        *(f"--artifacts-dir={folder}", f"--flink-conf-dir={HERE}"),
    ]
    with serving(command, port, folder / "log"):
        yield [*portable(port), "--parallelism=2"]


@pytest.fixture(params=["prism", "flink"])
def cluster(request):
    return request.getfixturevalue(request.param)
