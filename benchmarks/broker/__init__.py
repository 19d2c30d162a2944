"""Google's Pub/Sub test server on loopback, built once into the cache folder. Needs Go."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from filelock import FileLock

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("FOURIER_BEAM_CACHE", Path.home() / ".cache" / "fourier-beam"))
# Below the ports that the kernel hands to clients, and to servers that ask for any.
PORTS = range(20_000, 30_000)


def free_port() -> int:
    """A port for a server that will start later, and may be started again.

    Processes that share a cache draw from `PORTS` in turn, so no two are given the same port.
    """
    CACHE.mkdir(parents=True, exist_ok=True)
    last_port_file = CACHE / "last-port"
    with FileLock(f"{last_port_file}.lock"):
        last_port_file.touch()
        last_port = int(last_port_file.read_text() or 0)
        later_ports = [port for port in PORTS if port > last_port]
        candidates = [*later_ports, *PORTS]  # At its end, the range begins again.
        port = next(filter(_is_free, candidates))
        last_port_file.write_text(str(port))
    return port


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True


def go_install(package: str, program: Path) -> None:
    if not shutil.which("go"):
        raise SystemExit(f"{program.name} is built with Go; install that first")
    with FileLock(f"{program}.lock"):
        if not program.exists():
            environment = os.environ | {"GOBIN": str(program.parent)}
            subprocess.run(["go", "install", package], check=True, env=environment, cwd=HERE)


@contextmanager
def serving(
    command: Sequence[str | Path], port: int, log: Path, **variables: str
) -> Iterator[subprocess.Popen[bytes]]:
    with (
        log.open("ab") as output,
        subprocess.Popen(
            command, stdout=output, stderr=output, env=os.environ | variables
        ) as server,
    ):
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            else:
                raise RuntimeError(log.read_text())
            yield server
        finally:
            server.kill()


class Ports(NamedTuple):
    """Two ways to the same topics. `unkind.go` says what the second does to a subscriber."""

    kind: int
    unkind: int


@contextmanager
def running_broker(ports: Ports | None = None) -> Iterator[Ports]:
    """Points PUBSUB_EMULATOR_HOST at the kind port meanwhile."""
    version = zlib.crc32(b"".join(path.read_bytes() for path in sorted(HERE.glob("*go*"))))
    go_install(".", program := CACHE / f"broker-{version:x}" / "pubsubserver")
    ports = ports or Ports(free_port(), free_port())
    with (
        tempfile.TemporaryDirectory() as folder,
        serving([program, *map(str, ports)], ports.unkind, Path(folder, "log")),
        mock.patch.dict(os.environ, PUBSUB_EMULATOR_HOST=f"127.0.0.1:{ports.kind}"),
    ):
        yield ports
