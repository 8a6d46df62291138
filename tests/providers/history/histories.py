"""Generated histories, as they lie in a journal: whatever a model of any provider, a tool or a user might have said."""

import base64
import random
import struct
from itertools import count

from perdure import File
from perdure.state.model import prompts
from perdure.state.model.exchanges import CallResult, Exchange, Turn
from support.wires import MODEL_NAMES, WIRES
from support.wires.strict import signature


def png(side):
    return b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, side)


TEXTS = ["Plain words.", "More words. ", "", " ", "\n\n", "half a pair \ud83d", "nul \0", "<think>", "é😀"]
NAMES = ["look", "look", "look", "", "multi_tool_use.parallel", "look<|channel|>x", "é" * 80]
IDS = ["call_0", "call_0", "", "functions.look:0", "a b|c", "x" * 50, "x" * 300, "abcDEF123"]
ARGUMENTS = [{}, '{"a": 1}', {"a": "\ud83d"}, "", None, '{"a": ', "[1]", "null", "7", '{"a": NaN}', '{"a": 1e999}']
ARGUMENTS += ['{"a": "\\ud83d"}', '{"a": 1}{"a": 2}', " ", '{"a":' * 300 + "1" + "}" * 300]
FILES = [
    File(png(2), "image/png", "chart.png"),
    File(png(3), "image/jpeg"),
    File(b"not an image", "image/png"),
    File(b"<svg/>", "image/svg+xml"),
    File(b"II*\0", "image/tiff"),
    File(b"%PDF-1.7", "application/pdf", "a report (final).pdf"),
    File(b"<html>", "application/pdf"),
    File(b"a,b", "text/csv"),
    File(b"\xff words", "text/plain"),
    File(b" ", "text/plain"),
    File(b"{}", "application/json"),
    File(b"PK", "application/zip"),
    File(b"PK", "application/vnd.openxmlformats-officedocument.wordprocessingml.document"),
    File(b"RIFF....WAVE", "audio/wav"),
    File(b"....ftyp", "video/mp4"),
]
PROVIDERS = {wire: wire.partition("-")[0] for wire in WIRES}


class Histories:
    """`wire` is the one that is asked next. Half of the responses are its own."""

    def __init__(self, seed, wire, reasoning_of):
        self.random, self._wire, self._reasoning_of = random.Random(seed), wire, reasoning_of
        self._numbers = count(seed * 1000)
        self._on_server = []

    def exchange(self):
        pick = self.random.choice
        exchange = Exchange(f"run_{next(self._numbers)}", [self.prompt() for _ in range(pick([0, 1, 1, 1, 2]))])
        exchange.turns = [self.turn() for _ in range(pick([0, 1, 1, 2, 3]))]
        exchange.taken = bool(exchange.turns) or pick([True, False])
        return exchange

    def prompt(self):
        pick = self.random.choice
        return pick(TEXTS) if self._chance(0.8) else [pick(TEXTS), prompts.file_to_plain(pick(FILES))]

    def turn(self):
        pick, wire = self.random.choice, self._wire if self._chance(0.5) else self.random.choice([*WIRES, None])
        turn = Turn({"response": self._response(wire)})
        for number in range(1, len(turn.calls()) + 1):
            if self._chance(0.85):
                files = tuple(self.random.sample(FILES, pick([0, 0, 0, 1, 2])))
                turn.results[number] = CallResult(pick(TEXTS), self._chance(0.7), files)
        # The first release stored none of these marks.
        marks = [{"cut": True}] if turn.calls() else [{"paused": True}, {"empty": True}, {"correction": "Try again."}]
        turn.marker |= pick([{}, *marks])
        turn.joined = [self.prompt() for _ in range(pick([0, 0, 0, 0, 1, 2]))]
        return turn

    def _chance(self, share):
        return self.random.random() < share

    def _response(self, wire):
        """With no wire, it is a harness's or an appended one."""
        kinds = [self._text, self._call, self._call] + [self._thinking] * bool(wire)
        kinds += [self._server_tool] * (wire == "anthropic")
        parts = [self.random.choice(kinds)(wire) for _ in range(self.random.choice([0, 1, 1, 2, 3, 4]))]
        if wire is None:
            return {"parts": parts}
        if wire == "openai-responses":
            self._as_items(parts)
        return {"parts": parts, "provider_name": PROVIDERS[wire], "model_name": MODEL_NAMES[wire]}

    def _text(self, wire):
        return {"part_kind": "text", "content": self.random.choice(TEXTS)}

    def _call(self, wire):
        pick = self.random.choice
        id = pick(IDS) if self._chance(0.5) else f"call_{next(self._numbers)}"
        call = {"part_kind": "tool-call", "tool_name": pick(NAMES), "tool_call_id": id, "args": pick(ARGUMENTS)}
        if wire == "google" and self._chance(0.5):
            call |= {"provider_name": "google", "provider_details": {"thought_signature": _signature(wire)}}
        return call | {"tool_call_id": 7, "args": [1]} if wire is None and self._chance(0.2) else call

    def _thinking(self, wire):
        part = {"part_kind": "thinking", "content": self.random.choice(TEXTS), "provider_name": PROVIDERS[wire]}
        if wire == "openai-chat":
            return part | {"id": "reasoning_content"}
        signs = wire not in ("groq", "mistral") and self._chance(0.7)
        return part | {"signature": _signature(wire)} if signs else part

    def _server_tool(self, wire):
        part = {"tool_name": "web_search", "provider_name": "anthropic"}
        if self._on_server and self._chance(0.7):
            return part | {"part_kind": "builtin-tool-return", "tool_call_id": self._on_server.pop(), "content": []}
        self._on_server.append(id := f"srvtoolu_{next(self._numbers)}")
        return part | {"part_kind": "builtin-tool-call", "tool_call_id": id, "args": {"query": "x"}}

    def _as_items(self, parts):
        """Some compatible servers number each response's items from 0."""
        reasoning, repeats = None, self._chance(0.15)
        for at, part in enumerate(parts):
            prefix = {"text": "msg", "tool-call": "fc", "thinking": "rs"}[part["part_kind"]]
            part |= {"id": f"{prefix}_{at if repeats else 10 + next(self._numbers)}", "provider_name": "openai"}
            if prefix == "rs":
                reasoning = part["id"]
            elif reasoning and not repeats:
                self._reasoning_of[part["id"]] = reasoning


def _signature(wire):
    return base64.b64encode(signature(wire).encode()).decode() if wire == "google" else signature(wire)
