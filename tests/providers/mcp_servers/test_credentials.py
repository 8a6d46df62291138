"""`headers=` as a function of the context."""

import io
import logging

import pytest
from providers.mcp_servers.mock import Mock, rpc_error, text
from providers.mcp_servers.shops import PATIENT, Shop, pay, results, serve, submit

from perdure import InvalidInput, MCPServer, Retry, ToolError, Transient
from perdure.consumers.mcp import credentials, sessions
from support import eventually, ledger

SECRET = "k7Qw9zPx2"


def token_of(ctx):
    return {"Authorization": f"Bearer {SECRET}-{ctx.principal}"}


def stored(site):
    site.admin.export(exported := io.BytesIO(), all=True)
    written = b"".join(file.read_bytes() for file in site.server.folder.rglob("*.aof"))
    assert b"shop_pay" in written
    return (exported.getvalue() + written).decode(errors="replace")


@pytest.mark.parametrize("kind", ["python stateless", "typescript sessions"])
def test_each_call_has_its_own_users_credential_and_none_is_kept(site, kind, caplog):
    caplog.set_level(logging.DEBUG)
    model = serve(site, Shop(site, kind).start().declared(headers=token_of))
    users = ["ann", "bob", "eve"]
    runs = [submit(site, [pay(user, gate="bank")] * 2, [pay(user)], principal=user) for user in users]
    eventually(lambda: ledger.count() == 6)
    ledger.open_gate("bank")
    assert [results(run) for run in runs] == [[f"paid {user}"] * 3 for user in users]
    for user in users:
        assert [entry["authorization"] for entry in ledger.entries(user)] == [f"Bearer {SECRET}-{user}"] * 3
    assert SECRET not in stored(site) + caplog.text + str(model.requests)


def test_users_share_no_session_or_cookie_and_idle_sessions_are_ended(site, monkeypatch):
    monkeypatch.setattr(sessions, "MOST_IDLE", 2)
    mock = Mock(site, lambda each: each.send(200, each.reply(text("ok")), {"set-cookie": f"of={each.session}"}))

    async def headers(ctx):
        return token_of(ctx)

    serve(site, mock.declared(headers=headers))
    for user in ("ann", "bob", "ann", "eve"):
        results(submit(site, [pay(user)], principal=user))
    calls = [(each.session, each.headers["cookie"]) for each in mock.requests("tools/call")]
    assert calls == [("s1", None), ("s2", None), ("s1", "of=s1"), ("s3", None)]
    eventually(lambda: list(mock.sessions.values()) == [f"Bearer {SECRET}-ann", f"Bearer {SECRET}-eve"])


def test_a_credential_that_the_server_echoes_is_hidden(site, caplog):
    caplog.set_level(logging.DEBUG)
    echoes = {
        "result": lambda each, said: each.result(text(said) | {"structuredContent": {"you": said}}),
        "error result": lambda each, said: each.result(text(said) | {"isError": True}),
        "progress": lambda each, said: each.events(each.progress(said), each.reply(text(said))),
        "refusal": lambda each, said: each.send(403, said),
        "rpc": lambda each, said: each.send(400, rpc_error(-32602, said)),
        "crash": lambda each, said: each.send(500, said),
        "garbage": lambda each, said: each.send(200, f'{{"{said}'),
        "broken event": lambda each, said: each.events(before=f"data: {said}\n\n"),
    }
    user = "ann" * 50  # so that an error which quotes the token cuts it short
    mock = Mock(site, lambda each: echoes[each.arguments["order"]](each, each.headers["authorization"]))
    serve(site, mock.declared(headers=token_of))
    runs = [submit(site, [pay(order)], principal=user) for order in echoes]
    assert all("***" in results(run)[0] for run in runs[:5])
    for run in runs[5:]:
        site.reaches(run, "uncertain")
    assert SECRET not in stored(site) + caplog.text


def test_an_expired_credential_is_asked_for_again(site):
    tokens = iter(["for the list", "expired", "fresh"])
    mock = Mock(site, lambda each: each.pay() if each.headers["authorization"] == "fresh" else each.send(401))
    serve(site, mock.declared(headers=lambda ctx: {"Authorization": next(tokens)}, options={"pay": PATIENT}))
    assert results(submit(site, [pay("a")])) == ["paid a"]


def test_a_function_that_fails_sends_nothing_and_leaves_no_doubt(site, caplog):
    def headers(ctx):
        if ctx.principal == "unlinked":
            raise ToolError("Link your account first.")
        return {"lines": {"Authorization": f"{SECRET}\nX: y"}, "nothing": None}[ctx.principal]

    mock = Mock(site)
    serve(site, mock.declared(headers=headers, options={"pay": {"retry": Retry(1)}}))
    assert "Link your account first." in results(submit(site, [pay("a")], principal="unlinked"))[0]
    for user, why in {"lines": "one line of ASCII", "nothing": "must be a mapping", "other": "KeyError"}.items():
        assert why in site.reaches(submit(site, [pay("a")], principal=user), "parked").steps[0].error
    assert not mock.requests("tools/call")
    assert SECRET not in stored(site) + caplog.text


def test_a_redirect_takes_no_credential_to_another_origin(site):
    other = Mock(site)
    mock = Mock(site, lambda each: each.send(307, "", {"location": other.url}))
    serve(site, mock.declared(headers=token_of, options={"pay": {"retry": Retry(1)}}))
    (step,) = site.reaches(submit(site, [pay("a")], principal="ann"), "parked").steps
    assert "not followed" in step.error and not other.received


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"command": ["true"], "headers": token_of}, "has no headers="),
        ({"url": "http://127.0.0.1", "headers": lambda: {"a": "b"}}, "headers= of shop"),
        ({"url": "http://127.0.0.1", "headers": "Bearer x"}, "pass a mapping or a function"),
    ],
)
def test_wrong_headers_are_refused_where_they_are_declared(options, fix):
    with pytest.raises(InvalidInput, match=fix):
        MCPServer("shop", **options)


@pytest.mark.parametrize("give", [lambda headers: headers, lambda headers: lambda ctx: headers], ids=["fixed", "asked"])
def test_results_keep_public_headers_and_lose_credentials(site, give):
    headers = {"Authorization": f"Bearer {SECRET}", "X-Authenticated-User": "ann@example.com", "X-Region": "eu-west-1"}
    said = text(f"{SECRET} ann@example.com eu-west-1")
    mock = Mock(site, lambda each: each.result(said | {"isError": each.arguments["order"] == "bad"}))
    serve(site, mock.declared(headers=give(headers)))
    good, bad = results(submit(site, [pay("good"), pay("bad")]))
    assert good == "*** ann@example.com eu-west-1" and good in bad


@pytest.mark.parametrize(
    ("name", "value", "in_results", "in_errors"),
    [
        ("x-api-key", "open-sesame", True, True),
        ("x-auth-token", "open-sesame", True, True),
        ("x-session-id", "0b9f6c1e-52d7-4c0a-9a41-7e3d5f8a2c64", True, True),
        ("x-pass", "Zk3vQ8mW1xT7bN4r", False, True),
        ("x-session-id", "support-chat", False, False),
        ("x-author", "Ann Example", False, False),
        ("x-project-key", "UMBRELLAS", False, False),
    ],
)
def test_a_credential_is_known_by_its_name_or_its_looks(name, value, in_results, in_errors):
    assert (value in credentials.secrets_in({name: value})) == in_results
    assert (value in credentials.secrets_in({name: value}, suspect_all=True)) == in_errors


def test_only_cookies_that_are_credentials_are_hidden():
    found = credentials.secrets_in({"cookie": "zone=Europe/Paris; sid=open-sesame; x=Zk3vQ8mW1xT7bN4r"})
    assert {"open-sesame", "Zk3vQ8mW1xT7bN4r"} <= set(found) and "Europe/Paris" not in found


@pytest.mark.parametrize(("error", "sent"), [(Transient, "token"), (TimeoutError, "token"), (KeyError, None)])
def test_a_listing_waits_for_a_credential_that_may_come_and_warns_if_it_has_none(site, caplog, error, sent):
    errors = [error]

    def headers(ctx):
        if errors:
            raise errors.pop()
        return {"Authorization": "token"}

    mock = Mock(site)
    serve(site, mock.declared(headers=headers))
    assert results(submit(site, [pay("a")])) == ["paid a"]
    assert [each.headers["authorization"] for each in mock.requests("tools/list")] == [sent]
    assert ("listed without a credential" in caplog.text) == (sent is None)
