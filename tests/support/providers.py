"""The rules by which providers refuse a conversation."""


def check_conversation(body):
    """Of a Chat Completions request: it opens and ends with the user's side, and calls pair up with results."""
    messages = [message for message in body["messages"] if message["role"] != "system"]
    assert messages[0]["role"] == "user" and messages[-1]["role"] in ("user", "tool"), messages
    unanswered = []
    for message in messages:
        if message["role"] == "tool":
            assert unanswered and message["tool_call_id"] == unanswered.pop(0), messages
        else:
            assert not unanswered and (message.get("content") or message.get("tool_calls")), messages
            unanswered = [call["id"] for call in message.get("tool_calls", ())]
    assert not unanswered, messages
