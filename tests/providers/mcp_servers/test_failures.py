"""What follows each way in which a call can go without a result. The table is in docs/reference/mcp.md."""

import socket

import psutil
import pytest
from providers.mcp_servers.mock import Exchange, Mock, rpc_error, text
from providers.mcp_servers.shops import PATIENT, Shop, pay, results, serve, submit

from perdure import Retry
from perdure.consumers.mcp import http, sessions
from support import eventually, ledger

FORGOTTEN = [
    (404, ""),
    (404, "<html>Not Found</html>"),
    (404, rpc_error(-32600, "Session not found")),
    (404, rpc_error(-32001, "Session not found")),
    (400, rpc_error(-32000, "Bad Request: No valid session ID provided")),
    (400, rpc_error(-32000, "Bad Request: Server not initialized")),
    (400, "Who are you?"),
    (401, ""),
    (410, ""),
]


def hang_up(exchange):
    exchange.connection.shutdown(socket.SHUT_RDWR)


def error(code, message="no", status=200):
    return lambda exchange: exchange.send(status, rpc_error(code, message) | {"id": exchange.message["id"]})


def status(number):
    return lambda exchange: exchange.send(number, "no")


MAY_HAVE_STARTED = {
    **{str(number): status(number) for number in (408, 409, 500, 502, 503, 504)},
    "hang up": hang_up,
    "accepted": lambda exchange: exchange.send(202),
    "not JSON": status(200),
    "a page": lambda exchange: exchange.send(200, "<html>", {"content-type": "text/html"}),
    "empty stream": lambda exchange: exchange.events(),
    "broken event": lambda exchange: exchange.events(before="data: {\n\n"),
    "not resumed": lambda exchange: exchange.events(before="id: 1\nretry: 1\ndata:\n\n"),
    "internal error": error(-32603),
    "invalid result": error(-32602, "Invalid tools/call result: no content"),
    "refused after progress": lambda exchange: exchange.events(
        exchange.progress("paying"), rpc_error(-32602, "no") | {"id": exchange.message["id"]}
    ),
    "deep": lambda exchange: exchange.send(200, "[" * 100_000),
}
REFUSED = {
    **{str(number): status(number) for number in (400, 403, 413, 422)},
    "arguments": error(-32602),
    "arguments, since 2026": error(-32602, status=400),
    "method": error(-32601),
    "malformed": error(-32700, status=400),
}
NOT_YET = {"401": status(401), "429": status(429)}


def answering(site, answers):
    """The first call for each order gets its answer, and every other call is paid."""
    left = dict(answers)
    return Mock(site, lambda exchange: left.pop(exchange.arguments["order"], Exchange.pay)(exchange))


def test_a_forgotten_session_is_renewed_once_for_all_calls_whatever_the_body(site):
    mock = Mock(site)
    serve(site, mock.declared())
    for number, mock.forgotten in enumerate(FORGOTTEN, start=1):
        mock.sessions.clear()
        run = submit(site, [pay(f"{number}{letter}") for letter in "abc"])
        assert results(run) == [f"paid {number}{letter}" for letter in "abc"]
        assert (ledger.count(), len(mock.requests("initialize"))) == (3 * number, 1 + number)
        assert not site.events(run, "aborted")


def test_a_server_that_crashes_on_a_forgotten_session_costs_one_call(site):
    mock = Mock(site)
    serve(site, mock.declared())
    mock.forgotten, mock.sessions = (500, "undefined is not an object"), {}
    site.reaches(submit(site, [pay("a")]), "uncertain")
    assert results(submit(site, [pay("b")])) == ["paid b"]
    assert ledger.order() == ["b"]


def test_a_server_that_forgets_every_session_is_not_asked_without_end(site):
    mock = Mock(site, status(404))
    serve(site, mock.declared(options={"pay": {"retry": Retry(1)}}))
    run = submit(site, [pay("a")])
    assert "HTTP 404" in site.reaches(run, "parked").steps[0].error
    assert len(mock.requests("tools/call")) == 3


def test_each_failure_is_judged_alone_while_another_call_is_open(site):
    mock = answering(site, MAY_HAVE_STARTED | REFUSED | NOT_YET)
    serve(site, mock.declared(options={"pay": PATIENT}))
    bystander = submit(site, [pay("bystander", gate="bank")])
    eventually(ledger.count)
    runs = {order: submit(site, [pay(order)]) for order in MAY_HAVE_STARTED | REFUSED | NOT_YET}
    for order in MAY_HAVE_STARTED:
        assert "ToolError" not in site.reaches(runs[order], "uncertain").steps[0].error
    for order in REFUSED:
        assert results(runs[order])[0].strip('"}').endswith("no"), order
    for order in NOT_YET:
        assert results(runs[order]) == [f"paid {order}"]
    ledger.open_gate("bank")
    assert results(bystander) == ["paid bystander"]
    assert sorted(ledger.order()) == [*NOT_YET, "bystander"]
    assert len(mock.requests("tools/call")) == 1 + len(runs) + len(NOT_YET)
    assert len(mock.requests("initialize")) == 1


def test_a_safe_tool_is_repeated_after_each_failure_that_leaves_doubt(site):
    serve(site, answering(site, MAY_HAVE_STARTED).declared(options={"pay": {"replay": "safe", **PATIENT}}))
    run = submit(site, [pay(order) for order in MAY_HAVE_STARTED])
    assert results(run) == [f"paid {order}" for order in MAY_HAVE_STARTED]


def test_retry_after_sets_the_wait(site):
    mock = answering(site, {"a": lambda exchange: exchange.send(429, "slow down", {"retry-after": "900"})})
    serve(site, mock.declared(options={"pay": PATIENT}))
    run = submit(site, [pay("a")])
    eventually(lambda: site.events(run, "aborted"))
    (step,) = run.info().steps
    assert (step.due - step.since).total_seconds() > 800


def test_a_stream_that_is_closed_on_purpose_is_resumed_and_the_call_is_not_sent_again(site):
    mock = Mock(site, lambda exchange: exchange.events(before="id: 7\nretry: 1\ndata:\n\n"))
    mock.on_resume = lambda exchange: exchange.events(mock.requests("tools/call")[0].reply(text("late")))
    serve(site, mock.declared())
    assert results(submit(site, [pay("a")])) == ["late"]
    assert len(mock.requests("tools/call")) == 1


def test_a_server_that_is_gone_when_a_stream_is_resumed_may_have_acted(site):
    def go_away(exchange):
        mock.shutdown()
        mock.socket.close()
        exchange.events(before="id: 7\nretry: 1\ndata:\n\n")

    mock = Mock(site, go_away)
    serve(site, mock.declared())
    site.reaches(submit(site, [pay("a")]), "uncertain")


def test_a_cancelled_call_is_cancelled_at_the_server_and_many_end_their_session(site, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_ABANDONED", 2)
    mock = Mock(site)
    site.stack.callback(ledger.open_gate, "never")
    serve(site, mock.declared(options={"pay": {"replay": "safe"}}))
    first, second = (submit(site, [pay(order, gate="never")]) for order in "ab")
    eventually(lambda: ledger.count() == 2)
    first.cancel()
    (notice,) = eventually(lambda: mock.requests("notifications/cancelled"))
    (call,) = (each for each in mock.requests("tools/call") if each.arguments["order"] == "a")
    assert notice.params["requestId"] == call.message["id"] and mock.sessions
    second.cancel()
    eventually(lambda: not mock.sessions)
    assert results(submit(site, [pay("c")])) == ["paid c"]


@pytest.mark.parametrize("send", [Exchange.result, lambda exchange, result: exchange.events(exchange.reply(result))])
def test_a_reply_past_the_limit_is_refused_and_a_large_one_is_not(site, monkeypatch, send):
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 2 << 20)
    serve(site, Mock(site, lambda exchange: send(exchange, text("x" * exchange.arguments["size"]))).declared())
    assert "xxxx" in results(submit(site, [pay("a", size=1_500_000)]))[0]
    (step,) = site.reaches(submit(site, [pay("b", size=3 << 20)]), "uncertain").steps
    assert "larger than 2 MiB" in step.error


def test_a_process_is_replaced_after_an_abandoned_call_only_if_it_is_hung(site, monkeypatch, caplog):
    serve(site, Shop(site, "python stdio").declared(options={"stall": {"replay": "safe"}}))

    def pay_after_stall(order, blocking):
        stalled = submit(site, [("shop_stall", {"blocking": blocking})])
        eventually(lambda: ledger.count("stalled") > ledger.count() / 2)
        stalled.cancel()
        site.reaches(stalled, "cancelled")
        assert results(submit(site, [pay(order)])) == [f"paid {order}"]

    monkeypatch.setattr(sessions, "_PING_SECONDS", 60)
    pay_after_stall("a", blocking=False)
    monkeypatch.setattr(sessions, "_PING_SECONDS", 0.5)
    pay_after_stall("b", blocking=True)
    *old, new = (entry["pid"] for entry in ledger.entries())
    assert old == [old[0]] * 3 and new != old[0]
    eventually(lambda: not psutil.pid_exists(old[0]))
    assert caplog.text.count("does not answer a ping") == 1
