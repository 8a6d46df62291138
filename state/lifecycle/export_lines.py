"""Sessions as the lines of an export. docs/reference/format.md describes them."""

import json
from collections.abc import Iterator
from typing import Any

from perdure.state.common import codec
from perdure.state.common.errors import CorruptData
from perdure.state.model.snapshot import Snapshot, kind_of, payload_start, record

# These say where the session is on this server.
_LOCAL_FIELDS = {
    "about": (b"archived", b"stored", b"moving", b"woken", b"imported", b"importing", b"forked", b"disk"),
    "effect": (b"since",),
}

Line = dict[str, Any]


def dump(line: Line) -> bytes:
    try:
        return json.dumps(line, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"
    except UnicodeEncodeError:  # a lone surrogate can only be written as an escape
        return json.dumps(line, separators=(",", ":")).encode() + b"\n"


def of_tree(tree: list[Snapshot]) -> Iterator[Line]:
    for snapshot in tree:
        try:
            lines = list(_of_session(snapshot))
        except CorruptData as error:
            raise CorruptData(
                f"The session {snapshot.session} cannot be exported: {error}. Run `perdure doctor`."
            ) from None
        yield {
            "type": "session",
            "id": snapshot.session,
            "name": snapshot.name(),
            "top": snapshot is tree[0],
            "lines": len(lines),
        }
        yield from lines


def _of_session(snapshot: Snapshot) -> Iterator[Line]:
    def content(payload: bytes, expected_hash: str | None = None) -> Any:
        return codec.decode(snapshot.whole(payload), expected_hash)

    def item(value: bytes, start: int | None) -> Any:
        return (
            value.decode() if start is None else {"prefix": value[:start].decode(), "content": content(value[start:])}
        )

    for entry, run, text, data, extra in snapshot.entries:
        if not (event := record(text)):
            raise CorruptData(f"its entry {entry.decode()} is not an event")
        line = {"type": "entry", "id": entry.decode(), "run": run.decode(), "event": event}
        line |= {"data": content(data, event.get("hash") if event.get("type") == "marker" else None)} if data else {}
        yield line | ({"extra": content(extra)} if extra else {})
    for id, state in snapshot.runs().items():
        if not state:
            raise CorruptData(f"its run {id} has no readable record")
        fields = {field: value for field, value in snapshot.hashes[f"run:{id}"].items() if field != b"state"}
        held = {field for field in fields if payload_start("run", field) is not None}
        steps = snapshot.steps(id)
        for step in steps:
            if deadline := snapshot.lists.get(f"deadline:{id}:{step.get('id')}"):
                step["deadline"] = int(float(deadline[0]))
        yield {
            "type": "run",
            "record": state,
            "content": {field.decode(): content(value) for field, value in fields.items() if field in held},
            "counters": {field.decode(): value.decode() for field, value in fields.items() if field not in held},
            "steps": steps,
        }
    for field, payload in (docs := snapshot.own("docs")).items():
        if b":" not in field:
            yield {"type": "document", "revision": int(docs[field + b":revision"]), "document": content(payload)}
    for name, fields in snapshot.hashes.items():
        if kind_of(name) not in ("run", "steps", "docs", "values") and is_own(snapshot, name, fields):
            kept = portable(name, fields)
            yield {
                "type": "state",
                "key": name,
                "fields": {f.decode(): item(v, payload_start(name, f)) for f, v in kept.items()},
            }
    for name, items in snapshot.lists.items():
        if kind_of(name) != "deadline":
            yield {"type": "state", "key": name, "items": [item(each, payload_start(name)) for each in items]}


def portable(name: str, fields: dict[bytes, bytes]) -> dict[bytes, bytes]:
    return {field: value for field, value in fields.items() if field not in _LOCAL_FIELDS.get(kind_of(name), ())}


def is_own(snapshot: Snapshot, name: str, fields: dict[bytes, bytes]) -> bool:
    """A business key may have passed to another session since."""
    if kind_of(name) != "effect":
        return True
    if owner := fields.get(b"owner"):
        return f"run:{owner.decode().partition(':')[0]}" in snapshot.hashes
    return fields.get(b"session") == snapshot.session.encode()
