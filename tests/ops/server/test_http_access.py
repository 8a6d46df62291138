"""Tokens, confinement, and the guards in front of the HTTP API."""

import json
import re
import socket
from pathlib import Path

import pytest

from perdure import InvalidInput
from perdure.ops.server import tokens
from perdure.ops.server.views import conversation, health, lists, tree
from support import eventually, ledger
from support.api import server_sent

FILE = Path("tokens.toml")
ADMIN = "an-admin-secret-of-some-length"


def token(name, role="operate", principal=None, agents=()):
    return tokens.add(FILE, name, role, principal, list(agents))


def routes(api, **values):
    for path, methods in api.ask("GET", "/openapi.json")["paths"].items():
        for method in methods:
            yield method.upper(), re.sub(r"{(\w+)}", lambda match: values.get(match[1], "x"), path)


def test_only_loopback_is_served_without_a_token(site):
    refused = site.cli("serve", "--host", "0.0.0.0", "--port", 0, code=1)
    assert "needs a token" in refused.err
    assert "16 or more" in site.cli("serve", "--port", 0, code=1, PERDURE_TOKEN="").err
    api = site.api()
    assert "ready on http://127.0.0.1:" in api.command.err
    assert "Choose another" in site.cli("serve", "--port", api.port, code=1).err


def test_every_route_needs_a_token_of_its_role(site):
    reader = site.cli("tokens", "add", "reader", "--role", "read").out.strip()
    producer = token("shop", "produce")
    api = site.api("--tokens", FILE, PERDURE_TOKEN=ADMIN)
    assert (reader not in FILE.read_text(), FILE.stat().st_mode & 0o777) == (True, 0o600)
    produced = ("/v1/runs", "/signals", "/cancel", "/answer", "/fork", "/schedules/x", "/chat/x", "/ag-ui/x")
    private = [route.path for module in (conversation, health, lists, tree) for route in module.router.routes]
    for method, path in [*routes(api), *(("GET", path) for path in private)]:
        for secret, allowed in [
            (None, False),
            ("wrong", False),
            (reader, method == "GET"),
            (producer, method == "GET" or path.endswith(produced)),
            (ADMIN, True),
        ]:
            headers = {"Authorization": f"Bearer {secret}"} if secret else {}
            status = api.request(method, path, headers=headers, params={"follow": False}).status_code
            refusal = 401 if secret in (None, "wrong") else 403
            assert status not in (401, 403, 500) if allowed or path == "/healthz" else status == refusal, (method, path)
    assert not any(secret in api.command.err for secret in (reader, producer, ADMIN))


def test_an_approval_records_the_token_and_the_person(site):
    secret = token("support-app")
    site.worker(app="desk")
    api, run = site.api("--tokens", FILE), site.client.enqueue("wire", {"cents": 5})
    (request,) = eventually(site.client.approvals)
    api.ask("POST", f"/v1/approvals/{request.id}/approve", {"by": "ann"}, token=secret)
    assert site.events(run, "decided")[0].data == {"by": "ann", "reason": None, "token": "support-app"}
    assert [(e.by, e.token) for e in run.events() if e.type == "approval_decided"] == [("ann", "support-app")]
    assert [(action.by, action.token) for action in site.admin.actions()] == [("ann", "support-app")]
    assert "by ann, with the token support-app" in site.cli("show", run.id).out


@pytest.mark.parametrize(
    "confines", [{"principal": "ann"}, {"agents": ["note", "family"]}], ids=["principal", "agents"]
)
def test_a_confined_token_reaches_nothing_of_others(site, confines):
    secret = token("confined", **confines)
    site.worker(app="desk")
    api = site.api("--tokens", FILE)
    tasks = [("wire", {"cents": 1}), ("flaky", {}), ("doubtful", {})]
    wire, flaky, doubtful = (site.client.enqueue(*task, session=f"bob {task[0]}", principal="bob") for task in tasks)
    site.client.session("nobody's").append("a private note")
    site.reaches(flaky, "parked"), site.reaches(doubtful, "uncertain")
    ids = {"approvals": eventually(site.client.approvals)[0].id, "uncertain": site.admin.uncertain()[0].id}
    before = [site.events(run) for run in (wire, flaky, doubtful)]

    lists = ("/v1/runs", "/v1/approvals", "/v1/parked", "/v1/uncertain", "/v1/questions", "/v1/schedules")
    for session in ("bob wire", "nobody's"):
        assert api.submit(403, secret, task="note", session=session)["error"]["code"] == "foreign_session"
        for method, path in routes(api, run_id=flaky.id, session_id=session, name="default", id="ID"):
            path = path.replace("ID", ids.get(path.split("/")[-3 if "ID" in path else 0], ""))
            body = {"signals": {"name": "go"}, "resolve": {"decision": "fail"}}.get(path.rpartition("/")[2])
            body = {"runs": [flaky.id]} if path.startswith("/v1/parked/") else body
            body = {"cron": "0 8 * * *", "task": "note", "session": session} if method == "PUT" else body
            body = {"value": "yes"} if path.endswith("/answer") else body
            # tests/ops/server/chat has the confines of the chat routes, which take bodies of their own.
            if path not in ("/healthz", *lists) and not path.startswith(("/v1/chat/", "/v1/ag-ui/")):
                path += "?path=a" * path.endswith("/file")
                response = api.request(method, path, json=body, headers={"Authorization": f"Bearer {secret}"})
                assert response.status_code in (403, 404), (method, path, response.text)
    for path in lists:
        assert api.every(path, token=secret) == []
    assert (
        api.every("/v1/runs", token=secret, principal="bob")
        == api.every("/v1/runs", token=secret, session="bob wire")
        == []
    )
    api.ask("GET", f"/dashboard/runs/{flaky.id}/timeline", status=404, token=secret)
    assert api.ask("POST", "/v1/parked/discard", {"all": True}, token=secret) == {"runs": []}
    assert [site.events(run) for run in (wire, flaky, doubtful)] == before

    own = api.submit(token=secret, task="family", arguments={"child": "flaky"}, session="ann's")
    (step,) = eventually(lambda: api.every("/v1/parked", token=secret))
    assert api.ask("GET", f"/v1/runs/{step['run_id']}", token=secret)["parent_id"] == own["id"]
    assert own["principal"] == confines.get("principal")
    ledger.open_gate("fixed")
    api.ask("POST", "/v1/parked/requeue", {"all": True}, token=secret)
    assert api.ask("GET", f"/v1/runs/{own['id']}", token=secret, wait=30)["result"] == "fixed"
    assert flaky.status() == "parked"
    api.ask("GET", "/v1/sessions/ann's/usage", token=secret)


def test_a_confined_token_cannot_widen_what_it_submits(site):
    ann, bob = (token(name, "produce", name, ["note"]) for name in ("ann", "bob"))
    api = site.api("--tokens", FILE)
    for wider in ({"task": "pay"}, {"principal": "bob"}, {"queue": "urgent"}, {"budget": {"tokens": 10**9}}):
        api.submit(403, ann, **{"task": "note"} | wider)
    trusted = site.client.enqueue("note", key="k")
    ids = [api.submit(token=secret, task="note", key="k")["id"] for secret in (ann, bob)]
    assert len({trusted.id, *ids}) == 3
    assert api.submit(200, ann, task="note", key="k")["id"] == ids[0]
    api.submit(403, bob, task="note", session=ids[0])


def test_a_stream_ends_when_its_token_is_revoked_or_another_agent_speaks(site):
    kept = token("kept", agents=["note"])
    text, revoked = FILE.read_text(), token("revoked")
    api = site.api("--tokens", FILE)
    site.client.enqueue("note", session="s")
    for secret, change in (
        (kept, lambda: site.client.enqueue("pay", session="s")),
        (revoked, lambda: FILE.write_text(text)),
    ):
        with api.stream("GET", "/v1/sessions/s/events", headers={"Authorization": f"Bearer {secret}"}) as response:
            stream = server_sent(response)
            assert next(stream)["data"]["name"] == "note"
            change()
            assert len(list(stream)) == (secret == revoked)
    api.ask("GET", "/v1/runs", status=401, token=revoked)

    FILE.write_text("[broken")
    eventually(lambda: api.ask("GET", "/v1/runs", token=kept) and "not valid TOML" in api.command.err)


def test_other_sites_and_hosts_are_refused(site):
    api = site.api("--allow-host", "Perdure.Example.com")
    for headers, code in [
        ({"Host": "evil.example"}, "foreign_host"),
        ({"Host": f"127.0.0.1.evil.example:{api.port}"}, "foreign_host"),
        ({"Host": "localhost@evil.example"}, "foreign_host"),
        ({"Host": "192.0.2.1"}, "foreign_host"),
        ({"Origin": "https://evil.example"}, "cross_site"),
        ({"Origin": "null"}, "cross_site"),
        ({"Origin": "http://127.0.0.1:1"}, "cross_site"),
        ({"Origin": "http://127.0.0.1"}, "cross_site"),
        ({"Sec-Fetch-Site": "cross-site"}, "cross_site"),
    ]:
        for method in ("GET", "POST", "OPTIONS"):
            assert api.ask(method, "/v1/runs", {"task": "t"}, status=403, headers=headers)["error"]["code"] == code
    assert site.client.pending() == []
    for headers in (
        {"Origin": api.url},
        {"Host": "[::1]:80"},
        {"Host": "perdure.example.com"},
        {"Origin": "https://perdure.example.com"},
    ):
        api.ask("POST", "/v1/runs", {"task": "t"}, status=201, headers=headers)
    page = api.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert (page.status_code, "frame-ancestors 'none'" in page.headers["content-security-policy"]) == (200, True)


@pytest.mark.parametrize(
    "start",
    [
        b"Content-Length: 1000000000\r\n\r\n{",
        b"Transfer-Encoding: chunked\r\n\r\n" + (b"200\r\n" + b" " * 512 + b"\r\n") * 3,
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_has_been_sent(site, start):
    api = site.api("--max-body", 1000)
    with socket.create_connection(("127.0.0.1", api.port), timeout=30) as line:
        line.sendall(b"POST /v1/runs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n" + start)
        head, _, body = line.makefile("rb").read().partition(b"\r\n\r\n")
    assert (head.split()[1], json.loads(body)["error"]["code"]) == (b"413", "too_large")
    api.submit(task="small")
    assert api.submit(413, task="sent whole", arguments={"a": "x" * 5_000_000})["error"]["code"] == "too_large"


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("", "holds no token"),
        ("[a", "not valid TOML"),
        ('a = "b"', "as a table"),
        ('[a]\nrole = "root"\nsha256 = "HASH"', "'read' or 'produce' or 'operate'"),
        ('[a]\nrole = "read"', "either sha256"),
        ('[a]\nrole = "read"\nsha256 = "hunter2"', "64 hexadecimal"),
        ('[a]\nrole = "read"\nsecret_env = "hunter2"', "Set its variable"),
        ('[a]\nrole = "read"\nsecret_env = "UNSET"', "Set UNSET"),
        ('[a]\nrole = "read"\nsha256 = "HASH"\nprinciple = "ann"', "no field 'principle'"),
        ('[a]\nrole = "read"\nsha256 = "HASH"\nagents = "support"', "pass a list"),
        ('[a]\nrole = "read"\nsha256 = "HASH"\n[b]\nrole = "operate"\nsha256 = "HASH"', "same secret as a"),
    ],
)
def test_a_bad_file_of_tokens_is_explained(text, fix):
    FILE.write_text(text.replace("HASH", "0" * 64))
    with pytest.raises(InvalidInput, match=fix) as refused:
        tokens.Tokens(FILE)
    assert "hunter2" not in str(refused.value)


def test_the_file_survives_an_editor_and_any_principal():
    principal = 'ann"\n[x]\nrole = "operate" \x7f \U0001f600'
    first = token("first", "read", principal)
    FILE.write_bytes(b"\xef\xbb\xbf" + FILE.read_bytes().replace(b"\n", b"\r\n"))
    second = token("second", agents=["a"])
    known = tokens.Tokens(FILE)
    assert (known.find(first).scope.principal, known.find(second).scope.names) == (principal, ("a",))
    with pytest.raises(InvalidInput, match="already has"):
        token("first")


def test_only_an_unconfined_token_is_shown_a_traceback(site):
    confined = token("confined", principal="bob")
    site.worker(app="desk")
    api = site.api("--tokens", FILE, PERDURE_TOKEN=ADMIN)
    run = site.client.enqueue("doubtful", principal="bob")
    site.reaches(run, "uncertain")
    line = "raise ConnectionError("
    for path in ("/v1/uncertain", "/v1/runs/ID", "/v1/runs/ID/journal", "/dashboard/runs/ID/timeline"):
        whole, cut = (str(api.ask("GET", path.replace("ID", run.id), token=each)) for each in (ADMIN, confined))
        assert line in whole and line not in cut and "502" in cut, path
    assert line not in str(api.ask("GET", "/v1/runs", token=confined))
    assert line in site.cli("show", run.id).out
