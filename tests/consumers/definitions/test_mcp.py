import os
import socket
import subprocess
import sys

import pytest

from perdure import Agent, InvalidInput, MCPServer, Retry
from perdure.testing import Reply
from support import eventually, ledger
from support.server import die_with_parent, free_port

COMMAND = [sys.executable, "-m", "apps.mcp_tools"]


@pytest.fixture(autouse=True)
def real_stderr(monkeypatch):
    monkeypatch.setattr(sys, "stderr", sys.__stderr__)  # the SDK hands it to the server's process


def stdio(**options):
    return MCPServer(
        "shop", command=COMMAND, env={name: os.environ[name] for name in ("PYTHONPATH", "TEST_FOLDER")}, **options
    )


def http(site):
    port = free_port()
    process = subprocess.Popen([*COMMAND, str(port)], preexec_fn=die_with_parent)
    site.stack.callback(process.wait)
    site.stack.callback(process.kill)

    def listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listening)
    return MCPServer("shop", url=f"http://127.0.0.1:{port}/mcp", headers={"x-team": "test"})


def ask(site, server, *calls):
    model = site.model(lambda request: "|".join(request.results) or Reply(calls=calls))
    site.serve(agents=[Agent("a", "openai-chat:scripted", tools=[server])])
    return model, site.client.submit("a", "go")


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_servers_tools_are_steps(site, transport):
    server = stdio() if transport == "stdio" else http(site)
    model, run = ask(
        site, server, ("shop_add", {"a": 2, "b": 3}), ("shop_add", {"a": "x", "b": 1}), ("shop_refuse", {})
    )
    added, invalid, refused = run.result(60).split("|")
    assert added == "5" and "not valid" in invalid and "error" in refused.lower()
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Add two numbers."
    assert {e.details["replay"] for e in site.events(run, "intent") if "." in e.step} == {"never"}


def test_a_server_that_dies_mid_call_leaves_it_uncertain_and_is_started_again(site):
    _, run = ask(site, stdio(), ("shop_die_once", {}))
    (step,) = site.reaches(run, "uncertain").steps
    assert [entry["secret"] for entry in ledger.entries()] == [None]
    site.admin.resolve(step.id, "not_done")
    assert run.result(60) == "survived"


@pytest.mark.slow
def test_a_real_worker_repeats_a_tool_that_the_user_calls_safe(site, tmp_path):
    site.model(lambda request: "|".join(request.results) or Reply(calls=[("shop_die_once", {})]))
    (tmp_path / "with_mcp.py").write_text(
        "from perdure import Agent, App\nfrom test_mcp import SAFE, stdio\n"
        "app = App([Agent('a', 'openai-chat:scripted', tools=[stdio(tools=['die_once'], options=SAFE)])])"
    )
    site.start("worker", "with_mcp:app").wait_for_log("is ready")
    assert site.client.submit("a", "go").result(60) == "survived"


SAFE = {"die_once": {"replay": "safe", "retry": Retry(delay=0)}}


@pytest.mark.parametrize(
    ("server", "fix"),
    [
        (lambda: MCPServer("s", command=["no-such-program"]), "could not be listed"),
        (lambda: stdio(tools=["sub"]), "It has: add"),
        (lambda: MCPServer("s"), "either"),
    ],
    ids=range(3),
)
def test_a_bad_server_is_explained_when_the_worker_starts(memory, server, fix):
    with pytest.raises(InvalidInput, match=fix):
        ask(memory, server())
