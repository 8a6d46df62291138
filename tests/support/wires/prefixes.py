"""What a provider's prompt cache compares between two requests."""

import json

_CONVERSATION = ("messages", "input", "contents")
_BEFORE_IT = ("system", "instructions", "systemInstruction", "tools", "toolConfig")


def prompt_of(request):
    """The tools, the instructions, and each block of each message, as JSON with its keys in the order sent.

    The cache's own marks are left out: the last one moves to the end of each request, and is no part of the prompt.
    """
    body = _unmarked(request.body)
    pieces = [{name: body.get(name) for name in _BEFORE_IT}]
    for message in next(body[name] for name in _CONVERSATION if name in body):
        key = "parts" if "parts" in message else "content"
        blocks = message.get(key)
        pieces += [message | {key: each} for each in blocks] if blocks and isinstance(blocks, list) else [message]
    return list(map(json.dumps, pieces))


def assert_extends(later, earlier):
    before, after = prompt_of(earlier), prompt_of(later)
    assert len(after) > len(before), "the request adds nothing"
    for was, now in zip(before, after, strict=False):
        assert now == was, f"{was} has become {now}"


def _unmarked(value):
    if isinstance(value, dict):
        return {name: _unmarked(each) for name, each in value.items() if name != "cache_control"}
    if isinstance(value, list):
        return [_unmarked(each) for each in value if not (isinstance(each, dict) and "cachePoint" in each)]
    return value
