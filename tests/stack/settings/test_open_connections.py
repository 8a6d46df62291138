"""Clients that hold connections open cannot stop the server, or a worker's metrics, from answering."""

import http.client
import resource
import socket
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from perdure.ops.telemetry.metrics_port import MOST_CONNECTIONS
from support import eventually, programs
from support.api import scrape
from support.server import free_port

FILES, FITTING = 1024, 896
START = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"


@pytest.fixture
def connect():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2 * FILES), limits[1]))
    with ExitStack() as stack:

        def connect(port, first=b""):
            line = stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=40))
            line.sendall(first)
            return line

        yield connect
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.fixture
def cramped(site):
    """The port of a server that may open 1,024 files, as under systemd's or a shell's default."""
    port, log = free_port(), site.folder / "serve.log"
    script = f'ulimit -n {FILES}; exec "$0" serve --port {port} --url {site.url}'
    programs.start(site.stack, ["sh", "-c", script, Path(sys.executable).with_name("perdure")], log)
    eventually(lambda: f"It takes up to {FITTING} connections" in log.read_text(), timeout=90)
    yield port
    assert "Traceback" not in log.read_text() and "Too many open files" not in log.read_text()


def status(line):
    (reply := http.client.HTTPResponse(line)).begin()
    return reply.status


def test_past_the_limit_idle_connections_make_way_and_requests_do_not(site, cramped, connect):
    idle = [connect(cramped, START * (number % 2)) for number in range(1100)]
    assert status(connect(cramped, START + b"\r\n")) == 200
    assert status(idle[0]) in (503, 408)
    for line in idle:
        line.close()

    run = site.client.enqueue("note")
    follow = f"GET /v1/runs/{run.id}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()
    streams = [connect(cramped, follow) for _ in range(FITTING)]
    replies = [http.client.HTTPResponse(line) for line in streams]
    for reply in replies:
        reply.begin()
    assert {reply.status for reply in replies} == {200}
    assert [status(connect(cramped, START + b"\r\n")) for _ in range(10)] == [503] * 10
    run.cancel()
    assert all(b"cancelled" in reply.read() for reply in replies)
    assert status(connect(cramped, START + b"\r\n")) == 200


def test_a_request_that_never_ends_times_out_and_a_long_wait_does_not(site, connect):
    api, run = site.api(), site.client.enqueue("note")
    waiting = connect(api.port, f"GET /v1/runs/{run.id}?wait=60 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    body = b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{"
    silent, unfinished, bodiless, dripping = (connect(api.port, first) for first in (b"", START, body, START))
    dripping.settimeout(0.5)

    def is_refused():
        dripping.sendall(b"X: y\r\n")
        with suppress(TimeoutError):
            return b" 408 " in dripping.recv(100)

    eventually(is_refused)
    assert [status(line) for line in (silent, unfinished, bodiless)] == [408] * 3
    run.cancel()
    assert status(waiting) == 200
    assert "Traceback" not in api.command.err


def test_idle_connections_cost_a_worker_few_threads(site, connect):
    worker = site.worker("--metrics-port", port := free_port())
    before = psutil.Process(worker.pid).num_threads()
    for _ in range(300):
        connect(port)
    assert "process_deaths_total" in scrape(port)
    eventually(lambda: psutil.Process(worker.pid).num_threads() <= before + MOST_CONNECTIONS, timeout=5)
    assert site.client.enqueue("note").result(40) == "note 1"
