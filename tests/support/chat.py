"""The chat protocols as plain HTTP."""

import json


def said(text, id="m1"):
    return {"id": id, "role": "user", "parts": [{"type": "text", "text": text}]}


def decided(request, approved=True):
    """The assistant's message, as the AI SDK sends it back with the user's reply."""
    part = {"type": "tool-refund", "toolCallId": request.rpartition(":")[0], "state": "approval-responded"}
    part["approval"] = {"id": request, "approved": approved}
    return {"id": request.partition(":")[0], "role": "assistant", "parts": [part]}


def chunks(response):
    assert response.status_code == 200, response.text
    lines = [line.removeprefix("data: ") for line in response.text.splitlines() if line.startswith("data: ")]
    return [json.loads(line) for line in lines if line != "[DONE]"]


def text_of(response):
    return "".join(each["delta"] for each in chunks(response) if each["type"] in ("text-delta", "TEXT_MESSAGE_CONTENT"))


def refusal(response):
    return response.status_code, response.json()["error"]["message"]
