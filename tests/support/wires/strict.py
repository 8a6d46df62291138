"""The rules by which each provider refuses a conversation. They share no code with perdure's repair.

    WireServer(wire, script, validator=strict(wire))

Where a provider's models or compatible servers differ, the rule is that of the strictest.
"""

import base64
import json
import re
from functools import partial
from itertools import groupby, pairwise

from support.wires.clients import WIRES

_NAME = r"[a-zA-Z0-9_-]{1,64}"
_MISTRAL_ID = r"[a-zA-Z0-9]{9}"
_IMAGES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "gif": b"GIF8", "webp": b"RIFF"}
_ITEM_PREFIXES = {"reasoning": "rs", "function_call": "fc", "message": "msg"}
_GOOGLE_TYPES = ("text/plain", "audio/", "video/", "image/tiff")  # the last only on Vertex AI
_MOST_CACHE_MARKS = 4
_CLAUDE = {"anthropic", "bedrock"}  # each verifies the other's signatures


def signature(wire):
    """A signature that the other wires refuse."""
    return f"signed-by-{wire}."


def strict(wire, reasoning_of=None):
    """`reasoning_of` maps the id of an item of the Responses API to that of the reasoning that came with it."""
    rules = partial(_responses, reasoning_of=reasoning_of) if wire == "openai-responses" else _RULES[wire]

    def validate(body):
        text = json.dumps(body, ensure_ascii=False)
        need(not re.search("[\ud800-\udfff]", text), "a lone surrogate")
        need(_is_finite(body), "a number that JSON does not have")
        for other in set(WIRES) - (_CLAUDE if wire in _CLAUDE else {wire}):
            forms = signature(other), base64.b64encode(signature(other).encode()).decode()
            need(not any(form in text for form in forms), f"a signature of {other}")
        rules(body)

    return validate


def need(condition, problem):
    if not condition:
        raise AssertionError(f"invalid conversation: {problem}")


def _is_finite(value):
    try:
        return bool(json.dumps(value, allow_nan=False))
    except ValueError:
        return False


def _said(text):
    need(isinstance(text, str) and text.strip(), "a blank text")


def _calls(calls, id_pattern):
    """Each is an id, a name and the arguments."""
    need(len({id for id, _, _ in calls}) == len(calls), "two calls with one id")
    for id, name, arguments in calls:
        need(re.fullmatch(id_pattern, id), f"the call id {id!r}")
        need(re.fullmatch(_NAME, name), f"the tool name {name!r}")
        need(isinstance(arguments, dict) and _is_finite(arguments), "arguments that are no JSON object")


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except (ValueError, TypeError):
        return None


def _attached(media_type, data, others=()):
    kind, _, subtype = media_type.partition("/")
    data = base64.b64decode(data.replace("-", "+").replace("_", "/"))
    need(data, "an attachment with no data")
    if kind == "image" and media_type not in others:
        need(subtype in _IMAGES and data.startswith(_IMAGES[subtype]), f"an attachment that is no {subtype}")
    elif subtype == "pdf":
        need(data.startswith(b"%PDF"), "an attachment that is not what its type says")
    else:
        need(media_type.startswith(others), "an attachment of an unsupported type")


def _data_url(url, others=()):
    _attached(*url.removeprefix("data:").split(";base64,"), others)


def _chat_content(content, kinds):
    need(content, "a message with no content")
    for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        need(part["type"] in kinds, f"a part of the type {part['type']}")
        if part["type"] == "text":
            _said(part["text"])
        elif part["type"] == "image_url":
            _data_url(part["image_url"]["url"])
        elif part["type"] == "file":
            _data_url(part["file"]["file_data"])


def _chat(body, ids=r".{1,40}", kinds=("text", "image_url", "file", "input_audio"), most_images=500):
    messages = [each for each in body["messages"] if each["role"] not in ("system", "developer")]
    need(messages[0]["role"] == "user", "the first message is not the user's")
    need(messages[-1]["role"] != "assistant", "the last message is the assistant's")
    calls, waiting = [], []
    for message in messages:
        content = message.get("content")
        if message["role"] == "tool":
            need(message["tool_call_id"] in waiting, "a result with no call")
            waiting.remove(message["tool_call_id"])
            _chat_content(content, ["text"])
            continue
        need(not waiting, "a call with no result")
        if message["role"] == "user":
            _chat_content(content, kinds)
            continue
        made = message.get("tool_calls") or []
        if content or not made:
            _chat_content(content, ["text", "thinking"])
            need(made or isinstance(content, str) or any(p["type"] == "text" for p in content), "only thinking")
        calls += [(each["id"], each["function"]["name"], _parsed(each["function"]["arguments"])) for each in made]
        waiting = [each["id"] for each in made]
    need(not waiting, "a call with no result")
    _calls(calls, ids)
    need(json.dumps(messages).count('"type": "image_url"') <= most_images, "too many attachments")
    return [each["role"] for each in messages]


def _openai_chat(body):
    """Mistral's open models keep their own template behind any server."""
    if "mistral" not in body["model"]:
        return _chat(body)
    for pair in pairwise(_chat(body, _MISTRAL_ID)):
        need(pair not in (("tool", "user"), ("user", "user"), ("assistant", "assistant")), f"the roles {pair}")


def _groq(body):
    _chat(body, kinds=("text", "image_url"), most_images=5)
    need(not any("reasoning_content" in each for each in body["messages"]), "an unknown property")


def _mistral(body):
    for pair in pairwise(_chat(body, _MISTRAL_ID, ("text", "image_url", "document_url"), most_images=8)):
        need(pair not in (("tool", "user"), ("assistant", "assistant")), f"the roles {pair}")


def _responses_content(content):
    need(content, "a message with no content")
    for part in [{"text": content}] if isinstance(content, str) else content:
        if "text" in part:
            _said(part["text"])
        else:
            _data_url(part.get("image_url") or part["file_data"], ("text/", "application/vnd.", "application/msword"))


def _responses(body, reasoning_of):
    items = [each for each in body["input"] if each.get("role") not in ("system", "developer")]
    ids = [each["id"] for each in items if each.get("id")]
    need(len(set(ids)) == len(ids), "two items with one id")
    need(items[-1].get("role") == "user" or "output" in items[-1], "the last item is the assistant's")
    calls, waiting = [], []
    for item, following in pairwise([*items, {"role": "user"}]):
        kind = item.get("type", "message")
        if id := item.get("id"):
            need(len(id) <= 64 and id.startswith(_ITEM_PREFIXES.get(kind, "")), f"the item id {id!r}")
            need((reasoning_of or {}).get(id, id) in ids, "an item without its reasoning")
        if kind == "reasoning":
            need(following.get("id") and following.get("role") != "user", "reasoning without its following item")
        elif kind == "function_call":
            calls.append((item["call_id"], item["name"], _parsed(item["arguments"])))
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            need(item["call_id"] in waiting, "a result with no call")
            waiting.remove(item["call_id"])
            _responses_content(item["output"])
        elif kind == "message":
            need(item["role"] != "user" or not waiting, "a call with no result")
            _responses_content(item["content"])
    need(not waiting, "a call with no result")
    _calls(calls, r".{1,64}")


def _anthropic_blocks(blocks):
    for block in blocks:
        if block["type"] == "text":
            _said(block["text"])
        elif block["type"] in ("image", "document") and block["source"]["type"] == "base64":
            _attached(block["source"]["media_type"], block["source"]["data"])
        elif block["type"] == "thinking":
            need(block.get("signature") and "cache_control" not in block, "thinking that cannot be verified")
        elif block["type"] == "tool_result":
            content = _as_blocks(block["content"])
            need(not block.get("is_error") or {each["type"] for each in content} == {"text"}, "an error with no text")
            _anthropic_blocks(content)


def _as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _anthropic(body):
    """It joins neighbours of one role, and takes a last message of the assistant's as one to go on with."""
    need(all(each["content"] for each in body["messages"]), "a message with no content")
    need(body["messages"][0]["role"] == "user", "the first message is not the user's")
    messages = [each for each in body["messages"] if each["role"] != "system"]
    turns = [
        (role, [block for each in group for block in _as_blocks(each["content"])])
        for role, group in groupby(messages, lambda each: each["role"])
    ]
    calls, waiting, on_server, opening = [], [], set(), None
    for role, blocks in turns:
        _anthropic_blocks(blocks)
        kinds = [each["type"] for each in blocks]
        if role == "user":
            results = [each["tool_use_id"] for each in blocks if each["type"] == "tool_result"]
            need(sorted(results) == sorted(waiting), "calls and results do not pair up")
            need(set(kinds[: len(results)]) <= {"tool_result"}, "results do not come first")
            if len(results) < len(blocks):
                need(not on_server, "a server tool's call with no result")
                opening = None
            waiting = []
            continue
        need(not kinds[-1].endswith("thinking"), "a response that ends with thinking")
        opening = opening or kinds[0]
        for block in blocks:
            if block["type"] == "tool_use":
                calls.append((block["id"], block["name"], block["input"]))
                waiting.append(block["id"])
            elif block["type"] == "server_tool_use":
                on_server.add(block["id"])
            elif block["type"].endswith("_tool_result"):
                need(block["tool_use_id"] in on_server, "a server tool's result with no call")
                on_server.remove(block["tool_use_id"])
    need(not waiting, "a call with no result")
    _calls(calls, r"[a-zA-Z0-9_-]+")
    need(body.get("tools") or not calls, "calls, and no tools")
    role, (*_, last) = turns[-1]
    need(role == "user" or not last.get("text", "")[-1:].isspace(), "the last response ends with white space")
    if body.get("thinking", {}).get("type") == "enabled" and role == "user" and opening:
        need(opening.endswith("thinking"), "the current turn does not begin with thinking")
    need(json.dumps(body).count('"cache_control": {') <= _MOST_CACHE_MARKS, "too many cache marks")


def _google_parts(parts):
    for part in parts:
        if blob := part.get("inlineData") or part.get("inline_data"):
            _attached(blob.get("mimeType") or blob["mime_type"], blob["data"], _GOOGLE_TYPES)
        elif "functionResponse" in part:
            _google_parts(part["functionResponse"].get("parts", ()))
        elif part.get("thought"):
            need(part.get("text") or part.get("thoughtSignature"), "a blank text")
        elif "text" in part and not part.get("thoughtSignature"):
            _said(part["text"])


def _google(body):
    contents, calls, waiting = body["contents"], [], []
    need(contents[0]["role"] == contents[-1]["role"] == "user", "the first or the last turn is not the user's")
    for before, content in pairwise([{"role": None}, *contents]):
        need(content.get("parts"), "a message with no content")
        need(not before["role"] == content["role"] == "model", "two turns of the model in a row")
        _google_parts(content["parts"])
        results = [each["functionResponse"]["name"] for each in content["parts"] if "functionResponse" in each]
        need(results == waiting, "calls and results do not pair up")
        made = [each for each in content["parts"] if "functionCall" in each]
        need(not made or made[0].get("thoughtSignature"), "a call with no signature")
        calls += [(call["id"], call["name"], call["args"]) for call in (each["functionCall"] for each in made)]
        waiting = [each["functionCall"]["name"] for each in made]
    _calls(calls, r".+")


def _bedrock_blocks(blocks):
    """Returns them with those inside results."""
    need(any("cachePoint" not in each for each in blocks), "a message with no content")
    inner = []
    for block in blocks:
        if "text" in block:
            _said(block["text"])
        elif image := block.get("image"):
            _attached(f"image/{image['format']}", image["source"]["bytes"])
        elif (document := block.get("document")) and document["format"] == "pdf":
            _attached("application/pdf", document["source"]["bytes"])
        elif thought := block.get("reasoningContent", {}).get("reasoningText"):
            need(thought.get("signature"), "thinking that cannot be verified")
        elif result := block.get("toolResult"):
            inner += _bedrock_blocks(result["content"])
            need(
                result.get("status") != "error" or all("text" in e for e in result["content"]), "an error with no text"
            )
    return [*blocks, *inner]


def _bedrock(body):
    messages, calls, waiting, everything = body["messages"], [], [], []
    roles = [each["role"] for each in messages]
    need(roles == ["user", "assistant"] * (len(roles) // 2) + ["user"], "the roles do not alternate")
    for message in messages:
        blocks = message["content"]
        everything += _bedrock_blocks(blocks)
        kinds = [kind for each in blocks for kind in each if kind != "cachePoint"]
        results = [each["toolResult"]["toolUseId"] for each in blocks if "toolResult" in each]
        need(sorted(results) == sorted(waiting), "calls and results do not pair up")
        need(set(kinds[: len(results)]) <= {"toolResult"}, "results do not come first")
        need("document" not in kinds or "text" in kinds, "an attachment with no text beside it")
        need(("toolUse", "text") not in pairwise(kinds), "text after a call")
        need(kinds[-1] != "reasoningContent", "a response that ends with thinking")
        made = [each["toolUse"] for each in blocks if "toolUse" in each]
        calls += [(each["toolUseId"], each["name"], each["input"]) for each in made]
        waiting = [each["toolUseId"] for each in made]
    _calls(calls, _NAME)
    need("toolConfig" in body or not calls, "calls, and no tools")
    names = [each["document"]["name"] for each in everything if "document" in each]
    need(len(set(names)) == len(names) <= 5 and sum("image" in e for e in everything) <= 20, "too many attachments")
    need(json.dumps(body).count('"cachePoint": {') <= _MOST_CACHE_MARKS, "too many cache marks")


_RULES = {
    "openai-chat": _openai_chat,
    "anthropic": _anthropic,
    "google": _google,
    "bedrock": _bedrock,
    "groq": _groq,
    "mistral": _mistral,
}
