"""Files in a result go through the archive, the API, the commands and the harnesses like all content."""

import json
import os

import pydantic_ai

from perdure import ToolCall
from perdure.harnesses import Harness, PydanticAI, Response
from perdure.state.common import encryption
from perdure.testing import Reply
from support import ledger
from support.charts import OTHER, PAINTER, RESULT, SHOWN, chart, nested, shown
from support.pictures import LARGE, SMALL, as_json, encoded
from support.stores import keys_with


def test_files_are_encrypted_archived_forked_exported_and_erased(archive, site, elsewhere, tmp_path):
    marks = [encoded(SMALL)[60:120], encoded(LARGE)[60:120]]

    def in_the_clear(place):
        return [mark for mark in marks if keys_with(place.raw, mark)]

    worker = site.serve(agents=[PAINTER])
    for session in ("first", "repeat"):
        site.client.submit("painter", "Draw.", session=session, principal="ann").result(30)
    worker.close()
    assert (shown(site, "first"), shown(site, "repeat"), ledger.count("chart")) == (SHOWN, SHOWN, 1)
    fork = site.client.session("first").fork().id
    site.client.session("appended").append(site.client.session("first").messages())
    sessions = ["first", "repeat", fork, "appended"]
    assert in_the_clear(site) == marks

    assert site.admin.archive(idle=0) == len(sessions)
    assert (in_the_clear(site), all(map(archive.holds, marks))) == ([], True)
    site.admin.export(tmp_path / "export", all=True)
    assert [shown(site, each) for each in sessions] == [SHOWN] * len(sessions)

    for session in ("first", "repeat", "appended"):
        site.admin.erase(session=session)
    assert (in_the_clear(site), any(map(archive.holds, marks))) == ([], False)

    os.environ["PERDURE_ENCRYPTION_KEYS"] = site.cli("encryption", "new-key").out.strip()
    del os.environ["PERDURE_ARCHIVE_URL"]
    encryption.load()
    elsewhere.cli("import", tmp_path / "export")
    assert (in_the_clear(elsewhere), [shown(elsewhere, each) for each in sessions]) == ([], [SHOWN] * len(sessions))


class Relay(Harness):
    """Answers with what its tool gave."""

    async def run(self, turn):
        async def request():
            return Response(calls=[ToolCall("1", "chart", {})])

        result = await turn.call((await turn.request(request)).calls[0])
        return {result.text: list(result.files)}


def test_the_api_the_events_and_the_commands_show_files(site):
    site.serve(agents=[PAINTER, Relay("relay", tools=[chart])], tasks=[nested])
    api, run = site.api(), site.client.submit("painter", "Draw.", session="s")
    task, relay = site.client.enqueue("nested"), site.client.submit("relay", "Go.")
    assert (run.result(30), task.result(30), relay.result(30)) == ("Seen.", RESULT, {"The charts:": [SMALL, LARGE]})

    files = [as_json(SMALL), as_json(LARGE)]
    assert api.every("/v1/sessions/s/messages")[2]["files"] == files
    assert api.ask("GET", f"/v1/runs/{relay.id}")["result"] == {"The charts:": files}
    assert site.cli("show", relay.id, "--json").json()["result"] == {"The charts:": files}

    labels = "The charts:\n[File 1: small.png, image/png, 140 bytes]\n[File 2: large.png, image/png, 40,278 bytes]"
    assert [event.result for event in run.events() if event.type == "tool_finished"] == [labels]
    fork = site.client.session("s").fork().id
    for text in (
        api.get(f"/v1/runs/{run.id}/events").text,
        api.get(f"/v1/sessions/{fork}/events?follow=false").text,
        api.get(f"/dashboard/runs/{relay.id}/timeline").text,
        site.cli("show", relay.id).out,
        site.cli("enqueue", "nested", "--wait").out,
    ):
        assert "large.png, image/png, 40,278 bytes]" in text and encoded(LARGE)[:200] not in text


def test_a_pydantic_ai_agent_is_shown_the_files_of_perdures_tools_and_of_its_own(site):
    def reply(request):
        return "Seen." if len(model.requests) > 1 else Reply(calls=[("chart", {}), ("own", {})])

    def own():
        return ["Its own:", pydantic_ai.BinaryContent(OTHER.data, media_type="image/png")]

    model = site.model(reply)
    site.serve(agents=[PydanticAI("a", pydantic_ai.Agent("openai-chat:scripted", tools=[own]), tools=[chart])])
    for _ in range(2):
        assert site.client.submit("a", "Draw.", session="s").result(30) == "Seen."
        sent = json.dumps(model.requests[-1].body)
        assert [f"data:image/png;base64,{encoded(each)}" in sent for each in (SMALL, LARGE, OTHER)] == [True] * 3
    assert shown(site, "s")[0] == SHOWN[0]
