"""The servers of the official SDKs as processes, and an agent that makes the calls that its prompt lists."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

from perdure import Agent, MCPServer, Retry
from perdure.testing import Reply
from support import eventually, ledger
from support.server import die_with_parent
from support.site import TESTS

PROGRAMS = {
    "python": [sys.executable, "-m", "providers.mcp_servers.server"],
    "typescript": ["node", str(Path(TESTS).parent / ".venv-mcp" / "server.js")],  # `make test-providers` builds it
}
ON_HTTP = ["python sessions", "python stateless", "typescript sessions", "typescript stateless"]
KINDS = [*ON_HTTP, "python stdio", "typescript stdio"]
CHART = base64.b64encode(b"\x89PNG\r\n\x1a\n a chart").decode()
PATIENT = {"retry": Retry(1000, delay=0.02, max_delay=0.2)}


class Shop:
    """On stdio, the worker starts it."""

    def __init__(self, site, kind):
        language, self.mode = kind.split()
        self.command, self.process = [*PROGRAMS[language], self.mode], None
        self.env = {"CHART": CHART, **{name: os.environ[name] for name in ("PATH", "PYTHONPATH", "TEST_FOLDER")}}
        # Held, but not listened on, so that nothing else is given the port while the server is down.
        reserved = site.stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        self.port = reserved.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        site.stack.callback(lambda: self.process and self.kill())

    def start(self):
        if self.mode != "stdio":
            self.process = subprocess.Popen([*self.command, str(self.port)], env=self.env, preexec_fn=die_with_parent)
            eventually(self._listens)
        return self

    def kill(self):
        if self.mode == "stdio":
            for pid in {entry["pid"] for entry in ledger.entries()}:
                os.kill(pid, signal.SIGKILL)
        else:
            self.process.kill()
            self.process.wait()

    def declared(self, name="shop", **options):
        where = {"command": self.command, "env": self.env} if self.mode == "stdio" else {"url": self.url}
        return MCPServer(name, **where, **options)

    def _listens(self):
        assert self.process.poll() is None, f"{self.command} has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


def obedient(request):
    """Makes the prompt's calls, one response for each list of them, and answers with their results."""
    prompt, *rest = request.body["messages"]
    if left := json.loads(prompt["content"])[sum(message["role"] == "assistant" for message in rest) :]:
        return Reply(calls=[tuple(call) for call in left[0]])
    return json.dumps([message["content"] for message in rest if message["role"] == "tool"])


def clerk(*servers, name="clerk"):
    return Agent(name, "openai-chat:scripted", tools=servers)


def serve(site, *servers, **options):
    model = site.model(obedient)
    site.serve(agents=[clerk(*servers)], **options)
    return model


def submit(site, *turns, agent="clerk", **options):
    return site.client.submit(agent, json.dumps(turns), **options)


def results(run):
    return json.loads(run.result(90))


def pay(order, **more):
    return "shop_pay", {"order": order, **more}
