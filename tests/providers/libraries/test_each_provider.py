"""An agent on each provider's real library, through a worker and Redis."""

import json
import warnings

import pydantic_ai
import pytest

from apps import tasks
from perdure import Agent, Retry, RunFailed
from perdure.harnesses import PydanticAI
from support import ledger
from support.wires import WIRES, Answer, HttpError, Stream, Tokens, WireServer, formats

PAY = Answer(calls=[("pay", {})], tokens=Tokens(100, 20))
CUSTOMERS_KEY = "key-of-one-customer"
each_kind = pytest.mark.parametrize("wrapped", [False, True], ids=["Agent", "PydanticAI"])
each_wire = pytest.mark.parametrize("wire", WIRES)


def serve(site, model, wrapped):
    options = {"tools": [tasks.pay], "retry": Retry(20, delay=0)}
    retrying = {"model_settings": {"max_retries": 2}}  # it is overruled
    if wrapped:
        site.serve(
            agents=[PydanticAI("a", pydantic_ai.Agent(model, defer_model_check=True), run_options=retrying, **options)]
        )
    else:
        site.serve(agents=[Agent("a", model, **retrying, **options)])


@each_kind
@each_wire
def test_an_agent_calls_a_tool_and_answers_through_failures(site, caplog, wire, wrapped):
    script = [PAY, Answer("Paid.", tokens=Tokens(200, 10))]
    server = site.stack.enter_context(WireServer(wire, script))
    serve(site, server.model(key=CUSTOMERS_KEY), wrapped)
    with warnings.catch_warnings():
        warnings.simplefilter("error", pydantic_ai.exceptions.UnsupportedSettingWarning)
        run = site.client.submit("a", "go")
        assert (run.result(100), ledger.count("pay")) == ("Paid.", 1)
    usage = run.info().usage
    assert (usage.requests, usage.input_tokens, usage.output_tokens) == (2, 300, 30)
    assert b"receipt" in server.requests[1].raw

    # Each failure is one request and one attempt in the journal, so no library has retried.
    quoting = f"the key {CUSTOMERS_KEY} is busy"
    failures = [
        *(HttpError(status, quoting) for status in (424, 498, 503)),
        HttpError(502, headers={"content-type": "text/html"}, body=b"<h1>Bad gateway</h1>"),
        Answer("Half of it", [("pay", {})], cut=2),
        Answer("Half of it", cut=2, error=HttpError(500, quoting)),
        Stream([b"data: {nonsense, for long enough}\n\n"]),
    ]
    server.requests.clear()
    server.play([*failures, "Whole.", HttpError(401, f"the key {CUSTOMERS_KEY} is wrong")])
    run = site.client.submit("a", "go")
    assert (run.result(100), ledger.count("pay"), len(server.requests)) == ("Whole.", 1, len(failures) + 1)
    assert len(aborted := site.events(run, "aborted")) == len(failures)

    with pytest.raises(RunFailed, match=r"the key \*\*\* is wrong") as failed:
        site.client.submit("a", "go").result(100)
    assert CUSTOMERS_KEY not in f"{aborted} {failed.value} {caplog.text}"


@each_kind
def test_what_groq_rejects_in_a_stream_is_asked_for_again(site, wrapped):
    rejected = {"message": "Bad call", "type": "invalid_request_error", "code": "tool_use_failed"}
    body = json.dumps({"error": rejected | {"failed_generation": '{"name": "pay", "arguments": {}}'}}).encode()
    script = [Answer("Half of it", cut=cut, error=HttpError(400, body=body)) for cut in (2, 0, 2)]
    server = site.stack.enter_context(WireServer("groq", script))
    serve(site, server.model(), wrapped)
    with pytest.raises(RunFailed, match=r"3 tries.*could not read.*tool_use_failed"):
        site.client.submit("a", "go").result(100)
    assert (len(server.requests), ledger.count()) == (3, 0)


@each_kind
@pytest.mark.parametrize("wire", ["openai-chat", "groq"])
def test_a_model_given_by_name_has_its_finish_reasons_read_too(site, monkeypatch, wire, wrapped):
    def without_delta(reason):
        events = formats.events(wire, Answer(f"By {reason}.", finish=reason), {"model": "m"}, 1)
        return Stream([event.replace(b'"delta": {}', b'"delta": null') for event in events])

    script = [Answer("Half of it", cut=2), without_delta("abort"), without_delta("stop")]
    assert b'"delta": null' in b"".join(script[-1].events)
    server = site.stack.enter_context(WireServer(wire, script))
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    serve(site, f"{wire}:m", wrapped)
    assert (site.client.submit("a", "go").result(100), len(server.requests)) == ("By stop.", 3)
