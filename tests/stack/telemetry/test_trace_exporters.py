"""The OTEL_ variables choose where a real worker's spans go."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.received += self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received = b""
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({}, {"collector"}),
        ({"OTEL_TRACES_EXPORTER": "none"}, set()),
        ({"OTEL_TRACES_EXPORTER": "console, otlp"}, {"console", "collector"}),
        ({"OTEL_TRACES_SAMPLER": "parentbased_always_off"}, set()),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, {"protocol", "collector"}),
        ({"OTEL_TRACES_EXPORTER": "zipkin,otlp"}, {"warning", "collector"}),
        ({"OTEL_TRACES_EXPORTER": "console", "OTEL_SDK_DISABLED": "true"}, set()),
        ({"SETUP": "provider", "OTEL_TRACES_EXPORTER": "none"}, {"app"}),
        ({"SETUP": "provider", "OTEL_TRACES_EXPORTER": "zipkin"}, {"app"}),
        ({"SETUP": "provider", "WHEN": "lifespan"}, {"app"}),
        ({"SETUP": "provider", "OTEL_SDK_DISABLED": "true"}, set()),
    ],
    ids=lambda each: "+".join(sorted(map(str, each.items() if isinstance(each, dict) else each))),
)
def test_spans_go_only_where_they_are_asked_for(site, collector, env, expected):
    run = site.client.enqueue("pay")
    endpoint = f"http://127.0.0.1:{collector.server_port}"
    worker = site.cli("worker", "apps.own_telemetry:app", "--burst", OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, **env)
    found = {
        "collector": collector.received.count(b"task pay"),
        "console": worker.out.count('"name": "task pay"'),
        "app": worker.out.count("OWN task pay"),
        "warning": worker.err.count("OTEL_TRACES_EXPORTER names 'zipkin'"),
        "protocol": worker.err.count("protocol is set to 'grpc'"),
    }
    assert (run.result(0), found) == ("paid", {name: int(name in expected) for name in found})
