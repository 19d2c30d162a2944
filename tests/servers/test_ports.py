"""Tests run side by side, so no two of their servers may meet on a port."""

import socket
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from benchmarks import broker

LOCALHOST = {address[0] for *_, address in socket.getaddrinfo("localhost", 0)}


def test_no_port_is_given_twice():
    with ProcessPoolExecutor(3, get_context("spawn")) as pool:
        draws = [pool.submit(broker.free_port) for _ in range(300)]
    ports = {draw.result() for draw in draws}
    assert len(ports) == len(draws)
    assert ports <= set(broker.PORTS)


def test_a_port_in_use_is_passed_over_and_the_range_begins_again(monkeypatch, tmp_path):
    first, taken, last = sorted(broker.free_port() for _ in range(3))
    monkeypatch.setattr(broker, "CACHE", tmp_path)
    monkeypatch.setattr(broker, "PORTS", [first, taken, last])
    with socket.create_server(("127.0.0.1", taken)):
        assert [broker.free_port() for _ in range(3)] == [first, last, first]


@pytest.mark.xfail("::1" in LOCALHOST, reason="/etc/hosts lists ::1 as localhost")
def test_beams_worker_does_not_start_on_the_port_of_another_server():
    port = broker.free_port()
    with socket.create_server(("127.0.0.1", port)), pytest.raises(RuntimeError, match="bind"):
        BeamFnExternalWorkerPoolServicer.start(port=port)
