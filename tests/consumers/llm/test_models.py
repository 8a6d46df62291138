"""Model requests over HTTP, in each wire format, and what their failures lead to."""

import json
import os
from datetime import UTC, datetime

import pytest

from apps import tasks
from perdure import Agent, NeedsAttention, Retry, RunFailed
from perdure.testing import Fault, Reply
from support import eventually, ledger

MODELS = ["openai-chat:scripted", "openai:gpt-6.2-sol", "anthropic:claude-sonnet-5-5"]
each_format = pytest.mark.parametrize("name", MODELS)


def serve(site, name=MODELS[0], **options):
    site.serve(agents=[Agent("a", name, tools=[tasks.note, tasks.pay], **{"retry": Retry(delay=0.01), **options})])


@each_format
@pytest.mark.parametrize("fault", [Fault.truncate(), Fault.cut(), Fault.stall()], ids=lambda fault: fault.kind)
def test_a_stream_that_ends_inside_arguments_is_retried_and_runs_no_tool(site, name, fault):
    model = site.model([Reply("Paying.", calls=[("pay", {"gate": None})]), "paid"])
    model.inject(fault)
    serve(site, name, retry=Retry(delay=600), stall_timeout=1.5 if fault.kind == "stall" else 60)
    run = site.client.submit("a", "pay")
    site.reaches(run, "waiting")
    (aborted,) = site.events(run, "aborted")
    assert aborted.extra.startswith("Paying.") and '{"gate"' in aborted.extra
    assert ledger.count() == 0

    site.skip_time(600)
    assert run.result(30) == "paid"
    assert model.requests[1].body == model.requests[0].body
    assert ledger.count("pay") == 1
    assert [message.role for message in site.client.session(run.id).messages()] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


@each_format
def test_a_truncated_answer_is_not_taken_for_a_whole_one(site, name):
    site.model(["one two three four"]).inject(Fault.truncate())
    serve(site, name)
    assert site.client.submit("a", "count").result(30) == "one two three four"


def test_a_server_that_never_sends_a_finish_reason_can_be_allowed(site):
    site.model(["one two "]).inject(Fault.truncate())
    serve(site, require_finish_reason=False)
    assert site.client.submit("a", "count").result(30) == "one "


@each_format
@pytest.mark.parametrize("seconds", [30, 30.5])
def test_retry_after_is_waited_out_in_redis(site, name, seconds):
    model = site.model()
    model.inject(Fault.status(429, retry_after=seconds))
    serve(site, name)
    run = site.client.submit("a", "hi")
    (step,) = site.reaches(run, "waiting").steps
    assert step.due >= datetime.fromtimestamp(model.requests[0].time + seconds, UTC)
    (queue,) = site.admin.status().queues
    assert (queue.delayed, queue.running) == (1, 0)
    assert "lane" not in json.loads(site.raw.hget(site.key("steps", run.id), "1"))

    site.skip_time(15)
    site.reaches(another := site.client.submit("a", "another"), "waiting")
    assert len(model.requests) == 1
    site.skip_time(17)
    assert (run.result(30), another.result(30)) == ("ok", "ok")


@each_format
def test_overloads_and_server_errors_are_retried_by_perdure_alone(site, name):
    model = site.model()
    model.inject(*map(Fault.status, [500, 502, 503, 529, 408, 429]))
    serve(site, name)
    run = site.client.submit("a", "hi")
    assert run.result(30) == "ok"
    assert len(site.events(run, "intent")) == len(model.requests) == 7


def test_backoff_doubles_with_jitter_and_spent_retries_park(site):
    model = site.model(lambda request: Fault.status(503, "down for repairs"))
    serve(site, retry=Retry(4, delay=100, max_delay=300))
    run, skipped, waits = site.client.submit("a", "hi"), 0, []
    for attempt in (1, 2, 3):
        step = eventually(lambda n=attempt: (s := run.info().steps[0]).status == "waiting" and s.attempts == n and s)
        waits.append((step.due - step.since).total_seconds() - skipped)
        site.skip_time(301)
        skipped += 301
    assert 50 <= waits[0] <= 101 and 100 <= waits[1] <= 201 and 150 <= waits[2] <= 301
    with pytest.raises(NeedsAttention, match=r"retries are spent after 4.*down for repairs"):
        run.result(30)
    model.script = ["ok"]
    run.retry()
    assert run.result(30) == "ok"


@each_format
@pytest.mark.parametrize("code", [400, 401])
def test_a_refused_request_fails_at_once_and_resumes_from_its_step(site, name, code):
    model = site.model(lambda r: Fault.status(code, "the provider's reason") if r.turn else Reply(calls=[("pay", {})]))
    serve(site, name)
    run = site.client.submit("a", "hi")
    with pytest.raises(RunFailed, match="provider's reason"):
        run.result(30)
    assert len(model.requests) == 2
    model.script = [None, "paid"]
    run.retry()
    assert run.result(30) == "paid"
    assert (len(model.requests), ledger.count("pay")) == (3, 1)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        (MODELS[0], Fault.status(429, "You exceeded your current quota", error_type="insufficient_quota")),
        (MODELS[1], Fault.status(429, "You exceeded your current quota", error_type="insufficient_quota")),
        (MODELS[2], Fault.status(400, "Your credit balance is too low to access the Anthropic API.")),
        (MODELS[0], Fault.status(402, "Pay first")),
    ],
)
def test_a_spent_quota_parks(site, name, fault):
    model = site.model()
    model.inject(fault)
    serve(site, name)
    run = site.client.submit("a", "hi")
    assert site.reaches(run, "parked").steps[0].cause == "quota"
    assert len(model.requests) == 1
    assert site.admin.retry_parked(cause="quota") == [run.id]
    assert run.result(30) == "ok"


def test_a_key_that_the_provider_echoes_stays_out_of_the_store_and_the_log(site, caplog):
    model = site.model()
    os.environ["OPENAI_API_KEY"] = "dummy-but-secret"
    model.inject(Fault.status(401, "Incorrect API key: dummy-but-secret"))
    serve(site)
    run = site.client.submit("a", "hi")
    assert "Incorrect API key: ***" in site.reaches(run, "failed").error
    assert "dummy-but-secret" not in repr(site.events(run)) + caplog.text


def test_a_request_has_a_deadline(site):
    site.model([Reply("slow", delay=60)])
    serve(site, timeout=0.3, retry=Retry(1))
    with pytest.raises(NeedsAttention, match="deadline"):
        site.client.submit("a", "hi").result(30)


def test_a_refused_prompt_does_not_sink_its_session(site):
    model = site.model()
    model.inject(Fault.status(400, "too long"))
    serve(site)
    site.reaches(site.client.submit("a", "a huge prompt", session="s"), "failed")
    assert site.client.submit("a", "a small one", session="s").result(30) == "ok"
    assert "huge" not in json.dumps(model.requests[-1].body)
