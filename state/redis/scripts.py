"""Assemble the Lua scripts, and describe one call of one."""

import hashlib
import json
import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any, Generic, TypeVar

from perdure.state.common import encryption
from perdure.state.redis.keys import FORMAT, JOB_FUNCTION, Keys

T = TypeVar("T")

_INCLUDE = re.compile(r"^--include (\w+)\n", re.MULTILINE)
_TOGETHER = "*"
_KEY = re.compile(r"(?<![\w.])key\.(\w+)")
_dump = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Call(Generic[T]):
    """A script, its named arguments, its payloads, and how to read its reply. Safe to send twice."""

    __slots__ = ("arguments", "parse", "script")

    def __init__(self, script: str, parse: Callable[[Any], T], **named: Any) -> None:
        self.script = script
        self.parse = parse
        self.arguments = [b""]
        self.arguments[0] = _dump(self._header(named)).encode()

    def _header(self, named: dict[str, Any]) -> dict[str, Any]:
        """Move payloads out of the JSON, leaving their place in ARGV. Lua takes null for true: drop it."""
        header: dict[str, Any] = {}
        for name, value in named.items():
            kind = type(value)
            if kind is bytes:
                self.arguments.append(value)
                header[name] = len(self.arguments)
            elif kind is dict:
                header[name] = self._header(value)
            elif kind is list:
                header[name] = [self._header(item) if type(item) is dict else item for item in value]
            elif value is not None:
                header[name] = value
        return header


def together(calls: list[Call[Any]]) -> Call[list[Any]]:
    """Calls of one script as one. Its reply has each one's reply, or its error."""
    joined: Call[list[Any]] = Call(calls[0].script + _TOGETHER, list)
    joined.arguments = [part for call in calls for part in (b"%d" % len(call.arguments), *call.arguments)]
    return joined


def ignore(reply: Any) -> None:
    """Read the reply of a script that has nothing to say."""


class Scripts:
    """The scripts of one namespace, with its keys built in."""

    def __init__(self, keys: Keys, *, flags: bool) -> None:
        job_data = _dump([JOB_FUNCTION, None, [keys.namespace], {}])
        self._constants = f"local FORMAT, NAMESPACE, JOB_DATA = '{FORMAT}', '{keys.namespace}', '{job_data}'\n"
        self._constants += f"local PREFIX = '{keys('meta').removesuffix('meta')}'\n"
        self._keys, self._ring = keys, encryption.ring
        self._flags = flags
        self._hashes: dict[str, bytes] = {}

    def source(self, script: str) -> bytes:
        flags, body = _read(script.removesuffix(_TOGETHER)).split("\n", 1)
        # A script reaches keys of many slots, so a cluster must refuse it before its first write.
        flags += ",no-cluster" if "=" in flags else " flags=no-cluster"
        start = "--include base\n"
        if script.endswith(_TOGETHER):
            own = list(_INCLUDE.finditer(body))[-1].end()
            start = "local ALL, ARGV = ARGV, {'{}'}\n" + start
            body = f"{body[:own]}local function serve()\n{body[own:]}end\n--include together\n"
        included: set[str] = set()

        def include(match: re.Match[str]) -> str:
            if match[1] in included:
                return ""
            included.add(match[1])
            return _INCLUDE.sub(include, _read(f"lib/{match[1]}"))

        body = _INCLUDE.sub(include, start + body)
        body = _KEY.sub(lambda match: f"'{self._keys(match[1])}'", body)
        ring, writing = encryption.ring, str("no-writes" not in flags).lower()
        keyring = f"local WRITES, WRITE_KEY, HELD_KEYS = {writing}, '{ring.write_id}', '{ring.held}'\n"
        return ((flags + "\n" if self._flags else "") + self._constants + keyring + body).encode()

    def command(self, call: Call[Any], *, cached: bool = True) -> tuple[bytes, ...]:
        if not cached:
            return (b"EVAL", self.source(call.script), b"0", *call.arguments)
        if self._ring is not encryption.ring:
            self._ring, self._hashes = encryption.ring, {}
        if call.script not in self._hashes:
            sha = hashlib.sha1(self.source(call.script), usedforsecurity=False)
            self._hashes[call.script] = sha.hexdigest().encode()
        return (b"EVALSHA", self._hashes[call.script], b"0", *call.arguments)


@cache
def _read(script: str) -> str:
    return (files("perdure.state") / "lua" / f"{script}.lua").read_text("utf-8")


def writes(call: Call[Any]) -> bool:
    return not _read(call.script).startswith("#!lua flags=no-writes")
