"""A graph's values as stored data, without pickle, and without the parts that are stored already."""

import base64
import dataclasses
import sys
from collections.abc import Iterator
from enum import Enum
from typing import Any, cast

from langchain_core.load import Serializable
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable
from langgraph.checkpoint.serde import jsonplus
from langgraph.types import Command, Send
from pydantic import BaseModel

from perdure.state.common import codec
from perdure.state.common.errors import InvalidInput

_KEY = "langgraph"


class _DataClasses:
    """Stored data names what is called to rebuild it. That can only be a class of data which the app has imported."""

    def __contains__(self, name: tuple[str, str]) -> bool:
        kind = getattr(sys.modules.get(name[0]), "__dict__", {}).get(name[1])
        if not isinstance(kind, type) or issubclass(kind, Runnable | Serializable):
            return False
        is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_fields")
        return is_named_tuple or issubclass(kind, BaseModel | Enum) or dataclasses.is_dataclass(kind)


class _Serializer(jsonplus.JsonPlusSerializer):
    def __init__(self) -> None:
        hook = jsonplus._create_msgpack_ext_hook(cast(Any, _DataClasses()))  # noqa: SLF001
        super().__init__(allowed_msgpack_modules=None, __unpack_ext_hook__=hook)

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        try:
            return super().dumps_typed(obj)
        except TypeError as error:
            raise InvalidInput(
                f"A value of the graph cannot be stored ({error}). Use messages, JSON data with integers of up to 64 "
                "bits, dataclasses or Pydantic models, and pass clients through context=."
            ) from None

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == "json":  # an older format, which is never written here, and which builds other objects
            raise InvalidInput("A stored value of the graph is in a format that perdure does not load.")
        return super().loads_typed(data)


SERDE = _Serializer()


def dumps(value: Any) -> bytes:
    return SERDE.dumps_typed([value])[1]


def loads(data: bytes) -> Any:
    return SERDE.loads_typed(("msgpack", data))[0]


def is_encoded(stored: Any) -> bool:
    return isinstance(stored, dict) and stored.keys() == {_KEY}


class Lists:
    """Nodes often give a whole conversation back. A stretch of a list that is stored already is only referred to.

    A source must be at hand at every later entry. So it is a list of the session's state, or one that a node of the top
    graph gave in an earlier superstep.
    """

    def __init__(self) -> None:
        self._sources: dict[str, list[bytes]] = {}
        self._ids: dict[str, list[str]] = {}
        self._places: dict[bytes, tuple[str, int]] = {}
        self._offered: list[tuple[str, Any]] = []

    def offer(self, name: str, value: Any) -> None:
        for source, items in _lists_in(value, name):
            self._sources[source] = list(map(dumps, items))
            self._ids[source] = [each.id or "" if isinstance(each, BaseMessage) else "" for each in items]
            self._offered.append((source, self._sources[source]))

    def advance(self) -> None:
        """What was offered until now may be referred to."""
        for source, items in self._offered:
            self._places |= {item: (source, at) for at, item in enumerate(items)}
        self._offered.clear()

    def encode(self, value: Any) -> dict[str, str]:
        return {_KEY: base64.b64encode(dumps(self._packed(value))).decode()}

    def decode(self, stored: Any) -> Any:
        if not is_encoded(stored):
            raise InvalidInput(f"A result in the graph was not stored whole: {str(stored)[:200]}. Make it smaller.")
        return self._unpacked(loads(base64.b64decode(stored[_KEY])))

    def _packed(self, value: Any) -> list[Any]:
        if type(value) is list:
            return ["list", self._stretches(value)]
        if type(value) is tuple:
            return ["tuple", list(map(self._packed, value))]
        if type(value) is dict:
            return ["dict", {key: self._packed(item) for key, item in value.items()}]
        if isinstance(value, Send):
            return ["send", [value.node, self._packed(value.arg), value.timeout]]
        if isinstance(value, Command):
            return ["command", self._packed((value.graph, value.update, value.resume, value.goto))]
        return ["value", value]

    def _unpacked(self, packed: list[Any]) -> Any:
        match packed:
            case ["list", parts]:
                return [loads(item) for part in parts for item in self._items(part)]
            case ["tuple", items]:
                return tuple(map(self._unpacked, items))
            case ["dict", items]:
                return {key: self._unpacked(item) for key, item in items.items()}
            case ["send", [node, arg, timeout]]:
                return Send(node, self._unpacked(arg), timeout=timeout)
            case ["command", fields]:
                graph, update, resume, goto = self._unpacked(fields)
                return Command(graph=graph, update=update, resume=resume, goto=goto)
        return packed[1]

    def _stretches(self, items: list[Any]) -> list[Any]:
        parts: list[Any] = []
        for item in map(dumps, items):
            last = parts[-1] if parts and isinstance(parts[-1], list) else None
            if last and self._sources[last[0]][last[2] : last[2] + 1] == [item]:
                last[2] += 1
            elif len(item) > 64 and (place := self._places.get(item)):  # a reference is about that long
                parts.append([*place, place[1] + 1])
            else:
                parts.append(item)
        return [part if isinstance(part, bytes) else [*part, self._checksum(*part)] for part in parts]

    def _items(self, part: Any) -> list[bytes]:
        if isinstance(part, bytes):
            return [part]
        source, start, stop, checksum = part
        if checksum != self._checksum(source, start, stop):
            raise InvalidInput("The graph or its state has changed under this run, which cannot go on. Submit it anew.")
        return self._sources[source][start:stop]

    def _checksum(self, source: str, start: int, stop: int) -> str:
        """Not of the bytes, which a deploy may change."""
        return codec.fingerprint(self._ids.get(source, [])[start:stop])[:8]


def _lists_in(value: Any, path: str) -> Iterator[tuple[str, list[Any]]]:
    if type(value) is list:
        yield path, value
    elif type(value) in (tuple, dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _lists_in(item, f"{path} {key!r}")
