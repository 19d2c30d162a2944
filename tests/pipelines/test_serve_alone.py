"""A server that nobody watches: clients that stall, signals, and workers that die."""

import gzip
import json
import signal
import socket
import sys
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from benchmarks.commands import until
from fourier_beam import Learner
from tests.helpers import events, spec
from tests.live import Server

PREDICT = "/v1/models/default:predict"
ALIVE = b"GET / HTTP/1.1\r\nHost: test\r\n\r\n"

# The command, but its parent process loads no model, which saves seconds. So the workers are the
# first to open the checkpoint, and one worker is enough to have a parent.
ONLY_SUPERVISING = [
    sys.executable,
    "-c",
    """
import sys
from fourier_beam.pipelines.cli import main
from fourier_beam.pipelines.server import workers

workers.load_app = lambda settings: None
workers.serve_here = lambda app, settings, listener: workers.serve_by_workers(settings, listener)
sys.exit(main())
""",
]


def post(instances):
    body = gzip.compress(json.dumps({"instances": instances}).encode())
    headers = f"Host: test\r\nContent-Encoding: gzip\r\nContent-Length: {len(body)}\r\n"
    return f"POST {PREDICT} HTTP/1.1\r\n{headers}\r\n".encode() + body


# What each kind of stalled client has sent.
STALLS = {
    "nothing": b"",
    "in the headers": post([{"x": 1}])[:50],
    "in the body": post([{"x": 1}])[:-3],
    "in a second request": ALIVE + ALIVE[:-2],
    # Together, the answers are over 100 MB, which no kernel will hold for a client.
    "not reading": post([{}] * 10_000) * 100,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    learner = Learner(spec())
    learner.learn(events(300))
    learner.save(path)
    return path


@pytest.fixture
def connect():
    """Gives a socket that has sent this data, and has little room for an answer."""
    with ExitStack() as sockets:

        def connected(server, data):
            client = sockets.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.settimeout(120)
            client.connect(("127.0.0.1", server.port))
            with suppress(ConnectionError):  # On a busy machine, it may be dropped already.
                client.sendall(data)
            return client

        yield connected


def is_answered(client):
    with suppress(ConnectionError):
        client.sendall(ALIVE)
        answer = b""
        while part := client.recv(4096):
            answer += part
            if answer.endswith(b'"alive"}'):
                return True
    return False


def client_ports(server):
    """Of the connections that the server's process holds."""
    connections = psutil.Process(server.process.pid).net_connections()
    return {connection.raddr.port for connection in connections if connection.raddr}


def test_stalled_clients_are_dropped_and_block_no_stop_but_idle_ones_stay(folder, connect):
    with Server(folder, "--timeout=0.5s") as strict, Server(folder, "--timeout=1h") as patient:
        for data in STALLS.values():
            connect(strict, data)
        # Connections are accepted in order, so these answers show that the others have been.
        idle = until(lambda: is_answered(client := connect(strict, b"")) and client)
        idle_since = time.monotonic()
        for data in STALLS.values():
            connect(patient, data)
        assert is_answered(connect(patient, b""))

        patient.process.terminate()
        idle_ports = {idle.getsockname()[1]}
        until(lambda: client_ports(strict) <= idle_ports, 120)
        patient.wait()

        time.sleep(max(idle_since + 5.5 - time.monotonic(), 0))  # uvicorn's default is 5 s.
        assert client_ports(strict) == idle_ports
        strict.process.send_signal(signal.SIGINT)
        assert strict.wait() == 0


def workers_of(server):
    workers = []
    for child in psutil.Process(server.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            if "--multiprocessing-fork" in child.cmdline():
                workers.append(child)
    return workers


def test_workers_end_with_a_parent_that_is_killed(folder):
    with Server(folder, program=ONLY_SUPERVISING) as server:
        assert server.ask(PREDICT, {"instances": [{"x": 1}]})[0] == 200
        assert workers_of(server)
        server.process.kill()
        server.wait()
        with pytest.raises(ConnectionRefusedError):
            server.ask("/")


def test_a_worker_that_cannot_start_stops_the_server_with_the_cause(tmp_path):
    with Server(tmp_path / "gone", program=ONLY_SUPERVISING) as server:
        assert server.wait() == 2
        assert server.said("a worker cannot start: no checkpoint at")


def test_workers_that_keep_dying_before_they_serve_stop_the_server(folder):
    with Server(folder, "--workers=2", program=ONLY_SUPERVISING) as server:

        def has_stopped():
            with suppress(psutil.NoSuchProcess):
                for worker in workers_of(server):
                    worker.kill()
            return server.process.poll() is not None

        until(has_stopped)
        assert server.wait() == 2
        assert server.said("was ended by signal 9 before it could serve")
