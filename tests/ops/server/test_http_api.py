"""The HTTP API, on a real `perdure serve`."""

import base64
import signal
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

from support import eventually, ledger
from support.api import server_sent


@pytest.fixture
def api(site):
    site.start("worker", "apps.desk:app")
    return site.api()


def reaches(api, run, status):
    return eventually(lambda: (found := api.ask("GET", f"/v1/runs/{run['id']}"))["status"] == status and found)


def test_a_run_is_submitted_once_and_read_in_every_way(api):
    session, text = "a/b\n<c>?%/messages", "hello \u2028 \U0001f600"
    file = {"data": base64.b64encode(b"hi").decode(), "media_type": "text/plain"}
    run = api.submit(agent="parrot", prompt=text, session=session, key="k", metadata={"odd": "\ud800"})
    assert api.submit(200, agent="parrot", prompt=text, session=session, key="k")["id"] == run["id"]
    assert api.submit(409, agent="parrot", prompt="other", session=session, key="k")["error"]["code"] == "conflict"

    done = api.ask("GET", f"/v1/runs/{run['id']}", wait=30)
    assert (done["status"], done["result"], done["metadata"]) == ("done", text, {"odd": "\ud800"})
    journal = api.every(f"/v1/runs/{run['id']}/journal", limit=2)
    assert [entry["type"] for entry in journal].count("marker") == 3
    path = f"/v1/sessions/{quote(session, safe='')}"
    assert [m["role"] for m in api.every(f"{path}/messages", limit=3)] == ["user", "assistant", "tool", "assistant"]
    assert api.every(f"{path}/documents") == [{"name": "notes", "revision": 1, "version": 1, "value": {"last": text}}]
    assert api.ask("GET", f"{path}/usage") == done["usage"]

    api.submit(agent="parrot", prompt=["look", file], session="files")
    assert api.every("/v1/sessions/files/messages")[0]["files"] == [file | {"name": None}]
    assert api.ask("POST", "/v1/runs", {"task": "note"}, status=201, wait=30)["result"] == "note 1"


def test_events_go_on_from_the_last_id_across_a_restart(site, api):
    run = api.submit(task="listen")
    path = f"/v1/runs/{run['id']}/events"
    with api.stream("GET", path) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        stream = server_sent(response)
        first = [next(stream), next(stream)]
        api.command.signal(signal.SIGTERM)
        first += stream
    assert (api.command.wait().code, "Traceback" in api.command.err) == (0, False)

    api = site.api()
    with api.stream("GET", path, headers={"Last-Event-ID": first[-1]["id"]}) as response:
        sent = [
            api.ask(
                "POST", f"/v1/runs/{run['id']}/signals", {"name": "go", "payload": 7}, headers={"Idempotency-Key": "s"}
            )
            for _ in "12"
        ]
        rest = list(server_sent(response))
    assert sent == [{"changed": True}, {"changed": False}]
    assert [event["id"] for event in first + rest] == [event.cursor for event in site.client.run(run["id"]).events()]
    assert (rest[-1]["event"], rest[-1]["data"]["status"], rest[-2]["data"]["result"]) == ("ended", "done", 7)
    assert api.get(path, headers={"Last-Event-ID": rest[-1]["id"]}).status_code == 204
    assert "not a cursor" in api.ask("GET", path, status=422, after="nonsense")["error"]["message"]


def test_a_session_is_streamed_and_signalled(api):
    with api.stream("GET", "/v1/sessions/s/events") as response:
        api.ask("POST", "/v1/sessions/s/signals", {"name": "go", "payload": "early"})
        api.submit(task="listen", session="s")
        finished = next(event for event in server_sent(response) if event["event"] == "tool_finished")
    assert finished["data"]["result"] == "early"


def test_operators_settle_everything_and_each_act_is_logged(site, api):
    wires = [api.submit(task="wire", arguments={"cents": cents}) for cents in (1, 2)]
    flaky = [api.submit(task="flaky", arguments={"label": str(n)}) for n in range(4)]
    doubtful, listening, failing = (api.submit(task=task) for task in ("doubtful", "listen", "fail"))
    eventually(lambda: [api.ask("GET", "/v1/status")[n] for n in ("approvals", "parked", "uncertain")] == [2, 4, 1])
    reaches(api, failing, "failed")
    ledger.open_gate("fixed")

    requests = sorted(api.every("/v1/approvals", limit=1), key=lambda request: request["arguments"]["cents"])
    api.ask("POST", f"/v1/approvals/{requests[0]['id']}/approve", {"by": "ann"})
    assert "by ann" in api.ask("POST", f"/v1/approvals/{requests[0]['id']}/deny", status=409)["error"]["message"]
    api.ask("POST", f"/v1/approvals/{requests[1]['id']}/deny", {"reason": "too much"})

    (group,) = api.every("/v1/parked/groups")
    assert (group["cause"], group["name"], group["count"]) == ("exhausted", "flaky", 4)
    assert {step["run_id"] for step in api.every("/v1/parked", limit=3)} == {run["id"] for run in flaky}
    assert [step["arguments"] for step in api.every("/v1/parked", error="away 2", limit=1)] == [{"label": "2"}]
    api.ask("POST", "/v1/parked/requeue", {}, status=422)
    assert api.ask("POST", "/v1/parked/discard", {"runs": [flaky[0]["id"]]}) == {"runs": [flaky[0]["id"]]}
    assert len(api.ask("POST", "/v1/parked/requeue", {"group": group["id"], "by": "bo"})["runs"]) == 3

    (call,) = api.every("/v1/uncertain")
    api.ask("POST", f"/v1/uncertain/{call['id']}/resolve", {"decision": "done", "result": "found"})
    assert api.ask("POST", f"/v1/runs/{listening['id']}/cancel") == {"changed": True}
    api.ask("POST", f"/v1/runs/{failing['id']}/retry")

    ends = ["done", "failed", "failed", "done", "done", "done", "done", "cancelled", "done"]
    for run, status in zip([*wires, *flaky, doubtful, listening, failing], ends, strict=True):
        reaches(api, run, status)
    assert (ledger.count("wire"), ledger.count("doubtful")) == (1, 1)
    logged = [(each["action"], each["count"], each["by"]) for each in api.every("/v1/actions", limit=2)]
    assert logged == [
        ("retry", 1, None),
        ("cancel", 1, None),
        ("resolve_done", 1, None),
        ("requeue", 3, "bo"),
        ("discard", 1, None),
        ("deny", 1, None),
        ("approve", 1, "ann"),
    ]
    assert "requeue 3 runs" in api.command.err


def test_queues_and_workers(api):
    (worker,) = eventually(lambda: api.every("/v1/workers"))
    assert worker["queues"] == ["default"]
    assert api.ask("POST", "/v1/queues/default/pause") == {"changed": True}
    run = api.submit(task="note")
    assert "is paused" in run["waits_for"]
    assert [(queue["name"], queue["paused"], queue["queued"]) for queue in api.every("/v1/queues")] == [
        ("default", True, 1)
    ]
    assert api.ask("GET", "/v1/queues/default")["demand"] == 0
    api.ask("POST", "/v1/queues/default/resume")
    reaches(api, run, "done")
    assert "The queues are: default" in api.ask("POST", "/v1/queues/defualt/pause", status=404)["error"]["message"]


def test_bad_requests_are_explained_and_store_nothing(site):
    api, json = site.api(), {"Content-Type": "application/json"}
    for body, fix in [
        ({"agent": "a"}, "Give either agent and prompt"),
        ({"agent": "a", "prompt": "p", "task": "t"}, "Give either"),
        ({"task": "t", "sesion": "s"}, "sesion"),
        ({"task": "no spaces"}, "letters, digits"),
        ({"task": "t", "delay": -1}, "0 seconds or more"),
        ({"task": "t", "delay": True}, "delay"),
        ({"task": "t", "at": "2030-01-01T00:00"}, "timezone"),
        ({"task": "t", "budget": {"tokens": 0}}, "tokens"),
        ({"agent": "a", "prompt": [{"data": "!", "media_type": "a/b"}]}, "not base64"),
        ([], "JSON object"),
    ]:
        assert fix in api.ask("POST", "/v1/runs", body, status=422)["error"]["message"]
    assert "empty" in api.submit(422, task="t", key="")["error"]["message"]
    for content, fix in [
        (b"{", "not JSON"),
        (b"\xff\xff\xff", "not JSON"),
        (b"[" * 200_000, "nested too deeply"),
        (b'{"task": "t", "arguments": {"a": %s}}' % (b"[" * 150 + b"]" * 150), "100 levels"),
        (b'{"task": "t", "delay": NaN}', "delay"),
        (b'{"task": "t", "arguments": {"a": %s}}' % (b"9" * 5000), "not JSON"),
    ]:
        response = api.post("/v1/runs", content=content, headers=json)
        assert (response.status_code in (400, 422), fix in response.text) == (True, True), response.text
    assert "Content-Type" in api.post("/v1/runs", content=b'{"task": "t"}', headers={"Content-Type": "text/plain"}).text
    for path in ("/v1/runs", "/v1/parked", "/v1/actions", "/v1/queues"):
        assert "cursor" in api.ask("GET", path, status=422, cursor="x")["error"]["message"]
    for path in ("/v1/runs/nope", f"/v1/runs/run_{'0' * 20}/events", "/nope", "/assets/x/..%2Fpages.py"):
        assert api.ask("GET", path, status=404)["error"]["code"] == "not_found"
    assert api.every("/v1/runs") == []


def test_one_key_from_many_requests_at_once_is_one_run(site):
    api = site.api()
    with ThreadPoolExecutor(10) as threads:
        replies = list(
            threads.map(lambda _: api.post("/v1/runs", json={"task": "t"}, headers={"Idempotency-Key": "k"}), range(20))
        )
    assert sorted(reply.status_code for reply in replies) == [200] * 19 + [201]
    assert {reply.headers["location"] for reply in replies} == {f"/v1/runs/{site.client.pending()[0].id}"}


def test_the_server_outlives_redis_and_says_that_it_is_away(site):
    api = site.api()
    assert (api.ask("GET", "/healthz"), api.metrics()["redis_up"]) == ({"status": "ok"}, 1)
    site.server.kill()
    with ThreadPoolExecutor() as threads:
        health = threads.submit(api.ask, "GET", "/healthz", status=503)
        assert api.metrics() == {"redis_up": 0}
        health.result()
    site.server.start()
    assert eventually(lambda: api.metrics()["redis_up"])
    site.raw.config_set("maxmemory", 1)
    assert api.submit(507, task="t")["error"]["code"] == "store_full"
    site.raw.config_set("maxmemory", 0)


def test_a_server_whose_redis_never_answered_gives_503(site):
    site.server.kill()
    api = site.api()
    response = api.post("/v1/runs", json={"task": "t"})
    assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    site.server.start()
