"""JSON logs, and spans sent to a collector of the test's own."""

import json
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider

from support import eventually


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(body := self.rfile.read(int(self.headers["Content-Length"])))
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                server.spans += [span for scope in resource.scope_spans for span in scope.spans]
            self.send_response(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.spans, server.bodies = [], []
        # Longer than any test, so that a span arrives only if its worker flushes as it stops.
        server.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "OTEL_BSP_SCHEDULE_DELAY": "600000",
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def test_json_logs_name_the_step_even_in_a_tools_own_lines(site):
    run = site.client.submit("parrot", "a private prompt", session='s"\n\x1b')
    failing = site.client.enqueue("fail")
    env = {"PERDURE_LOG_FORMAT": "json", "BANK_KEY": "a-secret-of-the-bank"}
    worker = site.start("worker", "apps.desk:app", "--burst", **env).wait()
    assert worker.code == 0
    lines = [json.loads(line) for line in worker.err.splitlines()]
    assert [line.get("run") for line in lines if "Traceback" in str(line)] == [failing.id]
    (own,) = [line for line in lines if line["logger"] == "desk"]
    expected = {"session": 's"\n\x1b', "run": run.id, "step": "1.1", "attempt": 1, "agent": "parrot", "tool": "echo"}
    assert (own | expected, own["message"]) == (own, "echoing with the key ***")
    assert [(line["step"], line["outcome"]) for line in lines if "outcome" in line and line["run"] == run.id] == [
        (step, "done") for step in ("1", "1.1", "2")
    ]
    assert {line.get("run") for line in lines if line["level"] == "warning"} == {failing.id}
    assert "run" not in lines[-1] and "a private prompt" not in worker.err


def test_an_error_at_the_start_is_json_too(site):
    (line,) = site.cli("worker", "nowhere:app", "--log-format", "json", code=1).err.splitlines()
    assert (json.loads(line)["level"], "no module 'nowhere'" in line) == ("error", True)
    assert "'text' or 'json'" in site.cli("worker", "--log-format", "xml", code=1).err


def test_spans_continue_the_producers_trace_across_workers(site, collector):
    with TracerProvider().get_tracer("shop").start_as_current_span("checkout") as producer:
        run = site.client.enqueue("family", {"child": "listen"})
    first = site.cli("worker", "apps.desk:app", "--burst", "--log-format", "json", **collector.env)
    run.signal("go", "a private payload")
    site.cli("worker", "apps.desk:app", "--burst", **collector.env)

    origin, spans = producer.get_span_context(), sorted(collector.spans, key=lambda span: span.start_time_unix_nano)
    names = {span.span_id: span.name for span in spans} | {origin.span_id.to_bytes(8): "checkout"}
    assert [(span.name, names[span.parent_span_id], attributes(span)["perdure.outcome"]) for span in spans] == [
        ("task family", "checkout", "waiting"),
        ("step family", "task family", "done"),
        ("task listen", "task family", "waiting"),
        ("task listen", "task family", "done"),
        ("task family", "checkout", "done"),
    ]
    assert {span.trace_id for span in spans} == {origin.trace_id.to_bytes(16)}
    assert f'"trace_id": "{origin.trace_id:032x}"' in first.err
    assert not any(b"private" in body for body in collector.bodies)


def test_a_trace_comes_in_over_http_and_a_run_without_one_gets_its_own(site, collector):
    api, trace = site.api(), "ab" * 16
    traced, unsampled = (
        api.ask(
            "POST", "/v1/runs", {"task": "fail"}, status=201, headers={"traceparent": f"00-{trace}-{'cd' * 8}-{flags}"}
        )
        for flags in ("01", "00")
    )
    alone = site.client.submit("parrot", "hi")
    worker = site.worker(app="desk", **collector.env)
    eventually(lambda: not site.client.pending())
    worker.signal(signal.SIGTERM)
    worker.wait()

    by_run = {
        run: [s for s in collector.spans if attributes(s)["perdure.run"] == run]
        for run in (traced["id"], unsampled["id"], alone.id)
    }
    assert [(span.trace_id.hex(), span.status.message) for span in by_run[traced["id"]]] == [(trace, "failed")]
    assert (by_run[unsampled["id"]], len(by_run[alone.id]), len({span.trace_id for span in by_run[alone.id]})) == (
        [],
        3,
        1,
    )
    assert (
        sum(attributes(span).get("gen_ai.usage.input_tokens", 0) for span in by_run[alone.id])
        == alone.usage().input_tokens
    )
