import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx2

from support.server import die_with_parent
from support.site import TESTS


def read_until(http, kind, after=None):
    seen, fields = [], {}
    with http.stream("GET", "/chats/trip/events", headers={"last-event-id": after} if after else {}) as response:
        for line in response.iter_lines():
            name, _, value = line.partition(": ")
            fields[name] = value
            if name == "data":
                seen.append((fields["event"], json.loads(value)))
                if fields["event"] == kind:
                    return seen, fields["id"]


def test_the_chat_streams_an_answer_and_a_plan_across_a_worker_kill(site):
    os.environ.update(PYTHONPATH=str(Path(TESTS).parent), PERDURE_URL=site.url)
    listener = site.stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    command = [sys.executable, "-m", "uvicorn", "examples.chat:web", "--fd", str(listener.fileno())]
    server = subprocess.Popen(command, pass_fds=[listener.fileno()], preexec_fn=die_with_parent)
    site.stack.callback(server.wait)
    site.stack.callback(server.kill)
    doomed = site.start("worker", "examples.chat:app", "--lease", 1, PAUSE="600")

    with httpx2.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60) as http:
        assert "EventSource" in http.get("/").text
        http.post("/chats/trip", json={"text": "Plan my trip", "key": "1"}).raise_for_status()
        before, cursor = read_until(http, "text")
        doomed.kill()
        site.start("worker", "examples.chat:app", PAUSE="0")
        after, _ = read_until(http, "ended", cursor)
        assert sorted(http.get("/chats/trip/plan").json()["steps"]) == ["Book a train", "Find a hotel"]
    assert [kind for kind, _ in before] == ["accepted", "document", "document", "text"]
    assert after[0][0] == "reset"
    assert "".join(event["text"] for kind, event in after if kind == "text") == "Here is a plan for your trip."
