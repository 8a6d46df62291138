"""Declaring fx, the requests that its gateway passes on, and the session that is stored. None needs the program."""

import json
import sys

import httpx2
import pytest

from perdure import InvalidInput
from perdure.consumers.harnesses.programs.fx.session import compacted
from perdure.consumers.harnesses.programs.wire_ai_sdk import MCP_STAND_IN, AiSdk
from perdure.consumers.harnesses.programs.wires import Reply as Parts
from perdure.harnesses import Fx, Pi
from perdure.testing import Reply, ScriptedModel

WIRE = AiSdk()
USER = {"role": "user", "content": [{"type": "text", "text": "Go."}]}
FOLDER = ".fx/sessions/1-a/"


def test_fx_takes_only_the_models_of_the_ai_gateway_and_no_other_program_does():
    assert (Fx("coder").model_name, Fx("coder", "vercel:acme/big").model_name) == ("", "acme/big")
    with pytest.raises(InvalidInput, match="Fx takes 'vercel:NAME'"):
        Fx("coder", "openai:big")
    with pytest.raises(InvalidInput, match="Pi takes 'anthropic:NAME'"):
        Pi("coder", "vercel:acme/big")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"program": "no-such-fx"}, "Install vercel-labs/fx, or pass program="),
        ({"api_key": None}, "Set AI_GATEWAY_API_KEY"),
        ({"home": {".fx/mcp.json": "{"}}, "mcp.json in home= of coder is not valid JSON"),
        ({"home": {".fx/settings.json": '{"provider": "codex"}'}}, "Remove its 'provider'"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run(options, said):
    with pytest.raises(InvalidInput, match=said):
        Fx("coder", **{"program": sys.executable, "api_key": "dummy"} | options)._check()


def test_the_scripted_model_answers_whole_and_in_any_case_of_a_models_name():
    with ScriptedModel([Reply("Working.", [("look", {"at": 1})], "Hm.")]) as model:
        url, headers = model.env["AI_GATEWAY_BASE_URL"] + WIRE.path, {"AI-Language-Model-Id": "acme/Big"}
        answer = httpx2.post(url, json={"prompt": [USER]}, headers=headers).json()
    assert [part.get("text") or part["input"] for part in answer["content"]] == ["Hm.", "Working.", '{"at": 1}']
    assert (answer["finishReason"]["unified"], model.requests[0].body["model"]) == ("tool-calls", "acme/Big")


@pytest.mark.parametrize(("cost", "taken"), [("0.5", 0.5), (None, None), ("NaN", None), ("-1", None), ({}, None)])
def test_only_a_real_price_is_taken_as_the_cost(cost, taken):
    ending = {"finishReason": {"unified": "stop"}, "providerMetadata": {"gateway": {"cost": cost}}}
    WIRE.take(reply := Parts(), {"type": "finish", **ending}, print)
    assert WIRE.tokens(reply).get("cost") == taken


def restored(call):
    result = {"type": "tool-result", "toolCallId": "a", "toolName": MCP_STAND_IN, "output": {"value": "Seen."}}
    said = {
        "role": "assistant",
        "content": [{"type": "text", "text": " "}, call | {"input": json.loads(call["input"])}],
    }
    body = WIRE.restore({"prompt": [USER, said, {"role": "tool", "content": [result]}]}, {}, offline=False)
    (_, (call,), (result,)) = (message["content"] for message in body["prompt"])
    assert result["toolName"] == call["toolName"]
    return call["toolName"], call["input"]


def test_a_recorded_call_goes_back_repaired_and_only_under_its_own_id():
    def standing_in(call_id):
        original = {"type": "tool-call", "toolCallId": call_id, "toolName": "no such", "input": '{"a": '}
        return WIRE.as_call_of({"toolCallId": "a"}, MCP_STAND_IN, {"original": json.dumps(original)})

    assert restored(standing_in("a")) == ("no_such", {"INVALID_JSON": '{"a": '})
    assert restored(standing_in("another"))[0] == MCP_STAND_IN


def session(*kinds, version=1):
    head = {"schema_version": version, "log_generation": "g"}
    events = [
        head | {"seq": n, "event_id": f"e{n}", "timestamp_ms": 1, "kind": kind} for n, kind in enumerate(kinds, 1)
    ]
    log = "".join(json.dumps(each, separators=(",", ":")) + "\n" for each in events).encode()
    files = {"events.jsonl": log, "commit.g.json": b"{}", "checkpoint.json": b"{}", "tool-results/a.txt": b"a"}
    return {FOLDER + name: data for name, data in files.items()}


def test_only_the_last_checkpoint_of_an_unfinished_turn_is_stored():
    checkpoint, usage = "recovery_checkpoint_set", "usage_checkpointed"
    files = session("session_started", checkpoint, "history_turn_committed", checkpoint, usage, checkpoint, usage)
    stored = compacted(files | {".fx/sessions/2-b/events.jsonl": b"", ".fx/memories.json": b"[]"})
    log = stored.pop(FOLDER + "events.jsonl")
    assert [(each["seq"], each["event_id"]) for each in map(json.loads, log.splitlines())] == [
        (1, "e1"), (2, "e3"), (3, "e6"),
    ]  # fmt: skip
    end = {"through_seq": 3, "through_event_id": "e6", "through_event_log_bytes": len(log)}
    assert json.loads(stored.pop(FOLDER + "commit.g.json")) == end
    assert stored == {FOLDER + "tool-results/a.txt": b"a", ".fx/memories.json": b"[]"}


def test_a_log_of_another_version_is_stored_whole():
    files = session("session_started", "usage_checkpointed", version=2)
    assert compacted(files) == files
